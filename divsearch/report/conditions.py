"""The settings that evaluations must share, for a difference between them to be the models'."""

import json
from contextlib import suppress
from typing import Any

from divsearch.core.errors import UsageError
from divsearch.registry.data_files import OUTPUT
from divsearch.registry.registry import DataPins
from divsearch.registry.settings import flatten
from divsearch.report.evaluations import Evaluation
from divsearch.runner.fitting import default_max_tokens

LIMIT = "sampling.max_tokens"
# These change where or how fast a task scores, how a model is asked, or which problems there are,
# which the data's hash settles.
INCIDENTAL = {
    *("workers", "device", "batch_tokens", "system_prompt", "answer_tag", "weights"),
    *("train_size", "train_subsets", "validation_size", "test_size"),
}
INCIDENTAL_IN_JUDGE = {
    *("base_url", "api_key_env", "cache", "concurrency", "timeout", "check_timeout", "retries"),
    "max_tokens_field",
}


def differences(one: Evaluation, other: Evaluation) -> dict[str, tuple[Any, Any]]:
    """Each setting that differs, with both values. One that either does not record is passed."""
    ours, theirs = _conditions(one), _conditions(other)
    found: dict[str, tuple[Any, Any]] = {}
    for name in (name for name in ours if name in theirs and ours[name] != theirs[name]):
        left, right = (flatten({name: own[name]}) for own in (ours, theirs))
        if name == "task.judge" and not (ours[name] and theirs[name]):
            left, right = ({name: own[name].get("model")} for own in (ours, theirs))
        pairs = {key: (left.get(key), right.get(key)) for key in left | right}
        found |= {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
    if LIMIT in found and _limits_suit_their_answers(one, other):
        del found[LIMIT]
    return found


def data_read(data_files: DataPins) -> dict[str, str]:
    return {name: pin for own in data_files.values() for name, pin in own.items() if pin != OUTPUT}


def as_setting(key: str, value: Any) -> str:
    return f"{key}={value if isinstance(value, str) else json.dumps(value)}"


def _conditions(evaluation: Evaluation) -> dict[str, Any]:
    result = evaluation.result
    task = {key: value for key, value in result["task"].items() if key not in INCIDENTAL}
    task.setdefault("solved_at", None)
    judge = task.get("judge") or {}
    task["judge"] = {key: value for key, value in judge.items() if key not in INCIDENTAL_IN_JUDGE}
    found = {f"task.{key}": value for key, value in task.items()}
    if result["scoring_code"] is not None:
        found["task.code"] = " ".join(result["scoring_code"])
    reads = (result["reads"] or {}) | data_read(result["data_files"] or {})
    found |= {f"reads.{name}": own[:8] for name, own in reads.items()}
    if embedder := result["embedder"]:
        found["embedder"] = {key: embedder.get(key) for key in ("name", "model")}
    if result["sampling"]:
        found |= {f"sampling.{key}": value for key, value in evaluation.sampling.items()}
        found["choose"] = result["choice"] and result["choice"]["metric"]
        found["engine.extra_body"] = result["engine"].get("extra_body", {})
    return found | {
        f"search.{spec['name']}.{key}": value
        for spec in result["search"].values()
        for key, value in spec.items()
    }


def _limits_suit_their_answers(one: Evaluation, other: Evaluation) -> bool:
    """A reply of more answers needs more room: as much for each, or what is usual for both."""
    (m, limit), (other_m, other_limit) = (
        (each.result["answers"], each.result["sampling"]["max_tokens"]) for each in (one, other)
    )
    if m == other_m:
        return False
    return limit * other_m == other_limit * m or bool(_limit_kinds(one) & _limit_kinds(other))


def _limit_kinds(evaluation: Evaluation) -> set[str]:
    """Whether its limit is the `default` one, and whether it is the `run`'s or a recipe's."""
    result = evaluation.result
    limit, kinds = result["sampling"]["max_tokens"], {result["max_tokens_from"]}
    if limit == default_max_tokens(result["answers"], None):
        kinds.add("default")
    if run := evaluation.run:
        with suppress(UsageError):
            config = run.config()
            own = (config.sampling, config.eval.get("sampling", {}))
            if any(limit == sampling.get("max_tokens") for sampling in own):
                kinds.add("run")
    elif result["run"] and result["max_tokens_from"] is None:  # Nothing is left to say otherwise.
        kinds.add("run")
    return kinds & {"default", "run"}
