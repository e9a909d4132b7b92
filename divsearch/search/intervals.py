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
Method = Literal["clopper-pearson", "korn-graubard", "mover", "t-seeds"]


@dataclass(frozen=True)
class Interval:
    value: float
    low: float | None
    high: float | None
    method: Method | None
    """None, with no bounds, when there is only one family to judge the spread by."""

    def covering(self, *others: "Interval") -> "Interval":
        lows = [each.low for each in (self, *others) if each.low is not None]
        highs = [each.high for each in (self, *others) if each.high is not None]
        return self if self.low is None else replace(self, low=min(lows), high=max(highs))

    def within(self, least: float, most: float) -> "Interval":
        if self.low is None or self.high is None:
            return self
        return replace(self, low=float(max(self.low, least)), high=float(min(self.high, most)))

    @property
    def excludes_zero(self) -> bool:
        return (self.low or 0) > TINY or (self.high or 0) < -TINY


@dataclass(frozen=True)
class Scale:
    """The values that a metric can take. No interval leaves them."""

    least: float = -math.inf
    most: float = math.inf
    is_score: bool = True

    def span(self, values: Floats) -> Span:
        """The lowest and highest that a problem which was not drawn is taken to give."""
        least, most = float(values.min()), float(values.max())
        if not self.is_score:  # A count's or a distance's top is far off, so take a step up.
            least, most = self.least, math.floor(max(most, 0)) + 1.0
        elif least > -TINY and most < 1 + TINY:
            least, most = 0.0, 1.0
        elif most - least < TINY:
            least, most = least - abs(least), most + abs(most)
        return max(least, self.least), min(most, self.most)


SHARE, ANY_SCORE = Scale(0.0, 1.0, is_score=False), Scale()


def mean_interval(
    values_P: Floats, families: Sequence[Hashable], scale: Scale = ANY_SCORE
) -> Interval:
    mean, clusters_P = float(values_P.mean()), clusters(families)
    count = len(sizes_F := np.bincount(clusters_P))
    least, most = scale.span(values_P)
    shares_P = (values_P - least) / (most - least)
    share = float(np.clip(shares_P.mean(), 0, 1))
    shares_F = np.bincount(clusters_P, shares_P) / sizes_F
    is_exact = not np.ptp(sizes_F) and bool(np.isin(shares_F, (0, 1)).all())
    if is_exact and (scale is SHARE or count > 1):
        below, above = _binomial_margins(share, count)
    elif count < 2:
        return Interval(mean, None, None, None)
    else:
        below, above = _share_margins(shares_P, clusters_P)
        below, above = max(below, _unseen(count) * share), max(above, _unseen(count) * (1 - share))
    low, high = mean - below * (most - least), mean + above * (most - least)
    method: Method = "clopper-pearson" if is_exact else "korn-graubard"
    return Interval(mean, low, high, method).within(scale.least, scale.most)


def pooled_interval(
    terms: Sequence[Floats],
    families: Sequence[Hashable],
    scale: Scale = ANY_SCORE,
    tail: float = TAIL,
) -> Interval:
    """For the mean of an array of (seeds, problems), or its sum with another's negative.

    The problems are the same in each, and so are paired. Each array's seeds are its own. Their
    spread, less what the noise of single problems explains, adds to the variance, and the degrees
    of freedom are Satterthwaite's. A difference's interval may miss by `tail` on each side.
    """
    from scipy.special import stdtrit

    values_P = np.sum([term_SP.mean(axis=0) for term_SP in terms], axis=0)
    clusters_P = clusters(families)
    if len(terms) == 1:
        plain, limits = mean_interval(values_P, families, scale), (scale.least, scale.most)
    else:
        both = np.concatenate([terms[0], -terms[1]])
        least, most = scale.span(both)
        # A benchmark's score of a family is spread over its problems, which may pass the ends.
        widest = max(most - least, float(np.ptp(both)))
        limits = scale.least - scale.most, scale.most - scale.least
        plain = _paired_interval(values_P, clusters_P, widest, tail).within(*limits)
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
    half = float(stdtrit(variance**2 / doubt, 1 - tail)) * math.sqrt(variance) if variance else 0.0
    pooled = Interval(plain.value, plain.value - half, plain.value + half, "t-seeds")
    return pooled.within(*limits).covering(plain)


def _paired_interval(gaps_P: Floats, clusters_P: Ints, widest: float, tail: float) -> Interval:
    """Gains and losses are each a share of `widest`, and their margins combine by MOVER."""
    mean, count = float(gaps_P.mean()), int(clusters_P.max()) + 1
    if count < 2:
        return Interval(mean, None, None, None)
    parts = gains_P, losses_P = np.maximum(gaps_P, 0) / widest, np.maximum(-gaps_P, 0) / widest
    gained, lost = (_share_margins(part_P, clusters_P, tail) for part_P in parts)
    one, other, both = (_variance(x_P, clusters_P) for x_P in (*parts, gains_P - losses_P))
    correlation = (one + other - both) / (2 * math.sqrt(one * other)) if one * other else 0.0
    # The more the problems repeat one difference, the less they show of those not drawn.
    # The root is a rule of thumb, which simulation bears out.
    alike = math.sqrt(np.unique(gaps_P.round(9), return_counts=True)[1].max() / len(gaps_P))

    def margin(gain: float, loss: float, room: float) -> float:
        spread = math.sqrt(max(0.0, gain**2 + loss**2 - 2 * correlation * gain * loss))
        return float(min(room, max(widest * spread, alike * _unseen(count, tail) * room)))

    below = margin(gained[0], lost[1], widest + mean)
    return Interval(mean, mean - below, mean + margin(gained[1], lost[0], widest - mean), "mover")


def _unseen(count: int, tail: float = TAIL) -> float:
    """The largest share of problems that this many draws might well all miss."""
    return float(1 - tail ** (1 / count))


def _share_margins(shares_P: Floats, clusters_P: Ints, tail: float = TAIL) -> Span:
    """Korn and Graubard's: those of as many yes-or-no trials as would have the same variance."""
    from scipy.special import ndtri, stdtrit

    share, variance = float(shares_P.mean()), _variance(shares_P, clusters_P)
    if variance < TINY**2 or not 0 < share < 1:
        return 0.0, 0.0
    caution = float(ndtri(tail) / stdtrit(clusters_P.max(), tail)) ** 2
    return _binomial_margins(share, caution * share * (1 - share) / variance, tail)


def _binomial_margins(share: float, trials: float, tail: float = TAIL) -> Span:
    """Clopper and Pearson's, below and above the share."""
    from scipy.special import betaincinv

    yes, no = share * trials, (1 - share) * trials
    low = betaincinv(yes, no + 1, tail) if yes else 0.0
    high = betaincinv(yes + 1, no, 1 - tail) if no else 1.0
    return share - float(low), float(high) - share


def clusters(families: Sequence[Hashable]) -> Ints:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(family, len(numbers)) for family in families])


def _variance(values_P: Floats, clusters_P: Ints) -> float:
    """Of the mean. It is cluster-robust, and the ordinary one when each family has one problem."""
    residuals = np.bincount(clusters_P, weights=values_P - values_P.mean())
    count = len(residuals)
    return float(count / max(1, count - 1) * (residuals**2).sum()) / len(values_P) ** 2
