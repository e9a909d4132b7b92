"""From pools to each problem's value of a metric, and from those to `result.json`'s figures."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from divsearch.config.metrics import SOLVED_SUFFIX, Metric
from divsearch.core.arrays import Floats
from divsearch.core.errors import DivsearchError
from divsearch.core.group import Pool
from divsearch.core.search_strategy import SearchStrategy, VerifiedSearch
from divsearch.evaluation.batches import Batch
from divsearch.evaluation.failures import too_many_failed
from divsearch.search.intervals import Span, mean_interval


@dataclass(frozen=True)
class Measured:
    figures: dict[str, Any]
    values_P: Floats = field(default_factory=lambda: np.empty(0))
    """Empty if the metric is undefined, and NaN for a problem that it leaves out."""

    @staticmethod
    def of(
        values_P: Floats,
        pools: Sequence[Pool],
        *,
        is_share: bool,
        span: Span | None = None,
        **more: Any,
    ) -> "Measured":
        known_P = ~np.isnan(values_P)
        families = [p.problem.family_key for p, known in zip(pools, known_P, strict=True) if known]
        interval = mean_interval(values_P[known_P], families, is_share=is_share, span=span)
        return Measured(asdict(interval) | {"is_share": is_share} | more, values_P)

    @staticmethod
    def undefined(reason: str, **more: Any) -> "Measured":
        blank = dict.fromkeys(("value", "low", "high", "method"))
        return Measured(blank | {"undefined": reason} | more)


def measure(
    batches: Mapping[str, Batch], pools_of: Mapping[str, Sequence[Pool]], metrics: Sequence[Metric]
) -> dict[str, Measured]:
    """`pools_of` has each batch's pools, with something in place of its failed rollouts."""
    curves: dict[tuple[str, str], list[Metric]] = {}
    for metric in metrics:
        curves.setdefault((metric.strategy.name, metric.source), []).append(metric)
    measured: dict[str, Measured] = {}
    for (_, source), points in curves.items():
        measured |= measure_curve(batches[source], pools_of[source], points)
    names = (name for metric in metrics for name in (metric.name, metric.name + SOLVED_SUFFIX))
    return {name: measured[name] for name in names if name in measured}


def measure_curve(
    batch: Batch, pools: Sequence[Pool], metrics: Sequence[Metric]
) -> dict[str, Measured]:
    """`metrics` share their strategy."""
    strategy, failed = metrics[0].strategy, too_many_failed(batch.counts())
    reasons = {metric.k: failed or shortfall(pools, metric.k, strategy) for metric in metrics}
    ks = [k for k, reason in reasons.items() if reason is None]
    values_PK, solved_PK = search_values(pools, strategy, ks)
    measured = {}
    for metric in metrics:
        more: dict[str, Any] = {
            "oracle": any(strategy.is_oracle(pool.problem, metric.k) for pool in pools),
            "tokens": batch.tokens_for(metric.k),
        }
        if reason := reasons[metric.k]:
            measured[metric.name] = Measured.undefined(reason, **more)
            continue
        values_P, solved_P = (each_PK[:, ks.index(metric.k)] for each_PK in (values_PK, solved_PK))
        measured[metric.name] = Measured.of(values_P, pools, is_share=strategy.is_share, **more)
        if not np.isnan(solved_P).any():
            solved = Measured.of(solved_P, pools, is_share=True, **more)
            measured[metric.name + SOLVED_SUFFIX] = solved
    return measured


def search_values(
    pools: Sequence[Pool], strategy: SearchStrategy, ks: Sequence[int]
) -> tuple[Floats, Floats]:
    """Each problem's value at each k, and its `solved`, which is NaN if the strategy gives none."""
    curves = (strategy.curve(pool, ks) if ks else () for pool in pools)
    found = [[(outcome.value, outcome.solved) for outcome in curve] for curve in curves]
    found_PK2 = np.array(found, dtype=float).reshape(len(pools), len(ks), 2)
    if not np.isfinite(found_PK2[..., 0]).all():
        raise DivsearchError(
            f"The search strategy '{strategy.name}' gave a value that is not finite.",
            "Check what it does with a pool that has no parsed answer.",
        )
    return found_PK2[..., 0], found_PK2[..., 1]


def shortfall(pools: Sequence[Pool], k: int, strategy: SearchStrategy | None = None) -> str | None:
    """Why k answers cannot be searched. Leaving out the problems at fault would bias the mean."""
    if short := sum(pool.solved_GM.size < k for pool in pools):
        return f"failures left {short} of {len(pools)} problems with fewer than {k} scored answers"
    if isinstance(strategy, VerifiedSearch):
        ratings = (pool.ratings_GM for pool in pools)
        if unrated := sum(own is None or bool(np.isnan(own).any()) for own in ratings):
            return f"the verifier failed on answers to {unrated} of {len(pools)} problems"
    return None
