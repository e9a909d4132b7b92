"""A model's chat template and tokenizer: from messages to text, and from text to tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from divsearch.core.errors import UsageError, describe
from divsearch.core.messages import ImagePart, Message, TextPart, as_chat
from divsearch.core.sampling import Sampling

if TYPE_CHECKING:
    from divsearch.models.vision.families import Vision

MARK = "DIVSEARCH-TEXT"
"""Stands for a message's text in a trial, to show what the template writes around it."""
ZERO_WIDTH_SPACE = "\u200b"


@dataclass(frozen=True)
class Template:
    tokenizer: Any
    stop_ids: tuple[int, ...]
    """Every token that ends a reply. The first is the one that a demonstration ends with."""
    context: int | None
    """The most tokens that the model can hold, if it has a limit."""
    vision: "Vision | None" = None
    vocabulary_size: int | None = None
    """The tokens that the model has embeddings for. Its tokenizer may know more."""

    @property
    def banned_ids(self) -> tuple[int, ...]:
        """Never sampled: a reply that held one would claim features that no image has."""
        return self.vision.placeholders if self.vision else ()

    def rendered(self, prompts: Sequence[Sequence[Message]], sampling: Sampling) -> list[str]:
        """Up to where the model's next turn begins."""
        if not self.tokenizer.chat_template:
            return ["".join(f"{turn.text}\n\n" for turn in each) for each in prompts]
        chats = list(map(self._as_chat, prompts))
        try:
            return self.tokenizer.apply_chat_template(
                chats, add_generation_prompt=True, tokenize=False, **sampling.chat_template_args
            )
        except Exception as error:
            raise UsageError(
                f"The model's chat template refused the prompt ({describe(error)}).",
                "Check sampling.chat_template_args, and the roles that the model allows.",
            ) from error

    def _as_chat(self, messages: Sequence[Message]) -> list[dict[str, Any]]:
        """A vision model's template takes each content as a list of typed parts."""
        chat = as_chat(messages)
        if not self.vision:
            return chat
        marks = self.tokenizer.convert_ids_to_tokens(list(self.banned_ids))

        def typed(part: TextPart | ImagePart) -> dict[str, str]:
            if not isinstance(part, TextPart):
                return {"type": "image"}
            inert = part.text
            for mark in marks:  # Text that spells a placeholder stays text.
                inert = inert.replace(mark, mark[0] + ZERO_WIDTH_SPACE + mark[1:])
            return {"type": "text", "text": inert}

        for message, turn in zip(messages, chat, strict=True):
            turn["content"] = list(map(typed, message.parts))
        return chat

    def _spelled(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)

    def encode(self, texts: Sequence[str], *, add_special_tokens: bool) -> list[list[int]]:
        encoded = self.tokenizer(list(texts), add_special_tokens=add_special_tokens, verbose=False)
        highest = max((max(tokens, default=0) for tokens in encoded["input_ids"]), default=0)
        if self.vocabulary_size and highest >= self.vocabulary_size:
            raise UsageError(
                f"The text holds {self._spelled([highest])!r}, which is token {highest} of the "
                f"tokenizer, and the model has embeddings for only {self.vocabulary_size}.",
                "Use the tokenizer that the model was trained with, or resize its embeddings.",
            )
        return encoded["input_ids"]
