"""Which of many differences stand out, with a 5% chance that any does by luck alone.

Bonferroni's rule would count pass@1 and pass@2 as two chances, though they are nearly one. So the
level comes from the largest of normal draws that are correlated as the differences are over the
problems. As in Holm's rule, a difference that stands out no longer counts against the rest.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from divsearch.core.arrays import Floats
from divsearch.core.seeds import derive_rng
from divsearch.search.intervals import TAIL, TINY, clusters

DRAWS = 10_000


@dataclass(frozen=True)
class Claim:
    """That a difference is not 0."""

    gaps_P: Floats
    """The difference on each problem. NaN for one that is left out."""
    holds: Callable[[float], bool]
    """Whether it stands out, given the chance of error that it may have on each side."""


def stars(claims: Sequence[Claim], families: Sequence[Hashable]) -> list[bool]:
    hopeful = {index for index, claim in enumerate(claims) if claim.holds(TAIL)}
    starred: set[int] = set()
    while hopeful:
        rest = [claim.gaps_P for index, claim in enumerate(claims) if index not in starred]
        tail = shared_tail(np.array(rest), families)
        if not (found := {index for index in hopeful if claims[index].holds(tail)}):
            break
        starred, hopeful = starred | found, hopeful - found
    return [index in starred for index in range(len(claims))]


def shared_tail(gaps_CP: Floats, families: Sequence[Hashable], tail: float = TAIL) -> float:
    """The chance on each side that each of C comparisons may have, if together they have `tail`."""
    clusters_P = clusters(families)
    residuals_CP = np.nan_to_num(gaps_CP - np.nanmean(gaps_CP, axis=1, keepdims=True))
    sums_CF = np.array([np.bincount(clusters_P, own_P) for own_P in residuals_CP])
    norms_C = np.linalg.norm(sums_CF, axis=1)
    # One that is the same on every problem cannot stand out by their luck.
    units_CF = sums_CF[norms_C > TINY] / norms_C[norms_C > TINY, None]
    if len(units_CF) < 2:
        return tail
    # The root of the correlations, which is the same whichever library finds it.
    spreads_C, axes_CC = np.linalg.eigh(units_CF @ units_CF.T)
    root_CC = axes_CC * np.sqrt(np.where(spreads_C > TINY, spreads_C, 0)) @ axes_CC.T
    sizes_DC = np.abs(derive_rng("stars").standard_normal((DRAWS, len(root_CC))) @ root_CC)
    is_beyond_DC = sizes_DC > np.quantile(sizes_DC.max(axis=1), 1 - 2 * tail)
    return tail * float(is_beyond_DC.mean() / is_beyond_DC.any(axis=1).mean())
