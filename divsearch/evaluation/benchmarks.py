"""What a search is worth by a benchmark's own scores, and in each category."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from divsearch.config.metrics import SOLVED_SUFFIX, Metric
from divsearch.core.arrays import Floats
from divsearch.core.group import Pool
from divsearch.core.task import Task
from divsearch.evaluation.measuring import Measured, search_values
from divsearch.evaluation.scales import Scales

MEAN = "mean"


def with_benchmark_scores(
    task: Task,
    pools_of: Mapping[str, Sequence[Pool]],
    metrics: Sequence[Metric],
    measured: Mapping[str, Measured],
) -> dict[str, Measured]:
    """Adds `NAME@K/SCORE` for each search that has a chance of solving each problem."""
    found = dict(measured)
    for metric in metrics:
        chances = measured.get(metric.name + SOLVED_SUFFIX * (not metric.strategy.is_share))
        if chances is None or not chances.values_P.size:
            continue
        pools, more = pools_of[metric.source], chances.figures
        scores = _family_scores(task, pools, chances.values_P)
        if task.part_credit:
            credits = [_expected_credit(pool, metric, task.part_credit) for pool in pools]
            scores[task.part_credit] = np.array(credits)
        for name, values_P in scores.items():
            labels = {"oracle": more["oracle"], "tokens": more["tokens"]}
            found[f"{metric.name}/{name}"] = (
                Measured.undefined("no family has all that it needs", **labels)
                if values_P is None
                else Measured.of(values_P, pools, **labels)
            )
    return found


def unscored_means(pools: Sequence[Pool]) -> dict[str, Measured]:
    """The mean over all answers of each component that the score leaves out."""
    found = {}
    for name in dict.fromkeys(name for pool in pools for name in pool.problem.unscored):
        values_P = np.array([_mean_reward(pool, name) for pool in pools])
        is_share = not ((values_P < 0) | (values_P > 1)).any()
        scale = Scales.of_pools(pools).of_metric(name, values_P, is_share=is_share)
        found[name] = Measured.of(values_P, pools, scale)
    return found


def _mean_reward(pool: Pool, component: str) -> float:
    if component not in pool.problem.components:
        return np.nan
    return float(pool.rewards_GMD[..., list(pool.problem.components).index(component)].mean())


def _family_scores(
    task: Task, pools: Sequence[Pool], chances_P: Floats
) -> dict[str, Floats | None]:
    families: dict[object, list[int]] = {}
    for index, pool in enumerate(pools):
        families.setdefault(pool.problem.family_key, []).append(index)
    members = list(families.values())
    units = [
        task.family_scores([pools[i].problem for i in own], chances_P[own].tolist())
        for own in members
    ]
    names = dict.fromkeys(name for own in units for name in own)
    scores = {name: _by_problem([own.get(name, ()) for own in units], members) for name in names}
    if task.mean_of_scores:
        parts = [part for name in task.mean_of_scores if (part := scores[name]) is not None]
        scores[MEAN] = np.mean(parts, axis=0) if len(parts) == len(task.mean_of_scores) else None
    return scores


def _by_problem(
    units: Sequence[Sequence[float]], members: Sequence[Sequence[int]]
) -> Floats | None:
    """Values whose mean is the units' mean, and whose sum in a family strays as its units' does.

    So intervals and paired differences treat this score as they treat any other.
    """
    if not (count := sum(map(len, units))):
        return None
    mean, problems = sum(map(sum, units)) / count, sum(map(len, members))
    values_P = np.empty(problems)
    for own, indices in zip(units, members, strict=True):
        values_P[list(indices)] = mean + (sum(own) - mean * len(own)) * problems / count / len(
            indices
        )
    return values_P


def _expected_credit(pool: Pool, metric: Metric, component: str) -> float:
    """The sum, over the levels of credit, of each step up times the chance of reaching it."""
    credit_GM = pool.rewards_GMD[..., list(pool.problem.components).index(component)]
    levels = np.unique(credit_GM[credit_GM > 0])
    if not levels.size:
        return 0.0
    reached = [replace(pool, solved_GM=credit_GM >= level) for level in levels]
    values, solved, _ = search_values(reached, metric.strategy, [metric.k])
    return float(
        np.diff(levels, prepend=0) @ (values if metric.strategy.is_share else solved)[:, 0]
    )


def official_metrics(
    task: Task, metrics: Sequence[Metric], measured: Mapping[str, Measured]
) -> dict[str, str]:
    """For each search, the metric that stands for the benchmark's published figure."""
    names = {metric.name: f"{metric.name}/{task.official_score}" for metric in metrics}
    return {search: name if name in measured else search for search, name in names.items()}


def by_category(pools: Sequence[Pool], measured: Mapping[str, Measured]) -> dict[str, Any]:
    """Of the metrics that belong to single problems."""
    members: dict[str, list[int]] = {}
    for index, pool in enumerate(pools):
        for category in dict.fromkeys(pool.problem.categories):
            members.setdefault(category, []).append(index)
    return {name: among(members[name], pools, measured) for name in sorted(members)}


def among(
    indices: Sequence[int], pools: Sequence[Pool], measured: Mapping[str, Measured]
) -> dict[str, Any]:
    chosen, metrics = [pools[index] for index in indices], {}
    scales = Scales.of_pools(chosen)
    for name, whole in measured.items():
        values_P = whole.values_P[list(indices)] if whole.values_P.size else whole.values_P
        if not np.isnan(values_P).all():
            scale = scales.of_metric(name, whole.values_P, is_share=whole.figures["is_share"])
            figures = Measured.of(values_P, chosen, scale).figures
            metrics[name] = {key: figures[key] for key in ("value", "low", "high")}
    return {"problems": len(indices), "metrics": metrics}
