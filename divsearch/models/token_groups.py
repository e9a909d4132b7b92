"""A prompt with its replies, and batches of those that fit in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from divsearch.core.arrays import Bools


class Continued(list[int]):
    """The prompt of an episode's later turn."""

    def __init__(self, opening: Sequence[int], known: Sequence[int], new: Sequence[int]) -> None:
        """After the first turn's prompt come the tokens up to the last turn's end, and the rest."""
        super().__init__([*opening, *known, *new])
        self.opening, self.known = opening, tuple(known)


@dataclass(frozen=True)
class TokenGroup:
    prompt: Sequence[int]
    replies: Sequence[Sequence[int]]
    masks: Sequence[Bools] | None = None
    """Which of each reply's tokens to score, if not all."""

    @property
    def scored_T(self) -> Bools:
        if self.masks is None:
            return np.ones(sum(map(len, self.replies)), dtype=bool)
        return np.concatenate(self.masks)

    def part(self, start: int, end: int | None = None) -> "TokenGroup":
        return TokenGroup(
            self.prompt, self.replies[start:end], self.masks and self.masks[start:end]
        )


def micro_batches(
    groups: Sequence[TokenGroup], budget: int, *, shared: bool, enough: int | None = None
) -> Iterator[list[TokenGroup]]:
    """Every reply once, in order, in batches of at most `budget` tokens (or of one reply).

    A group that does not fit is cut, and each piece computes the prompt again. So a prompt that
    nearly fills the budget may still take replies of half its length, or nothing is shared.
    Groups are put together only up to `enough` tokens.
    """
    batch: list[TokenGroup] = []
    used = 0
    for group in groups:
        prompt_cost, reply_extra = (len(group.prompt), 0) if shared else (0, len(group.prompt))
        whole = prompt_cost + sum(len(reply) + reply_extra for reply in group.replies)
        if batch and used + whole > min(budget, enough or budget):
            yield batch
            batch, used = [], 0
        start, used = 0, used + prompt_cost
        for index, reply in enumerate(group.replies):
            if index > start and used + len(reply) + reply_extra > max(budget, 1.5 * prompt_cost):
                yield [group.part(start, index)]
                start, used = index, prompt_cost
            used += len(reply) + reply_extra
        if group.replies:
            batch.append(group.part(start))
    if batch:
        yield batch
