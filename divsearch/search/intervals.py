"""95% intervals for a mean over problems, and over training seeds too.

Student's t alone is far too narrow when few problems carry the variation, as at 5% accuracy. So a
mean is bounded as a share is, and always allows for a kind of problem too rare to have been drawn.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from divsearch.core.arrays import Floats, Ints

TAIL = 0.025
TINY = 1e-9

Span = tuple[float, float]


@dataclass(frozen=True)
class Interval:
    value: float
    low: float | None
    high: float | None
    method: Literal["clopper-pearson", "korn-graubard", "mover", "t-seeds"] | None
    """None, with no bounds, when there is only one family to judge the spread by."""

    def covering(self, *others: "Interval") -> "Interval":
        lows = [each.low for each in (self, *others) if each.low is not None]
        highs = [each.high for each in (self, *others) if each.high is not None]
        return self if self.low is None else replace(self, low=min(lows), high=max(highs))


def mean_interval(
    values_P: Floats, families: Sequence[Hashable], *, is_share: bool, span: Span | None = None
) -> Interval:
    """`span` is the lowest and highest that a problem could give, if that is not a score's."""
    mean, problems, clusters_P = float(values_P.mean()), len(values_P), _clusters(families)
    count = int(clusters_P.max()) + 1
    least, most = span or ((0.0, 1.0) if is_share else _span(values_P))
    shares_P = (values_P - least) / (most - least)
    share = float(np.clip(shares_P.mean(), 0, 1))
    is_exact = count == problems and bool(np.isin(shares_P, (0, 1)).all())
    if is_exact and (is_share or count > 1):
        below, above = _binomial_margins(share, problems)
    elif count < 2:
        return Interval(mean, None, None, None)
    else:
        below, above = _share_margins(shares_P, clusters_P)
        below, above = max(below, _unseen(count) * share), max(above, _unseen(count) * (1 - share))
    low, high = mean - below * (most - least), mean + above * (most - least)
    return Interval(mean, low, high, "clopper-pearson" if is_exact else "korn-graubard")


def pooled_interval(
    terms: Sequence[Floats], families: Sequence[Hashable], *, is_share: bool = False
) -> Interval:
    """For the mean of an array of (seeds, problems), or its sum with another's negative.

    The problems are the same in each, and so are paired. Each array's seeds are its own. Their
    spread, less what the noise of single problems explains, adds to the variance, and the degrees
    of freedom are Satterthwaite's.
    """
    from scipy.special import stdtrit

    values_P = np.sum([term_SP.mean(axis=0) for term_SP in terms], axis=0)
    clusters_P = _clusters(families)
    if len(terms) == 1:
        plain = mean_interval(values_P, families, is_share=is_share)
    else:
        least, most = _span(np.concatenate([terms[0], -terms[1]]))
        plain = _paired_interval(values_P, clusters_P, most - least)
    seeded = [term_SP for term_SP in terms if len(term_SP) > 1]
    if not seeded or plain.low is None:
        return plain
    variance = _variance(values_P, clusters_P)
    doubt = variance**2 / max(1, clusters_P.max())
    for term_SP in seeded:
        seeds = len(term_SP)
        between = float(term_SP.mean(axis=1).var(ddof=1)) / seeds
        noise = sum(_variance(own_P, clusters_P) for own_P in term_SP - term_SP.mean(axis=0))
        added = max(0.0, between - noise / (seeds * (seeds - 1)))
        variance, doubt = variance + added, doubt + between**2 / (seeds - 1)
    half = float(stdtrit(variance**2 / doubt, 1 - TAIL)) * math.sqrt(variance) if variance else 0.0
    low, high = plain.value - half, plain.value + half
    if is_share:
        low, high = max(0.0, low), min(1.0, high)
    return Interval(plain.value, low, high, "t-seeds").covering(plain)


def _paired_interval(gaps_P: Floats, clusters_P: Ints, widest: float) -> Interval:
    """Gains and losses are each a share of `widest`, and their margins combine by MOVER."""
    mean, count = float(gaps_P.mean()), int(clusters_P.max()) + 1
    if count < 2:
        return Interval(mean, None, None, None)
    parts = gains_P, losses_P = np.maximum(gaps_P, 0) / widest, np.maximum(-gaps_P, 0) / widest
    gained, lost = (_share_margins(part_P, clusters_P) for part_P in parts)
    one, other, both = (_variance(x_P, clusters_P) for x_P in (*parts, gains_P - losses_P))
    correlation = (one + other - both) / (2 * math.sqrt(one * other)) if one * other else 0.0
    # The more the problems repeat one difference, the less they show of those not drawn.
    # The root is a rule of thumb, which simulation bears out.
    alike = math.sqrt(np.unique(gaps_P.round(9), return_counts=True)[1].max() / len(gaps_P))

    def margin(gain: float, loss: float, room: float) -> float:
        spread = math.sqrt(max(0.0, gain**2 + loss**2 - 2 * correlation * gain * loss))
        return float(min(room, max(widest * spread, alike * _unseen(count) * room)))

    below = margin(gained[0], lost[1], widest + mean)
    return Interval(mean, mean - below, mean + margin(gained[1], lost[0], widest - mean), "mover")


def open_span(values: Floats) -> Span:
    """For a count or a distance. It has no fixed top, so that is put a step above the highest."""
    return 0.0, float(np.floor(np.nanmax(values))) + 1


def _span(values: Floats) -> Span:
    """Scores run from 0 to 1. Those that plainly do not are taken to run as far as was seen."""
    least, most = float(values.min()), float(values.max())
    if least > -TINY and most < 1 + TINY:
        return 0.0, 1.0
    return (least, most) if most - least > TINY else (least - abs(least), most + abs(most))


def _unseen(count: int) -> float:
    """The largest share of problems that this many draws might well all miss."""
    return float(1 - TAIL ** (1 / count))


def _share_margins(shares_P: Floats, clusters_P: Ints) -> tuple[float, float]:
    """Korn and Graubard's: those of as many yes-or-no trials as would have the same variance."""
    from scipy.special import ndtri, stdtrit

    share, variance = float(shares_P.mean()), _variance(shares_P, clusters_P)
    if variance < TINY**2 or not 0 < share < 1:
        return 0.0, 0.0
    caution = float(ndtri(TAIL) / stdtrit(clusters_P.max(), TAIL)) ** 2
    return _binomial_margins(share, caution * share * (1 - share) / variance)


def _binomial_margins(share: float, trials: float) -> tuple[float, float]:
    """Clopper and Pearson's, below and above the share."""
    from scipy.special import betaincinv

    yes, no = share * trials, (1 - share) * trials
    low = betaincinv(yes, no + 1, TAIL) if yes else 0.0
    high = betaincinv(yes + 1, no, 1 - TAIL) if no else 1.0
    return share - float(low), float(high) - share


def _clusters(families: Sequence[Hashable]) -> Ints:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(family, len(numbers)) for family in families])


def _variance(values_P: Floats, clusters_P: Ints) -> float:
    """Of the mean. It is cluster-robust, and the ordinary one when each family has one problem."""
    residuals = np.bincount(clusters_P, weights=values_P - values_P.mean())
    count = len(residuals)
    return float(count / max(1, count - 1) * (residuals**2).sum()) / len(values_P) ** 2
