"""Makes each arm that is not stored yet, by a sweep of the arms that share its settings.

python -m experiments.run [ARM]... [--jobs N] [--seed N]

It works in `runs/experiments`, and goes on from there if it is stopped.
"""

import argparse
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import divsearch
from divsearch.store.eval_folder import RESULT
from divsearch.store.run_folder import RunFolder
from experiments.arms import APART, ARMS, Arm
from experiments.stored import keep, place
from experiments.tuned import data_folder, make

FOLDER = Path("runs/experiments")


def enter_folder() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    os.chdir(FOLDER)
    os.environ["DIVSEARCH_HOME"] = "."


def prepared(arm: Arm) -> tuple[Path, str | Path | None]:
    """Its data, and the model that it starts from unless that is the starter."""
    data = data_folder(arm.task)
    if not arm.warms_up:
        return data, arm.pretrained
    model = Path("models", arm.task) if arm.pretrained else None
    if model and not model.exists():
        divsearch.warmup(data=data, model=arm.pretrained, recipe=arm.recipe, out=model)
    return data, model


def run(arms: Mapping[str, Arm], jobs: int | None = None) -> None:
    """They differ only in their methods, and in how they are evaluated."""
    first = next(iter(arms.values()))
    data, model = prepared(first)
    found = divsearch.sweep(
        methods=list(dict.fromkeys(arm.method for arm in arms.values() if arm.method)),
        seeds=first.seeds,
        seeded=[] if first.shares_start else ["warmup.seed"],
        jobs=jobs,
        data=data,
        model=model,
        recipe=first.recipe,
        options=({} if model else {"train.validate_every": 0}) | first.options,
    )
    for name, arm in arms.items():
        for row in (*found["untrained"], *found["runs"]):
            if row["method"] == arm.method:
                keep_arm(name, arm, row)


def keep_arm(name: str, arm: Arm, row: Mapping[str, Any]) -> None:
    result = json.loads(Path(row["evaluation"], RESULT).read_bytes())
    history = RunFolder(Path(row["path"])).history()[: result["run"]["steps"]] if arm.method else []
    keep(name, row["seed"], result, history)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arms", nargs="*", metavar="ARM", help=", ".join(ARMS))
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--seed", type=int, help="only this one, of the arms that no sweep makes")
    arguments = parser.parse_args()
    sweeps: dict[str, dict[str, Arm]] = {}
    for name, arm in ARMS.items():
        shared = replace(arm, method=None)
        if name not in APART:
            sweeps.setdefault(repr(shared), {})[name] = arm
    enter_folder()
    for name in filter(APART.__contains__, arguments.arms or ARMS):
        for seed in APART[name].stored_seeds:
            if arguments.seed in (None, seed) and not place(name, seed).exists():
                make(name, APART[name], seed, *prepared(APART[name]))
    for arms in sweeps.values():
        missing = {
            name: arm
            for name, arm in arms.items()
            if name in (arguments.arms or ARMS)
            and not all(place(name, seed).exists() for seed in arm.stored_seeds)
        }
        if missing:  # A sweep needs a method, even to evaluate the untrained model.
            run(missing if any(arm.method for arm in missing.values()) else arms, arguments.jobs)


if __name__ == "__main__":
    main()
