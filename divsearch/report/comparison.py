"""Each arm's metrics, and its paired differences from the first."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from divsearch.config.options import DEFAULT_KS
from divsearch.core.arrays import Bools, Floats
from divsearch.core.errors import UsageError
from divsearch.evaluation.failures import too_many_failed
from divsearch.report.arms import Arm, interval_of
from divsearch.report.evaluations import CURVES, POINT, Evaluation
from divsearch.store.formats import FORMAT

GROW_WITH_THE_POOL = ("distinct-answers", "pareto-count", "trade-off")
EVERY_K_UP_TO = 256
LEVEL = 1e-9


def comparison(arms: Sequence[Arm], asked: Sequence[str] = ()) -> dict[str, Any]:
    stored = (name for arm in arms for e in arm.evaluations for name in e.result["metrics"])
    values: dict[str, list[Floats]] = {}
    notes = []
    if seen := len(arms[0].first.left_out):
        notes.append(f"{seen} problems are left out: a model trained on them or their family.")
    elif any(each.trained_on for arm in arms for each in arm.evaluations):
        notes.append("Every problem is in a model's training data, so these are no test scores.")
    for metric in _expanded(asked, arms) or sorted(dict.fromkeys(stored), key=_order):
        found = _comparable(metric, arms)
        if isinstance(found, str) and asked:
            raise UsageError(f"{metric} cannot be compared: {found}.", "Evaluate it on each alike.")
        if isinstance(found, str):
            notes.append(f"{metric} is left out: {found}.")
        else:
            values[metric] = found
            if lacking := _lacking(found).sum():
                notes.append(f"{metric} leaves out {lacking} problems on which a run lacks it.")
    if not values:
        for each in (evaluation for arm in arms for evaluation in arm.evaluations):
            if reason := too_many_failed(each.result["counts"]):
                raise UsageError(f"In {each.path}, {reason}.", "Fix the cause, and evaluate again.")
        raise UsageError("These evaluations share no metric.", "Give each the same --metric.")
    first, rows = arms[0].first.result, [_row(arms, index, values) for index in range(len(arms))]
    return {
        "format": FORMAT,
        "task": first["task"]["name"],
        "data": first["data"],
        "problems": len(arms[0].first.problems),
        "metrics": list(values),
        "reference": arms[0].label,
        "runs": rows,
        "leads": {m: _lead(arms, found) for m, found in values.items() if len(arms) > 1},
        "notes": [*_star_notes(arms, rows), *notes],
    }


def _lead(arms: Sequence[Arm], values: Sequence[Floats]) -> dict[str, Any]:
    """The highest arm's paired difference from the next, neither of which need be the first."""
    known_P = ~_lacking(values)
    known = [own_XSP[..., known_P] for own_XSP in values]
    top, second, *_ = sorted(range(len(arms)), key=lambda index: -known[index][0].mean())
    families = list(compress(arms[top].families, np.ravel(known_P)))
    return asdict(interval_of(known[top], families, less=known[second])) | {
        "ahead": arms[top].label,
        "behind": arms[second].label,
        "across_seeds": _is_across_seeds(arms[top], arms[second]),
    }


def _is_across_seeds(*pair: Arm) -> bool:
    """A model that is no run's, such as the untrained one, has no other seed to try."""
    has_several = [len(arm.by_seed) > 1 for arm in pair]
    return any(has_several) and all(
        own or not arm.first.result["run"] for own, arm in zip(has_several, pair, strict=True)
    )


def _star_notes(arms: Sequence[Arm], rows: Sequence[dict[str, Any]]) -> list[str]:
    """Luck in training can earn a star, unless each trained side has several seeds."""
    labels = [
        arm.label
        for arm, row in zip(arms, rows, strict=True)
        if any(map(excludes_zero, row["differences"].values()))
        and not _is_across_seeds(arm, arms[0])
    ]
    note = (
        f"* For {', '.join(labels)}, a star is a difference between these two models, and not "
        "between methods: another training seed may undo it. To compare methods, train each with "
        "three or more values of --seed, and name all the runs."
    )
    return [note] if labels else []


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
            has_failures = any(each.has_failures for each in arm.evaluations)
            return f"{arm.label} has no value for it" + ", and has failed rollouts" * has_failures
        values.append(values_XSP)
    results = [evaluation.result for arm in arms for evaluation in arm.evaluations]
    embedders = [result["metrics"].get(metric, {}).get("embedder") for result in results]
    if any(embedder != embedders[0] for embedder in embedders):
        return "the embedders differ"
    if metric in GROW_WITH_THE_POOL and len({arm.pool_size for arm in arms}) > 1:
        return "it grows with the pool, and the pools differ in size"
    if _lacking(values).all():
        return "no problem has it in every evaluation"
    return values


def _lacking(values: Sequence[Floats]) -> Bools:
    return np.isnan(np.concatenate([own_XSP[0] for own_XSP in values])).any(axis=0)


def _row(arms: Sequence[Arm], index: int, values: dict[str, list[Floats]]) -> dict[str, Any]:
    arm, metrics, differences = arms[index], {}, {}
    for metric, found in values.items():
        known_P = ~_lacking(found)
        families = list(compress(arm.families, np.ravel(known_P)))
        own_XSP, reference_XSP = found[index][..., known_P], found[0][..., known_P]
        described = _described(metric, arm)
        interval = interval_of(own_XSP, families, is_share=described.get("is_share", False))
        metrics[metric] = asdict(interval) | {
            "oracle": described.get("oracle", False),
            "tokens": arm.mean(partial(Evaluation.tokens, metric=metric)),
        }
        if index:
            differences[metric] = asdict(interval_of(own_XSP, families, less=reference_XSP))
    counts = [evaluation.result["counts"] for evaluation in arm.evaluations]
    return {
        "label": arm.label,
        "evaluations": [str(evaluation.path) for evaluation in arm.evaluations],
        "seeds": len(arm.by_seed),
        "counts": {status: sum(own[status] for own in counts) for status in counts[0]},
        "metrics": metrics,
        "differences": differences,
        "crossings": crossings(arms[0], arm) if index else [],
    }


def _described(metric: str, arm: Arm) -> dict[str, Any]:
    """As stored, or for a point of a curve that was not, as the problems imply."""
    result = arm.first.result
    if metric in result["metrics"] or not (point := POINT.fullmatch(metric)):
        return result["metrics"][metric]
    hides = any(problem["hidden"] for problem in arm.first.problems)
    return {"is_share": point[1] == "pass", "oracle": hides}


def budgets(most: int, dense_up_to: int = EVERY_K_UP_TO) -> list[int]:
    """Every k at first, and then a few dozen spread on a log scale."""
    spread = np.geomspace(1, max(1, most), 48).round().astype(int).tolist()
    return sorted(k for k in {*range(1, dense_up_to + 1), *spread} if k <= most)


def crossings(reference: Arm, other: Arm) -> list[dict[str, Any]]:
    """Each k at which the lead changes, and from which the new lead's interval leaves out 0."""
    ks = budgets(min(reference.pool_size, other.pool_size))
    found = []
    for name in CURVES if ks else ():
        ours_XSPK, theirs_XSPK = other.curve(name, ks), reference.curve(name, ks)
        gaps_K = ours_XSPK[0].mean(axis=(0, 1)) - theirs_XSPK[0].mean(axis=(0, 1))
        lead, latest = 0, None
        for index, (k, gap) in enumerate(zip(ks, gaps_K, strict=True)):
            if abs(gap) < LEVEL:
                continue
            if lead and np.sign(gap) != lead:
                ahead, behind = (other, reference) if gap > 0 else (reference, other)
                latest = {"metric": f"{name}@k", "k": k, "ahead": ahead.label}
                latest |= {"behind": behind.label, "clear_from": None}
                found.append(latest)
            lead = np.sign(gap)
            if latest and latest["clear_from"] is None:
                ours_XSP, theirs_XSP = ours_XSPK[..., index], theirs_XSPK[..., index]
                if excludes_zero(asdict(interval_of(ours_XSP, other.families, less=theirs_XSP))):
                    latest["clear_from"] = k
    return found


def excludes_zero(interval: dict[str, Any]) -> bool:
    return interval["low"] is not None and (interval["low"] > LEVEL or interval["high"] < -LEVEL)
