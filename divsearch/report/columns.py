"""One metric of a comparison, and what can be claimed from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from divsearch.core.arrays import Bools, Floats
from divsearch.report.arms import interval_of
from divsearch.search.intervals import TAIL, Interval, Scale
from divsearch.search.stars import Claim


@dataclass(frozen=True)
class Column:
    """One metric, on the problems where every arm has it."""

    values: Sequence[Floats]
    """Each arm's, by extreme, seed and problem."""
    families: Sequence[int]
    scale: Scale
    lower_is_better: bool = False

    def interval(self, arm: int, less: int | None = None, tail: float = TAIL) -> Interval:
        known_P = ~lacking(self.values)
        families = list(compress(self.families, np.ravel(known_P)))
        other_XSP = None if less is None else self.values[less][..., known_P]
        own_XSP = self.values[arm][..., known_P]
        return interval_of(own_XSP, families, self.scale, less=other_XSP, tail=tail)

    def differs(self, arm: int, *others: int) -> Claim:
        """From each of the others, of which the first is the closest."""
        gaps_P = self.values[arm][0].mean(axis=0) - self.values[others[0]][0].mean(axis=0)
        return Claim(
            np.where(lacking(self.values), np.nan, gaps_P),
            lambda tail: all(self.interval(arm, other, tail).excludes_zero for other in others),
        )

    def ranking(self) -> list[int]:
        means = [own_XSP[0][:, ~lacking(self.values)].mean() for own_XSP in self.values]
        return sorted(range(len(means)), key=means.__getitem__, reverse=not self.lower_is_better)


def lacking(values: Sequence[Floats]) -> Bools:
    return np.isnan(np.concatenate([own_XSP[0] for own_XSP in values])).any(axis=0)
