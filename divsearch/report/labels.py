"""Naming runs by what tells them apart, such as `vpo, alpha=0.3`."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import count, zip_longest
from pathlib import Path
from typing import Any, cast

from divsearch.config.defaults import LOSSES
from divsearch.config.identity import SEEDS, identity
from divsearch.core.estimator import Estimator
from divsearch.core.seeds import content_hash
from divsearch.registry.registry import Registry
from divsearch.registry.settings import flatten
from divsearch.report.conditions import as_setting, data_read
from divsearch.store.run_folder import RunConfig

STEP = re.compile(r"/(?:snapshots|checkpoints)/[a-z]+-0*(\d+)$")
HASHED = ("plugins.", "reads.")
FOLLOW_THE_METHOD = ("answers", "method.", "embedder.", "sampling.max_tokens")
FOLLOW_THE_METHOD_TOO = ("train.group_size", "train.loss_average", "train.entropy_floor")
"""Between methods these differ as a matter of course, so they tell apart only runs of one."""


def differing_settings(runs: Sequence[RunConfig]) -> list[dict[str, Any]]:
    """For each run, its settings that another does not share.

    One at its default is named only beside a run of the same method that has changed it.
    """
    models = model_names([run.model for run in runs], [run.model_pins for run in runs])
    settings = [
        {**_own_settings(run), **data_apart(run, runs), "model": name}
        for run, name in zip(runs, models, strict=True)
    ]
    found = []
    for run, own in zip(runs, settings, strict=True):
        pairs = [
            (o, s)
            for o, s in zip(runs, settings, strict=True)
            if o.task["name"] == run.task["name"]
        ]
        akin = [theirs for other, theirs in pairs if other.method["name"] == run.method["name"]]
        every = [theirs for _, theirs in pairs]
        of_model = [theirs for _, theirs in pairs if theirs["model"] == own["model"]]
        whole = flatten(run.model_dump())
        usual = {key: whole[key] for theirs in akin for key in theirs if key in whole}
        apart = {}
        for key, value in (usual | own).items():
            others = of_model if key.startswith("warmup.") else every
            others = akin if key not in own or _follows_the_method(key) else others
            if any(theirs.get(key, ...) != own.get(key, ...) for theirs in others):
                apart[key] = value
        found.append(apart)
    return found


def data_apart(run: RunConfig, runs: Sequence[RunConfig]) -> dict[str, str]:
    """The files that its reward read, where another run's read something else under that name."""
    others = [data_read(other.data_files) for other in runs]
    own = data_read(run.data_files).items()
    return {f"reads.{n}": pin[:8] for n, pin in own if any(o.get(n, pin) != pin for o in others)}


def model_names(places: Sequence[str], pins: Sequence[object] = ()) -> list[str]:
    """The shortest end of each path that tells it from the others.

    Copies of a model have one name, and models that were in one place each have a hash after it.
    """
    known = [content_hash(own or place) for place, own in zip_longest(places, pins)]
    first = dict(reversed(list(zip(known, places, strict=True))))
    paths = {
        key: Path(STEP.sub(r"@\1", place.removesuffix("/model"))).parts
        for key, place in first.items()
    }

    def name(key: str) -> str:
        own, others = paths[key], [parts for other, parts in paths.items() if other != key]
        unlike = [parts for parts in others if parts != own]
        depth = next(n for n in count(1) if all(parts[-n:] != own[-n:] for parts in unlike))
        return "/".join(own[-depth:]) + f"#{key[:6]}" * (own in others)

    return list(map(name, known))


def run_labels(runs: Sequence[RunConfig]) -> list[str]:
    """Its `--label`, or else its method and `differing_settings`, by their last words."""
    differing = differing_settings(runs)
    endings = Counter(_ending(key) for key in {key for own in differing for key in own})
    return [
        run.label
        or ", ".join(
            [
                run.method["name"],
                *(
                    as_setting(_ending(k) if endings[_ending(k)] == 1 else k, v)
                    for k, v in own.items()
                ),
            ]
        )
        for run, own in zip(runs, differing, strict=True)
    ]


def _follows_the_method(key: str) -> bool:
    return key.startswith(FOLLOW_THE_METHOD + FOLLOW_THE_METHOD_TOO)


def _ending(key: str) -> str:
    key = key.removesuffix(".name")
    return key if key.startswith(HASHED) else key.rpartition(".")[2]


def _own_settings(run: RunConfig) -> dict[str, Any]:
    """Without those that another one implies, and with long values made short."""
    implied = {f"train.{key}": value for key, value in LOSSES.get(run.loss, {}).items()}
    if estimator := Registry().entries.get((Estimator.kind, run.method["name"])):
        usual = cast(type[Estimator], estimator.plugin)
        implied = {"train.loss_average": usual.default_loss_average} | implied
        implied |= {"train.entropy_floor": usual.default_entropy_floor}
        implied |= {"train.step_kl": usual.default_step_kl} if usual.default_step_kl else {}
    own = {
        key: value
        for key, value in identity(run).items()
        if key not in (*SEEDS, "answers", "method.name", "task.name", "warmup.answers")
        if not key.startswith("model")
        if key not in implied or value != implied[key]
    }
    if run.train["dual_clip"] is None and run.train["ratio"] == "token":
        own["train.dual_clip"] = None
    if run.loss == "ppo":
        del own["loss"]
    if not run.train["overlong_tokens"]:
        own.pop("train.overlong_tokens", None)
    own["data"] = own.pop("data.hash")[:8]
    return {key: value[:8] if key.startswith(HASHED) else value for key, value in own.items()}
