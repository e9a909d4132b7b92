"""Each arm's metrics, and its paired differences from the first."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from divsearch.config.metrics import UTILITY, lower_is_better
from divsearch.config.options import DEFAULT_KS
from divsearch.core.arrays import Floats
from divsearch.core.errors import UsageError
from divsearch.core.wording import counted
from divsearch.evaluation.failures import too_many_failed
from divsearch.report.arms import Arm, is_across_seeds, references, scales_of
from divsearch.report.columns import Column, lacking
from divsearch.report.crossings import crossings
from divsearch.report.evaluations import POINT, Evaluation
from divsearch.report.notes import choice_notes, problem_notes, star_notes
from divsearch.report.tables import by_reason
from divsearch.search.stars import stars
from divsearch.store.formats import FORMAT

GROW_WITH_THE_POOL = ("distinct-answers", "pareto-count", "trade-off")
DIVERSITY_METHODS = ("vpo", "group-vpo", "mupo", "novelty", "expert-iteration")


def comparison(arms: Sequence[Arm], asked: Sequence[str] = ()) -> dict[str, Any]:
    stored = (name for arm in arms for e in arm.evaluations for name in e.result["metrics"])
    columns: dict[str, Column] = {}
    scales, families, left_out = scales_of(arms), arms[0].families, {}
    notes = [*problem_notes(arms), *choice_notes(arms)]
    for metric in _expanded(asked, arms) or sorted(dict.fromkeys(stored), key=_order):
        found = _comparable(metric, arms)
        if isinstance(found, str) and asked:
            raise UsageError(f"{metric} cannot be compared: {found}.", "Evaluate it on each alike.")
        if isinstance(found, str):
            left_out[metric] = found
        else:
            is_share = _described(metric, arms[0]).get("is_share", False)
            scale = scales.of_metric(metric, np.concatenate(found, axis=None), is_share=is_share)
            columns[metric] = Column(found, families, scale, lower_is_better(metric))
            if count := lacking(found).sum():
                notes.append(
                    f"{metric} leaves out {counted(count, 'problem')} on which a run lacks it."
                )
    notes += by_reason(left_out, "left out")
    if not columns:
        for each in (evaluation for arm in arms for evaluation in arm.evaluations):
            if reason := too_many_failed(each.result["counts"]):
                raise UsageError(f"In {each.path}, {reason}.", "Fix the cause, and evaluate again.")
        raise UsageError("These evaluations share no metric.", "Give each the same --metric.")
    first, against = arms[0].first.result, references(arms)
    differences = _differences(arms, columns, against)
    rows = [
        _row(arm, index, columns)
        | {"against": arms[against[index]].label if index else None}
        | {
            "differences": differences[index],
            "crossings": crossings(arms, index, against[index], scales),
        }
        for index, arm in enumerate(arms)
    ]
    return {
        "format": FORMAT,
        "task": first["task"]["name"],
        "data": first["data"],
        "problems": len(arms[0].first.problems),
        "metrics": list(columns),
        "reference": arms[0].label,
        "runs": rows,
        "leads": _leads(arms, columns) if len(arms) > 1 else {},
        "against_grpo": _against_grpo(arms, columns, against, differences),
        "notes": [*star_notes(arms, rows), *notes],
    }


def _differences(
    arms: Sequence[Arm], columns: Mapping[str, Column], against: Sequence[int]
) -> list[dict[str, Any]]:
    """Each arm's from its reference. The table's cells share one chance of a false star."""
    cells = [(arm, metric) for arm in range(len(arms)) if against[arm] != arm for metric in columns]
    starred = stars(
        [columns[metric].differs(arm, against[arm]) for arm, metric in cells], arms[0].families
    )
    found: list[dict[str, Any]] = [{} for _ in arms]
    for (arm, metric), star in zip(cells, starred, strict=True):
        found[arm][metric] = asdict(columns[metric].interval(arm, against[arm])) | {
            "significant": star
        }
    return found


def headline_metrics(metrics: Sequence[str]) -> list[str]:
    """The smallest and the largest budget of the first search, or quality and utility."""
    kinds = [metric.partition("@")[0] for metric in metrics if "@" in metric]
    kind = UTILITY if UTILITY in kinds else next(iter(kinds), metrics[0])
    curve = [m for m in metrics if m.partition("@")[0] == kind and "/" not in m] or metrics[:1]
    smallest = "best@1" if kind == UTILITY and "best@1" in metrics else curve[0]
    return list(dict.fromkeys([smallest, curve[-1]]))


def _against_grpo(
    arms: Sequence[Arm],
    columns: Mapping[str, Column],
    against: Sequence[int],
    differences: Sequence[Mapping[str, Any]],
) -> dict[str, Any] | None:
    """Each diversity method's gaps from the strongest GRPO, starred as in a table against that."""
    runs = {
        i: run for i, arm in enumerate(arms) if (run := arm.first.result["run"]) and run["steps"]
    }
    metrics = headline_metrics(list(columns))
    if (choice := arms[-1].first.result["choice"]) and choice["metric"] in columns:
        metrics = list(dict.fromkeys([metrics[0], choice["metric"]]))  # What it was tuned for.
    ranked = [(i, runs[i]["method"]["name"]) for i in columns[metrics[-1]].ranking() if i in runs]
    rival = next((index for index, method in ranked if method == "grpo"), None)
    diverse = [index for index, method in ranked if method in DIVERSITY_METHODS]
    if rival is None or not diverse:
        return None
    if set(against) != {rival}:
        differences = _differences(arms, columns, [rival] * len(arms))
    return {
        "rival": arms[rival].label,
        "across_seeds": all(is_across_seeds(arms[index], arms[rival]) for index in diverse),
        "gaps": {m: {arms[i].label: differences[i][m] for i in diverse} for m in metrics},
    }


def _leads(arms: Sequence[Arm], columns: Mapping[str, Column]) -> dict[str, Any]:
    """The highest arm's paired difference from the next, neither of which need be the first.

    The winner is chosen after the fact, so it must stand out from every other arm. That is enough:
    a false lead has to beat the arm that is truly the best, however many others there are.
    """
    ranked = {metric: column.ranking() for metric, column in columns.items()}
    claims = [columns[metric].differs(*ranking) for metric, ranking in ranked.items()]
    starred = dict(zip(columns, stars(claims, arms[0].families), strict=True))
    return {
        metric: asdict(columns[metric].interval(top, second))
        | {
            "significant": starred[metric],
            "ahead": arms[top].label,
            "behind": arms[second].label,
            "across_seeds": is_across_seeds(arms[top], arms[second]),
        }
        for metric, (top, second, *_) in ranked.items()
    }


def _expanded(asked: Sequence[str], arms: Sequence[Arm]) -> list[str]:
    """With a literal k as the default ones that the pools allow."""
    ks = [k for k in DEFAULT_KS if k <= max(1, min(arm.pool_size for arm in arms))]
    spelling = {name.lower(): name for name in arms[0].first.result["metrics"]}
    texts = [part.strip().lower() for metric in asked for part in metric.split(",")]
    return [
        name
        for text in texts
        for name in (
            [f"{text[:-1]}{k}" for k in ks] if text.endswith("@k") else [spelling.get(text, text)]
        )
    ]


def _order(metric: str) -> tuple[bool, str, str, int]:
    search, _, score = metric.partition("/")
    name, _, k = search.partition("@")
    return not k and name != "greedy", name, score, int(k or 0)


def _comparable(metric: str, arms: Sequence[Arm]) -> list[Floats] | str:
    """Each arm's values by extreme, seed and problem, or else why there are none."""
    values = []
    for arm in arms:
        if (values_XSP := arm.extremes(partial(Evaluation.values, metric=metric))) is None:
            return f"{arm.label} has no value for it{_why_none(metric, arm)}"
        values.append(values_XSP)
    results = [evaluation.result for arm in arms for evaluation in arm.evaluations]
    embedders = [result["metrics"].get(metric, {}).get("embedder") for result in results]
    if any(embedder != embedders[0] for embedder in embedders):
        return "the embedders differ"
    rules = [result["metrics"].get(metric, {}).get("sameness") for result in results]
    if any(rule != rules[0] for rule in rules):
        return "the rules for which replies are the same differ"
    if metric in GROW_WITH_THE_POOL and len({arm.pool_size for arm in arms}) > 1:
        return "it grows with the pool, and the pools differ in size"
    if lacking(values).all():
        return "no problem has it in every evaluation"
    return values


def _why_none(metric: str, arm: Arm) -> str:
    if any(each.has_failures for each in arm.evaluations):
        return ", and has failed rollouts"
    for each in arm.evaluations:
        if why := each.result["metrics"].get(metric, {}).get("undefined"):
            return f", since {why}"
    is_unsolvable = metric.startswith("pass@") and "pass" not in arm.curves
    return ", since nothing says what solves a problem" * is_unsolvable


def _row(arm: Arm, index: int, columns: Mapping[str, Column]) -> dict[str, Any]:
    metrics = {
        metric: asdict(column.interval(index))
        | {
            "oracle": _described(metric, arm).get("oracle", False),
            "tokens": arm.mean(partial(Evaluation.tokens, metric=metric)),
        }
        for metric, column in columns.items()
    }
    counts = [evaluation.result["counts"] for evaluation in arm.evaluations]
    statuses = dict.fromkeys(status for own in counts for status in own)
    return {
        "label": arm.label,
        "evaluations": [str(evaluation.path) for evaluation in arm.evaluations],
        "seeds": len(arm.by_seed),
        "counts": {status: sum(own.get(status, 0) for own in counts) for status in statuses},
        "metrics": metrics,
    }


def _described(metric: str, arm: Arm) -> dict[str, Any]:
    """As stored, or for a point of a curve that was not, as the problems imply."""
    result = arm.first.result
    if metric in result["metrics"] or not (point := POINT.fullmatch(metric)):
        return result["metrics"][metric]
    hides = any(problem["hidden"] for problem in arm.first.problems)
    return {"is_share": point[1] == "pass", "oracle": hides}
