"""Splits for a task that draws its own puzzles."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from divsearch import Split, UsageError

SPLIT_OF_TENTH = ("test", "validation", *["train"] * 8)
DRAWS_PER_PUZZLE = 200

Puzzle = TypeVar("Puzzle")
Draw = Callable[[np.random.Generator], tuple[tuple[int, ...], Puzzle] | None]
"""Gives a puzzle after the whole numbers that identify it, or None to be asked again."""


def distinct_puzzles(draw: Draw[Puzzle], split: Split, wanted: int, fix: str) -> Iterator[Puzzle]:
    """A puzzle's own content gives its split, so no sizes can make two splits share one."""
    rng, seen = np.random.default_rng(SPLIT_OF_TENTH.index(split)), set[tuple[int, ...]]()
    for _ in range(DRAWS_PER_PUZZLE * wanted):
        if not (drawn := draw(rng)) or (key := drawn[0]) in seen:
            continue
        if SPLIT_OF_TENTH[np.random.SeedSequence(key).generate_state(1)[0] % 10] == split:
            seen.add(key)
            yield drawn[1]
            if len(seen) == wanted:
                return
    raise UsageError(
        f"The generator found {len(seen)} distinct {split} puzzles, and {wanted} are wanted.",
        f"Lower task.{split}_size, or {fix}.",
    )
