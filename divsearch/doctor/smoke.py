"""Two real steps, on the backend and the hardware that a real run would use."""

import shutil
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from divsearch.core.console import muted, say
from divsearch.core.errors import DivsearchError, UsageError
from divsearch.core.task import Finding
from divsearch.data.preprocess import preprocess
from divsearch.registry.settings import as_tree, merge
from divsearch.store.folders import home
from divsearch.store.run_folder import RunFolder
from divsearch.training.metrics import LARGEST_GAP
from divsearch.training.train import train
from divsearch.training.warmup import warmup

STEPS = 2
MAZES = {"size": 5, "train_size": 64, "validation_size": 4, "test_size": 1}
# Heads of 64, a size that every attention kernel of vLLM has.
WARMUP = {"steps": 120, "batch_size": 8, "width": 128, "heads": 2, "answers": [3]}
TRAIN = {"batch_size": 8, "group_size": 8, "kl": 1e-3, "validate_every": 0}


def smoke_test(
    backend: str | None, model: str | None, hardware: Mapping[str, Any], options: Mapping[str, Any]
) -> Finding:
    """Works beside `runs/`, on the file system that a run would use. A failure's files stay."""
    folder, began = home() / f"smoke-{uuid.uuid4().hex[:8]}", time.monotonic()
    data, run = folder / "data", folder / "run"
    # The starter's recipe would keep it on the CPU.
    device = {"device": "auto"} if "gpus" not in hardware else {}
    options = merge({"train": TRAIN, "engine": device}, as_tree(options))
    arguments = {"data": data, "backend": backend, "steps": STEPS, "out": run, **hardware}
    say(f"Taking {STEPS} steps with {model or 'a tiny model'}. On veRL this takes a few minutes.")
    try:
        with muted():
            preprocess("maze", out=data, options={"task": MAZES})
            if not model:
                model = warmup(data=data, out=folder / "model", options={"warmup": WARMUP})["path"]
            result = train("vpo", model=model, options=options, **arguments)
        gap = _judge(RunFolder(Path(result["path"])))
    except (UsageError, KeyboardInterrupt):
        shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder)
    return Finding(
        "smoke",
        f"passed: {STEPS} steps on the {result['config']['backend']} backend, with a checkpoint "
        f"and a model, in {time.monotonic() - began:.0f} s; the sampler's and the trainer's "
        f"log-probabilities differ by {gap:.1e}",
    )


def _judge(run: RunFolder) -> float:
    """The largest gap between sampler and trainer."""
    gap = max(line["sampler_gap"] or 0 for line in run.history())
    if gap > LARGEST_GAP:
        raise DivsearchError(
            f"The sampler's and the trainer's log-probabilities differ by {gap:.2f} a token, so "
            "they are not running one model.",
            f"The run is kept in {run.path}.",
        )
    return gap
