"""What a model wrote for a problem, and what it earned."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from divsearch.core.arrays import Bools, Floats
from divsearch.core.reply import Reply, ToolCall, read_reply

GIVEN_UP = "the server stopped answering"
"""Begins the `error` of each completion that was dropped, or never asked for, for that cause."""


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


@dataclass(frozen=True, kw_only=True)
class Completion:
    """One reply, as an engine gives it and as it is stored. Text made elsewhere has no tokens."""

    text: str
    """With the marks of its reasoning, including one that the template wrote for it."""
    truncated: bool = False
    tokens: tuple[int, ...] | None = None
    """The sampled ids, with the stop token if one was sampled."""
    log_probs_T: Floats | None = None
    """Of each token, after temperature and before top-k and top-p."""
    entropy: float | None = None
    """The mean over tokens, in nats."""
    error: str | None = None
    """Why the engine gave no reply."""
    too_long: bool = False
    """The prompt left the model no room, so there is no text. It counts as truncated."""
    reasoning: str | None = None
    """Thinking that a server returned apart from the text. It is stored, and never scored."""
    tool_calls: tuple[ToolCall, ...] = ()
    """Calls that a server returned apart from the text."""
    reported_tokens: int | None = None
    """A server's count of what it generated, reasoning included. It gives no ids."""
    reported_prompt_tokens: int | None = None

    @staticmethod
    def of_message(message: Mapping[str, Any]) -> "Completion":
        """From an assistant's chat message. Raises `ValueError` if it is of no known shape."""
        text, thought = _text_and_thought(message.get("content"))
        # Servers and trainers differ on the name.
        fields = (message.get(name) for name in ("reasoning", "reasoning_content", "thinking"))
        apart = "".join(_text_and_thought(next(filter(None, fields), None)))
        if not isinstance(calls := message.get("tool_calls") or [], list):
            raise ValueError("its tool_calls are not a list")
        return Completion(
            text=text, reasoning=apart or thought or None, tool_calls=tuple(map(_tool_call, calls))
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
    def token_count(self) -> int | None:
        return self.reported_tokens if self.tokens is None else len(self.tokens)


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


@dataclass(frozen=True, kw_only=True)
class Rollout:
    """A scored completion."""

    completion: Completion
    answers: tuple[str | None, ...]
    """The M answers in the task's canonical form; None where one is missing."""
    rewards_MD: Floats
    """A missing answer is a zero row, which a pool may lower. A failed rollout is all NaN."""
    solved_M: Bools
    error: str | None = None
    stated: tuple[str | None, ...] = ()
    """The answers as they were written."""

    @property
    def failed(self) -> bool:
        return self.error is not None

    @property
    def parsed_M(self) -> Bools:
        return np.array([answer is not None for answer in self.answers], dtype=bool)

    @property
    def status(self) -> Status:
        if self.failed:
            return Status.FAILED
        if self.completion.truncated:
            return Status.TRUNCATED
        if all(answer is None for answer in self.answers):
            return Status.UNPARSED
        return Status.SOLVED if self.solved_M.any() else Status.WRONG
