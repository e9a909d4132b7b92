"""Between messages and tokens, for one model."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from divsearch.core.images import limited_size, shown_image
from divsearch.core.messages import Message, TextPart, images_in
from divsearch.core.reply import CONTROL, MESSAGE, OPENING, THOUGHT_MARKS
from divsearch.core.sampling import Sampling, stop_position
from divsearch.models.template import MARK, Template
from divsearch.models.turns import Turns, with_tools_in_words

NEVER = -100.0
"""The logit bias by which vLLM bans a token."""

PROMPT_END = 64
"""Tokens, which hold all that a template writes to begin a reply."""
# A template may also write the thought's first words.
OPENED = re.compile(rf"(?:({OPENING})(?:\s*+|\n[^<\[\n]++\n?)|<\|channel\|>\w++<\|message\|>)\Z")
REPLY_MARKS = {*THOUGHT_MARKS, *THOUGHT_MARKS.values(), MESSAGE, "<|channel>"}
CONTROL_TOKEN = re.compile(r"<[|\uff5c].*[|\uff5c]>")
HARMONY_TURN = "<|start|>assistant"


class Chat(Template):
    @staticmethod
    def of(tokenizer: Any, context: int | None, *declared: int | Sequence[int] | None) -> "Chat":
        """`declared` are the model's own end ids, which often differ from the tokenizer's."""
        stop_ids = [_end_of_turn(tokenizer), tokenizer.eos_token_id]
        for ids in declared:
            stop_ids += ids if isinstance(ids, Sequence) else [ids]
        return Chat(tokenizer, tuple(dict.fromkeys(i for i in stop_ids if i is not None)), context)

    def encode_prompts(
        self, prompts: Sequence[Sequence[Message]], sampling: Sampling
    ) -> list[list[int]]:
        """One with images is an `ImagePrompt`, and one with turns of the model's is `Continued`."""
        firsts = [self._turns.opening(each) for each in prompts]
        distinct = {tuple(map(id, opening)): opening for opening in firsts}
        encoded = dict(
            zip(distinct, self._encode_openings([*distinct.values()], sampling), strict=True)
        )
        return [
            self._turns.continued(encoded[tuple(map(id, first))], messages, len(first), sampling)
            for first, messages in zip(firsts, prompts, strict=True)
        ]

    @cached_property
    def _turns(self) -> Turns:
        return Turns(self)

    def _encode_openings(
        self, prompts: Sequence[Sequence[Message]], sampling: Sampling
    ) -> list[list[int]]:
        if len(prompts) > 1 and any(each[0].tools for each in prompts):  # A batch has one list.
            return [self._encode_openings([each], sampling)[0] for each in prompts]
        if not prompts:
            return []
        if tools := prompts[0][0].tools:
            if self._turns.knows_tools(sampling):
                arguments = sampling.chat_template_args | {"tools": list(tools)}
                sampling = sampling.model_copy(update={"chat_template_args": arguments})
            else:
                prompts = [with_tools_in_words(prompts[0])]
        if any(each[0].role == "system" for each in prompts) and not self._shows_system_turns:
            prompts = list(map(_system_in_first_turn, prompts))
        if self.vision is None and any(map(images_in, prompts)):
            raise ValueError("a model that reads text alone was given an image")
        texts = self.rendered(prompts, sampling)
        encoded = self.encode(texts, add_special_tokens=not self.tokenizer.chat_template)
        if self.vision is None:
            return encoded
        pairs = zip(encoded, prompts, strict=True)
        return [self._with_images(tokens, messages, sampling) for tokens, messages in pairs]

    @cached_property
    def _shows_system_turns(self) -> bool:
        """Some templates refuse one, as Gemma 2's does, and some leave it out in silence."""
        chat = self._as_chat([Message("system", MARK), Message("user", "?")])
        try:
            return not self.tokenizer.chat_template or MARK in self.tokenizer.apply_chat_template(
                chat, tokenize=False
            )
        except TemplateError:
            return False

    def _with_images(
        self, tokens: list[int], messages: Sequence[Message], sampling: Sampling
    ) -> list[int]:
        from divsearch.models.vision.prompts import ImagePrompt

        assert self.vision
        if not (parts := images_in(messages)):
            return tokens
        return ImagePrompt(
            self.vision,
            tokens,
            [limited_size(part, sampling) for part in parts],
            lambda: [shown_image(part, sampling) for part in parts],
            self.vision.options(sampling.max_pixels),
        )

    def encode_replies(self, replies: Sequence[str]) -> list[list[int]]:
        encoded = self.encode(replies, add_special_tokens=False)
        return [[*tokens, *self.stop_ids[:1]] for tokens in encoded]

    def decode(self, tokens: Sequence[int]) -> str:
        """Tags stay, even where they are special tokens."""
        return self._spelled([token for token in tokens if token not in self._silent_ids])

    def reply_text(self, prompt: Sequence[int], tokens: Sequence[int], sampling: Sampling) -> str:
        """A sampled reply, after any opening of a thought that the prompt ended with. It can then
        be stored, and read with no template.
        """
        text = self.decode(tokens[:-1] if tokens and tokens[-1] in self.stop_ids else tokens)
        text = text[: stop_position(text, sampling.stop)]
        opened = OPENED.search(self._spelled(prompt[-PROMPT_END:]))
        if not opened or (opened[1] and text.lstrip().startswith(opened[1])):
            return text
        return opened[0] + text

    def continuation(
        self, prompt: Sequence[int], content: str, reasoning: str | None = None
    ) -> str:
        """What the model would write after `prompt`, to reason so and then say `content`."""
        ending = self._spelled(prompt[-PROMPT_END:])
        template = str(self.tokenizer.chat_template)
        if (opened := OPENED.search(ending)) and opened[1]:
            if content.lstrip().startswith(opened[1]):
                return content.lstrip().removeprefix(opened[1])
            return f"{reasoning or ''}\n{THOUGHT_MARKS[opened[1]]}\n\n{content}"
        if ending.endswith(HARMONY_TURN) and "<|channel|>" in template:
            analysis = f"<|channel|>analysis{MESSAGE}{reasoning}<|end|>{HARMONY_TURN}"
            return f"{analysis if reasoning else ''}<|channel|>final{MESSAGE}{content}"
        if reasoning is None:
            return content
        opening = next((mark for mark in THOUGHT_MARKS if mark in template), "<think>")
        return f"{opening}\n{reasoning}\n{THOUGHT_MARKS[opening]}\n\n{content}"

    @cached_property
    def _silent_ids(self) -> frozenset[int]:
        """The special tokens that pad, frame a turn or control the model, and so say nothing."""
        tokenizer = self.tokenizer
        roles = {getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad", "unk")}
        roles |= {*self.stop_ids, *self.banned_ids}
        frame = _plain_chat(tokenizer)
        return frozenset(
            index
            for index, token in tokenizer.added_tokens_decoder.items()
            if token.special
            if not ((text := token.content) in REPLY_MARKS or CONTROL.fullmatch(text))
            or index in self.stop_ids
            if index in roles or CONTROL_TOKEN.fullmatch(text) or _frames(text, frame)
        )


def _system_in_first_turn(messages: Sequence[Message]) -> Sequence[Message]:
    if [message.role for message in messages[:2]] != ["system", "user"]:
        return messages
    system, user, *rest = messages
    return [Message("user", [*system.parts, TextPart("\n\n"), *user.parts]), *rest]


def _plain_chat(tokenizer: Any) -> str:
    """A question and a reply, as the chat template writes them."""
    turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": MARK}]
    return tokenizer.apply_chat_template(turns, tokenize=False) if tokenizer.chat_template else ""


def _frames(token: str, chat: str) -> bool:
    """A tag that has a closing one is the reply's own, though a template may ask for it."""
    return token in chat and not (token.startswith("</") or f"</{token[1:]}" in chat)


def _end_of_turn(tokenizer: Any) -> int | None:
    """The special token that the chat template puts after a reply."""
    ending = _plain_chat(tokenizer).partition(MARK)[2]
    special = {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
    tokens = tokenizer.encode(ending, add_special_tokens=False)
    return next((token for token in tokens if token in special), None)
