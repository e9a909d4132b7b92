"""What a model wrote for a problem, and what it earned."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from divsearch.core.arrays import Bools, Floats
from divsearch.core.messages import Message
from divsearch.core.reply import Reply, ToolCall, read_reply

GIVEN_UP = "the server stopped answering"
"""Begins the `error` of each rollout that was dropped, or never asked for, for that cause."""
REASONING_FIELDS = ("reasoning", "reasoning_content", "thinking")
"""Servers and trainers differ on the name."""


class NotScored(Exception):
    """A grader's failure that is not tried again, since it has been or would end the same."""


class Status(StrEnum):
    """A rollout has the first of these that applies."""

    FAILED = "failed"
    """The grader or the server failed. There is no reward, not a reward of 0."""
    TRUNCATED = "truncated"
    """The reply reached the token limit. The answers that it completed still score."""
    UNPARSED = "unparsed"
    """No answer could be read."""
    SOLVED = "solved"
    """At least one answer solves the problem."""
    WRONG = "wrong"
    SCORED = "scored"
    """Stored and shown in place of the last two, where nothing says what solves a problem."""


class Ending(StrEnum):
    """Why an episode ended. At a limit its status is truncated, and in the last three failed."""

    DONE = "done"
    TURNS = "turn-limit"
    TOKENS = "token-limit"
    TIME = "timed-out"
    BROKEN = "broken"
    """The environment raised."""
    UNANSWERED = "unanswered"
    """The engine gave no reply."""


@dataclass(frozen=True, kw_only=True)
class Rollout:
    """One attempt at a problem. An engine makes it, and scoring and estimation fill in the rest."""

    text: str
    """With the marks of its reasoning, including one that the template wrote for it."""
    truncated: bool = False
    """It reached the token limit."""
    prompt: Sequence[int] = field(default=(), compare=False, repr=False)
    """The prompt's ids, from an engine that a trainer samples with. A group shares one copy."""
    tokens: tuple[int, ...] | None = None
    """The ids after the prompt, with the stop token if one was sampled. A server gives none."""
    sampled_T: Bools | None = None
    """Which of `tokens` the model chose, if not all. Only those enter a loss or a length."""
    log_probs_T: Floats | None = None
    """Of each sampled token, after temperature and before top-k and top-p."""
    entropy: float | None = None
    """The mean over sampled tokens, in nats."""
    error: str | None = None
    """Why the engine gave no reply."""
    too_long: bool = False
    """The prompt left the model no room, so there is no text. It counts as truncated."""
    reasoning: str | None = None
    """Thinking that a server returned apart from the text. It is stored, and never scored."""
    reasoning_field: str | None = None
    """The server's name for that."""
    tool_calls: tuple[ToolCall, ...] = ()
    """Calls that a server returned apart from the text."""
    reported_tokens: int | None = None
    """A server's count of what it generated, reasoning included."""
    reported_prompt_tokens: int | None = None
    untried: Sequence[float] | None = None
    """Under distinct draws, at each token, the probability of the tokens that neither this reply
    nor an excluded one has there."""
    wasted_tokens: int = 0
    """Under distinct draws, those of the repeats that were drawn and dropped before this reply."""

    # Of an episode, whose `text` is that of the model's turns.
    ending: Ending | None = None
    opening: Sequence[Message] = field(default=(), compare=False, repr=False)
    turns: Sequence[Message] = ()
    """The conversation after its opening."""
    earned: Mapping[str, float] | Exception | None = field(default=None, compare=False)
    """What the environment gave, before scoring has checked it."""

    # From scoring.
    stated: tuple[str | None, ...] = ()
    """The M answers as they were written; None where one is missing."""
    answers: tuple[str | None, ...] = ()
    """The same, in the task's canonical form."""
    rewards_MD: Floats = field(default_factory=lambda: np.empty((0, 0)), compare=False)
    """A missing answer is a zero row, which a pool may lower. A failed rollout is all NaN."""
    solved_M: Bools = field(default_factory=lambda: np.empty(0, bool), compare=False)
    grader_error: str | None = None
    logged: Mapping[str, Any] = field(default_factory=dict)
    """What a reward function logged for it."""

    # From training.
    advantage: float = 0.0
    view: Mapping[str, float] = field(default_factory=dict)
    """What the method made of it, such as its cluster."""
    replayed: bool = False
    """An earlier policy sampled it, so its ratio is taken against `log_probs_T`."""

    @staticmethod
    def of_message(message: Mapping[str, Any]) -> "Rollout":
        """From an assistant's chat message. Raises `ValueError` if it is of no known shape."""
        text, thought = _text_and_thought(message.get("content"))
        name = next((name for name in REASONING_FIELDS if message.get(name)), None)
        apart = "".join(_text_and_thought(message.get(name or "")))
        if not isinstance(calls := message.get("tool_calls") or [], list):
            raise ValueError("its tool_calls are not a list")
        return Rollout(
            text=text,
            reasoning=apart or thought or None,
            reasoning_field=name,
            tool_calls=tuple(map(_tool_call, calls)),
        )

    @cached_property
    def reply(self) -> Reply:
        return read_reply(
            self.text,
            reasoning=self.reasoning,
            tool_calls=self.tool_calls,
            tokens=self.tokens,
            finished=not self.truncated,
        )

    @property
    def mask_T(self) -> Bools:
        """True for each of `tokens` that was sampled."""
        return np.ones(len(self.tokens or ()), bool) if self.sampled_T is None else self.sampled_T

    @property
    def token_count(self) -> int | None:
        """Of those generated."""
        if self.tokens is None:
            return self.reported_tokens
        return len(self.tokens) if self.sampled_T is None else int(self.sampled_T.sum())

    @property
    def failure(self) -> str | None:
        return self.grader_error if self.error is None else self.error

    @property
    def failed(self) -> bool:
        return self.failure is not None

    @property
    def parsed_M(self) -> Bools:
        return np.array([answer is not None for answer in self.answers], dtype=bool)

    @property
    def status(self) -> Status:
        if self.failed:
            return Status.FAILED
        if self.truncated:
            return Status.TRUNCATED
        if all(answer is None for answer in self.answers):
            return Status.UNPARSED
        return Status.SOLVED if self.solved_M.any() else Status.WRONG


NO_ROOM = Rollout(text="", truncated=True, too_long=True, tokens=(), log_probs_T=np.empty(0))


def _text_and_thought(content: Any) -> tuple[str, str]:
    """Of a string, or of a list of typed parts. Parts of other types, such as images, have none."""
    if content is None or isinstance(content, str):
        return content or "", ""
    if not isinstance(content, list):
        raise ValueError("its content is neither text nor a list of parts")
    texts: list[str] = []
    thoughts: list[str] = []
    for part in content:
        if not isinstance(part, Mapping) or not isinstance(kind := part.get("type"), str):
            raise ValueError("a part of its content has no type")
        if kind in ("thinking", "reasoning", "reasoning_text", "summary_text"):
            fields = (part.get(name) for name in (kind, "text", "content", "summary"))
            thoughts += _text_and_thought(next(filter(None, fields), None))
        elif kind in ("text", "output_text", "refusal"):
            if not isinstance(text := part.get("text", part.get(kind)), str):
                raise ValueError("a text part of its content has no text")
            texts.append(text)
    return "".join(texts), "".join(thoughts)


def _tool_call(call: Any) -> ToolCall:
    function = call.get("function", call) if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(name := function.get("name"), str):
        raise ValueError("one of its tool calls has no name")
    arguments = function.get("arguments") or "{}"
    return ToolCall(name, arguments if isinstance(arguments, str) else json.dumps(arguments))
