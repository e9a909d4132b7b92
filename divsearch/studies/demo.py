"""`divsearch demo`: GRPO, VPO and MUPO from one starter, side by side.

The starter cannot keep two threads busy, so each run is a `divsearch train` process of its own.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from divsearch.core.console import Progress, muted, say, showing
from divsearch.core.errors import DivsearchError, UsageError
from divsearch.data.folder import MANIFEST
from divsearch.data.preprocess import preprocess
from divsearch.evaluation.evaluate import evaluate
from divsearch.registry.settings import TypedIn, as_tree, flatten, merge, section
from divsearch.report.page import write_report
from divsearch.store.atomic import claimed, discard
from divsearch.store.eval_folder import unused_folder
from divsearch.store.folders import home
from divsearch.store.model_folder import STARTER
from divsearch.store.run_folder import RunFolder
from divsearch.training.metrics import figures
from divsearch.training.train import train
from divsearch.training.warmup import warmup

POLL_SECONDS = 0.5

METHODS = ("grpo", "vpo", "mupo")
SLOWEST_FIRST = ("vpo", "mupo", "grpo")
KS = (1, 2, 3, 5, 10, 20, 30)


class Job:
    def __init__(self, title: str, run: RunFolder, steps: int, arguments: Sequence[str]) -> None:
        self.title, self.run, self._arguments = title, run, arguments
        self.progress = Progress(title, steps)
        self.process: subprocess.Popen[bytes] | None = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (`stop` closes it)
        self._steps_seen = 0

    def start(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "divsearch", "train", *self._arguments],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
        )

    def is_running(self) -> bool:
        """Also brings its progress up to date, and raises if it has failed."""
        if self.process is None:
            return False
        status = self.process.poll()
        if status:
            self._log.seek(0)
            last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise DivsearchError(
                f"{self.title} ended with status {status}: {last_line}",
                "Run the demo again to go on from its checkpoints.",
            )
        history = self.run.history() if self.run.exists() else []
        if history and len(history) != self._steps_seen:
            if not 0 < self._steps_seen < len(history):
                self.progress.restart_clock(len(history))
            self._steps_seen = len(history)
            self.progress.update(len(history), figures(history[-1]))
        return status is None

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            self.process.wait()
        self._log.close()


@contextmanager
def side_by_side(jobs: Sequence[Job]) -> Iterator[None]:
    """Starts a job on each core, runs the block meanwhile, then sees every job to its end."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    try:
        for job in jobs[:cores]:
            job.start()
        yield
        with showing(*(job.progress for job in jobs)):
            while True:
                running = sum(job.is_running() for job in jobs)
                waiting = [job for job in jobs if job.process is None]
                if not running and not waiting:
                    return
                for job in waiting[: cores - running]:
                    job.start()
                time.sleep(POLL_SECONDS)
    finally:
        for job in jobs:
            job.stop()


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
