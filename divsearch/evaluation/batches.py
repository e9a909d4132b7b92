"""The scored rollouts that some metrics choose from, and what they cost."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from divsearch.core.group import Pool, lowest_rewards, missing_ranked_last
from divsearch.core.rollout import Rollout, Status
from divsearch.core.sampling import Draws
from divsearch.runner.collect import Attempts, Question
from divsearch.runner.solved import unjudged
from divsearch.store.eval_folder import sample_line

STATUSES = (Status.SOLVED, Status.WRONG, Status.UNPARSED, Status.TRUNCATED, Status.FAILED)


@dataclass
class Batch:
    """Rollouts of every problem, in the order in which they were drawn."""

    attempts: Sequence[Attempts]
    questions: Sequence[Sequence[Question]] | None = None
    """How each rollout was asked, unless it was made elsewhere."""
    why_no_solved: str | None = None
    """Set if "solved" has no meaning, so that nothing is counted or stored as solved or wrong."""
    draws: Draws = "independent"

    def __post_init__(self) -> None:
        """A problem with no answer at all takes the lowest rewards of any, or silence would pay."""
        lowest = lowest_rewards((a.question.problem, r) for a in self.attempts for r in a.rollouts)
        self.attempts = [
            replace(own, rollouts=missing_ranked_last(own.question.problem, own.rollouts, lowest))
            for own in self.attempts
        ]

    @cached_property
    def pools(self) -> list[Pool]:
        return [replace(attempts.pool(), draws=self.draws) for attempts in self.attempts]

    def lines(self) -> Iterator[dict[str, Any]]:
        for line in self._lines():
            line |= {"draws": self.draws} if self.draws != "independent" else {}
            guessed = {"status": unjudged(line["status"]), "solved": None}
            yield line | guessed if self.why_no_solved else line

    def counts(self) -> dict[str, int]:
        counts = self._counts()
        if self.why_no_solved:
            scored = {Status.SCORED.value: counts["solved"] + counts["wrong"]}
            return scored | counts | {"solved": 0, "wrong": 0}
        return counts

    def _lines(self) -> Iterator[dict[str, Any]]:
        for index, attempts in enumerate(self.attempts):
            for sample, rollout in enumerate(attempts.rollouts):
                question = self.questions[index][sample] if self.questions else attempts.question
                yield sample_line(question.problem, sample, rollout, question.prompting.weights)

    def _counts(self) -> dict[str, int]:
        counts = Counter(r.status for attempts in self.attempts for r in attempts.rollouts)
        return {status.value: counts[status] for status in STATUSES}

    @cached_property
    def too_long(self) -> list[str]:
        """The problems whose prompts the model cannot hold. They count as unsolved."""
        return [
            attempts.question.problem.id
            for attempts in self.attempts
            if any(rollout.too_long for rollout in attempts.rollouts)
        ]

    @cached_property
    def tokens(self) -> int | None:
        """None for text that was made elsewhere, and from a server that does not count."""
        total = _total([reply.token_count for reply in self._replies])
        return total and total + sum(reply.wasted_tokens for reply in self._replies)

    @cached_property
    def prompt_tokens(self) -> int | None:
        """What a server says that it read. Other engines read a prompt once, and report nothing."""
        return _total([reply.reported_prompt_tokens for reply in self._replies])

    def tokens_for(self, k: int) -> float | None:
        """What k answers to one problem cost, on average."""
        answers = self.attempts[0].question.prompting.answers
        if self.draws == "distinct":  # Each reply costs more than the one before.
            firsts = (r for own in self.attempts for r in own.rollouts[: math.ceil(k / answers)])
            return sum((r.token_count or 0) + r.wasted_tokens for r in firsts) / len(self.attempts)
        return None if self.tokens is None else k * self.tokens / (len(self._replies) * answers)

    @cached_property
    def _replies(self) -> list[Rollout]:
        replies = (r for attempts in self.attempts for r in attempts.rollouts)
        return [reply for reply in replies if not reply.error]


@dataclass
class GreedyBatch(Batch):
    def tokens_for(self, k: int) -> float | None:
        """The whole reply is paid for, however many answers it holds."""
        return super().tokens_for(self.attempts[0].question.prompting.answers)


@dataclass(kw_only=True)
class Candidates(Batch):
    """What an adaptive search made, in order."""

    lineage: Sequence[dict[str, Any]]

    def _lines(self) -> Iterator[dict[str, Any]]:
        return iter(self.lineage)

    def _counts(self) -> dict[str, int]:
        counts = Counter(line["status"] for line in self.lineage)
        return {str(name): counts[name] for name in (*STATUSES, "duplicate", "rejected")}

    def tokens_for(self, k: int) -> float | None:
        if self.tokens is None:
            return None
        return float(np.mean([spent[:k][-1] if len(spent) else 0 for spent in self._spent]))

    @cached_property
    def _spent(self) -> list[np.ndarray]:
        """For each problem, the tokens generated up to each of its candidates."""
        return [
            np.cumsum([r.token_count or 0 for r in attempts.rollouts])[
                [not r.failed for r in attempts.rollouts]
            ]
            for attempts in self.attempts
        ]


def _total(counts: Sequence[int | None]) -> int | None:
    return None if not counts or None in counts else sum(count or 0 for count in counts)
