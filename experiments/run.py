"""Trains and evaluates each arm and seed that is not stored yet, a process on each core.

python -m experiments.run [ARM]... [--jobs N]

It works in `runs/experiments`, and goes on from there if it is stopped. The `lunch` arms need
`pip install plugins/divsearch-example`.
"""

import argparse
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from filelock import FileLock

import divsearch
from divsearch.config.recipe import Recipe
from divsearch.core.console import muted
from divsearch.registry.settings import section
from divsearch.store.run_folder import RunFolder
from divsearch.training.checkpoints import Checkpoints
from divsearch.training.local.trainer import WEIGHTS
from experiments.arms import ARMS, SEEDS, Arm
from experiments.stored import KS, keep, place

FOLDER = Path("runs/experiments")


def run(name: str, seed: int) -> None:
    arm, history = ARMS[name], []
    if arm.method is None:
        model = _warm_up(arm, seed)
    else:
        trained = _train(arm, seed)
        model, history = trained.path, trained.history()
        if arm.stops_early:
            validated = [line for line in history if "validation/best@30" in line]
            step = max(validated, key=lambda line: line["validation/best@30"])["step"]
            model, history = _model_at(trained, step), history[:step]
    result = divsearch.evaluate(
        model,
        data=_data(arm),
        k=KS,
        seed=seed,
        answers=arm.answers,
        recipe=arm.recipe,
        out=Path("evals", f"{name}-s{seed}"),
        overwrite=True,
    )
    keep(name, seed, result, history)


def _data(arm: Arm) -> Path:
    """Prepared on first use."""
    folder = Path("data", arm.task)
    with FileLock(f"{arm.task}.lock"):
        if not folder.exists():
            divsearch.preprocess(arm.task)
    return folder


def _warm_up(arm: Arm, seed: int) -> Path:
    recipe = section(Recipe.load(arm.recipe).fields, "warmup")
    options = {"warmup": recipe | {"seed": seed}}
    if not arm.pretrained:
        return Path(divsearch.warmup(data=_data(arm), options=options)["path"])
    out = Path("models", f"{arm.task}-s{seed}")
    with FileLock(f"{out.name}.lock"):
        if not out.exists():
            divsearch.warmup(data=_data(arm), model=arm.pretrained, out=out, options=options)
    return out


def _train(arm: Arm, seed: int) -> RunFolder:
    arguments: dict[str, Any] = {"data": _data(arm), "seed": seed, "recipe": arm.recipe}
    if arm.pretrained:
        arguments |= {"model": _warm_up(arm, seed), "options": arm.options}
    else:
        arguments["options"] = {"warmup.seed": seed, "train.validate_every": 0} | arm.options
    # Without a folder of its own, --resume would take a shorter run for one to lengthen.
    out = divsearch.train(arm.method, **arguments, dry_run=True)["path"]
    divsearch.train(arm.method, **arguments, out=out, resume=True)
    return RunFolder(Path(out))


def _model_at(trained: RunFolder, step: int) -> Path:
    """A checkpoint of all weights has them under the model's own names."""
    folder = Path("models", f"{trained.path.name}-step-{step}")
    shutil.copytree(trained.model, folder, dirs_exist_ok=True)
    shutil.copy(Checkpoints(trained.checkpoints).at(step) / WEIGHTS, folder / "model.safetensors")
    return folder


def _run_in_turn(jobs: list[tuple[str, int]]) -> None:
    for name, seed in jobs:
        with muted():
            run(name, seed)
        print(f"Stored {place(name, seed).name}.", flush=True)


def _training(job: tuple[str, int]) -> object:
    """Arms that share a run must not both write it."""
    arm = ARMS[job[0]]
    return replace(arm, stops_early=False), job[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arms", nargs="*", metavar="ARM", help=", ".join(ARMS))
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    jobs = [
        (name, seed)
        for seed in SEEDS
        for name in arguments.arms or ARMS
        if seed in ARMS[name].seeds and not place(name, seed).exists()
    ]
    FOLDER.mkdir(parents=True, exist_ok=True)
    os.chdir(FOLDER)
    os.environ |= {"OMP_NUM_THREADS": "1", "DIVSEARCH_HOME": "."}
    with ProcessPoolExecutor(arguments.jobs) as processes:
        list(processes.map(_run_in_turn, [list(own) for _, own in groupby(jobs, _training)]))


if __name__ == "__main__":
    main()
