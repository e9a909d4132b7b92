"""Makes each arm that is not stored yet, by a sweep of the arms that share its settings.

python -m experiments.run [ARM]... [--jobs N]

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
from experiments.arms import ARMS, CANDIDATES, EARLY_STEP, UNSEEN, Arm
from experiments.stored import keep, place

FOLDER = Path("runs/experiments")


def run(arms: Mapping[str, Arm], jobs: int | None = None) -> None:
    """They differ only in their methods, and in how they are evaluated."""
    first = next(iter(arms.values()))
    if not (data := Path("data", first.task)).exists():
        unseen = UNSEEN.get(first.task)
        divsearch.preprocess(first.task, options={"task.test_size": unseen.stop} if unseen else {})
    model = Path("models", first.task) if first.pretrained else None
    if model and not model.exists():
        divsearch.warmup(data=data, model=first.pretrained, recipe=first.recipe, out=model)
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
                keep_arm(name, arm, row, data, model)


def keep_arm(name: str, arm: Arm, row: Mapping[str, Any], data: Path, start: Path | None) -> None:
    flags: dict[str, Any] = {"data": data, "seed": row["seed"], "recipe": arm.recipe}
    if unseen := UNSEEN.get(arm.task):
        flags["ids"] = Path(f"{arm.task}-ids.txt")
        flags["ids"].write_text("".join(f"{number}\n" for number in unseen))
    if arm.is_tuned:
        steps = [f"{row['path']}@{EARLY_STEP}", row["path"]] if arm.method else [start]
        vary = {key: own for key, own in CANDIDATES.items() if arm.method or key != "blend"}
        result = divsearch.evaluate(*steps, vary=vary, choose="pass@16", **flags)
    elif arm.stops_early:
        result = divsearch.evaluate(f"{row['path']}@best", **flags)
    else:
        result = json.loads(Path(row["evaluation"], RESULT).read_bytes())
    history = RunFolder(Path(row["path"])).history()[: result["run"]["steps"]] if arm.method else []
    keep(name, row["seed"], result, history)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arms", nargs="*", metavar="ARM", help=", ".join(ARMS))
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    sweeps: dict[str, dict[str, Arm]] = {}
    for name, arm in ARMS.items():
        shared = replace(arm, method=None, stops_early=False, is_tuned=False)
        sweeps.setdefault(repr(shared), {})[name] = arm
    FOLDER.mkdir(parents=True, exist_ok=True)
    os.chdir(FOLDER)
    os.environ["DIVSEARCH_HOME"] = "."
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
