"""What an evolution remembers: its elites, and which kinds of call have been paying."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from divsearch.core.search import Candidate

# Chosen on validation mazes. See docs/results.md.
MEMORY = 0.97
"""What is left of the evidence after each candidate."""
PRIOR_RECORDS, PRIOR_TRIES = 0.3, 10.0


@dataclass
class Island:
    """It keeps the best candidate at each reward, and the best of each cell of a grid over them.

    The grid spans the rewards that the island holds, so they may have any scale.
    """

    bins: int
    capacity: int
    _elites: list[Candidate] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self._elites)

    def add(self, candidate: Candidate) -> None:
        """A newcomer wins a tie, so that the search drifts across a plateau."""
        others = (elite for elite in self._elites if elite.number != candidate.number)
        ranked = sorted([candidate, *others], key=lambda each: (-each.score, -each.number))
        champions, columns = {0}, []
        for name in {name for each in ranked for name in each.rewards}:
            values = [each.rewards.get(name, -math.inf) for each in ranked]
            champions.add(values.index(max(values)))
            columns.append(self._bins_of(values))
        cells = list(zip(*columns, strict=True))
        kept = champions | {cells.index(cell) for cell in set(cells)}
        places = sorted(kept, key=lambda place: (place not in champions, place))[: self.capacity]
        self._elites = [ranked[place] for place in sorted(places)]

    def _bins_of(self, values: list[float]) -> list[int]:
        # Halves, since the difference of two finite numbers may not be one.
        low = min(value for value in values if value > -math.inf) / 2
        span = max(values) / 2 - low or 1
        return [round((v / 2 - low) / span * self.bins) if v > -math.inf else -1 for v in values]

    def ranked(self) -> list[Candidate]:
        return list(self._elites)

    def draw(self, count: int, pressure: float, rng: np.random.Generator) -> list[Candidate]:
        """Distinct elites. The one of rank r is drawn in proportion to r ** -pressure."""
        odds = np.arange(1.0, len(self) + 1) ** -pressure
        chosen = rng.choice(len(self), count, replace=False, p=odds / odds.sum())
        return [self._elites[index] for index in chosen]


class Payoffs:
    """How often each kind of call has lately set a record. Only the order of scores matters."""

    def __init__(self, best: float = -math.inf) -> None:
        self._best = best
        self._records: defaultdict[str, float] = defaultdict(float)
        self._tries: defaultdict[str, float] = defaultdict(float)

    def add(self, kind: str, tries: int, scores: Iterable[float]) -> None:
        """A try that made no new candidate has no score, and counts all the same."""
        for counts in self._records, self._tries:
            for each in counts:
                counts[each] *= MEMORY**tries
        best = max(scores, default=-math.inf)
        self._tries[kind] += tries
        self._records[kind] += best > self._best
        self._best = max(best, self._best)

    def weigh(self, odds: Mapping[str, float], power: float) -> dict[str, float]:
        return {kind: own * self._rate(kind) ** power for kind, own in odds.items()}

    def _rate(self, kind: str) -> float:
        return (self._records[kind] + PRIOR_RECORDS) / (self._tries[kind] + PRIOR_TRIES)
