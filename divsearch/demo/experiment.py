"""The demo's experiment, made of the ordinary commands."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from divsearch.core.console import muted, say
from divsearch.core.errors import UsageError
from divsearch.demo.jobs import Job, side_by_side
from divsearch.evaluation.evaluate import evaluate
from divsearch.registry.settings import TypedIn, as_tree, flatten, merge, section
from divsearch.report.page import write_report
from divsearch.store.data_folder import MANIFEST
from divsearch.store.drafts import claimed, discard
from divsearch.store.eval_folder import unused_folder
from divsearch.store.folders import home
from divsearch.store.preprocess import preprocess
from divsearch.store.run_folder import RunFolder
from divsearch.store.starter_card import STARTER
from divsearch.training.train import train
from divsearch.training.warmup import warmup

METHODS = ("grpo", "vpo", "mupo")
SLOWEST_FIRST = ("vpo", "mupo", "grpo")
KS = (1, 2, 3, 5, 10, 20, 30)


def run_demo(
    out: Path | None, seed: int, options: Mapping[str, Any], *, overwrite: bool
) -> dict[str, Any]:
    """Each model's result on the test split. Runs already in `out` go on from where they are."""
    folder = out or home() / "demo"
    data = folder / "data" / "maze"
    # The seed reaches the starter too, so that seeds show all of the variation.
    settings = merge({"warmup": {"seed": seed}, "train": {"validate_every": 0}}, as_tree(options))
    if "method" in settings:
        raise UsageError(
            "The demo runs each method as it comes.", "Set method.* on `divsearch train`."
        )
    if overwrite or not (data / MANIFEST).exists():
        preprocess(
            "maze", out=data, options={"task": section(settings, "task")}, overwrite=overwrite
        )

    jobs = {
        method: _job(method, folder, data, seed, settings, overwrite) for method in SLOWEST_FIRST
    }
    say(f"Training GRPO, VPO and MUPO from one starter, on equal rollouts, in {folder / 'runs'}.")
    with side_by_side(list(jobs.values())):
        starter = warmup(data=data, options={"warmup": settings["warmup"]})["path"]

    say("Evaluating on the test split.")
    shared = {name: section(settings, name) for name in ("task", "sampling", "engine")}
    models = {STARTER: starter} | {method: str(jobs[method].run.path) for method in METHODS}
    with muted():
        results = {
            name: evaluate(
                model,
                data=data,
                k=KS,
                seed=seed,
                options=shared,
                out=unused_folder(folder / "evals" / f"{name}-s{seed}"),
            )
            for name, model in models.items()
        }
    paths = (result["path"] for result in results.values())
    write_report(*paths, out=folder / f"report-s{seed}.html", overwrite=True)
    return results


def _job(
    method: str, folder: Path, data: Path, seed: int, settings: Mapping[str, Any], overwrite: bool
) -> Job:
    with muted():
        planned = train(method, data=data, seed=seed, options=settings, dry_run=True)
    run = RunFolder(folder / "runs" / Path(planned["path"]).name)
    if overwrite and run.exists():
        with claimed(run.path):
            discard(run.path)
    arguments = [
        f"--method={method}",
        f"--data={data}",
        f"--seed={seed}",
        f"--out={run.path}",
        "--resume",
    ]
    for key, value in flatten(settings).items():
        arguments.append(
            f"--set={key}={value if isinstance(value, TypedIn) else json.dumps(value)}"
        )
    return Job(f"Training {method.upper():4}", run, planned["config"]["train"]["steps"], arguments)
