"""What a model wrote for a problem, and what it earned."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from divsearch.core.arrays import Bools, Floats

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
    """One reply. Text made elsewhere has no tokens."""

    text: str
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
    reported_tokens: int | None = None
    """A server's count of what it generated, reasoning included. It gives no ids."""
    reported_prompt_tokens: int | None = None

    @property
    def token_count(self) -> int | None:
        return self.reported_tokens if self.tokens is None else len(self.tokens)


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
