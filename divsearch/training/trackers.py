"""Copies of the metrics and a table of samples for TensorBoard and Weights & Biases."""

import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from divsearch.core.errors import UsageError, describe
from divsearch.store.rollout_log import StoredGroup, as_rollouts
from divsearch.store.run_folder import RunConfig, RunFolder
from divsearch.training.metrics import Metrics

SAMPLES_EVERY = 10
COLUMNS = ("problem", "status", "score", "advantage", "reply")

Table = list[list[Any]]
Record = Callable[[int, Mapping[str, float], Table], None]


@contextmanager
def tracking(
    names: Sequence[str], run: RunFolder, config: RunConfig, start: int
) -> Iterator[Callable[[Metrics], None]]:
    """A function that sends a log line to each tracker. `start` is the step resumed from."""
    with ExitStack() as stack:
        records = [
            stack.enter_context(
                _wandb(run, config) if name == "wandb" else _tensorboard(run, start)
            )
            for name in dict.fromkeys(names)
        ]

        place = 0

        def track(line: Metrics) -> None:
            nonlocal place
            values = {key: value for key, value in line.items() if value is not None}
            step = int(values.pop("step"))
            group = None
            if records and (step in (1, config.train["steps"]) or step % SAMPLES_EVERY == 0):
                group, place = run.rollouts.first_group_after(place, step)
            for record in records:
                record(step, values, _samples(group) if group else [])

        yield track


def _samples(group: StoredGroup) -> Table:
    return [
        [r["id"], r["status"], max(r["scores"] or [None]), r["advantage"], r["completion"] or ""]
        for r in as_rollouts(group)
    ]


def _markdown(table: Table) -> str:
    """TensorBoard renders it, so all but letters and digits go as character references."""

    def cell(value: object) -> str:
        text = f"{value:.3f}" if isinstance(value, float) else str(value)
        return re.sub(r"[^A-Za-z0-9 .]", lambda found: f"&#{ord(found[0])};", text)

    header, *rows = (f"| {' | '.join(map(cell, row))} |" for row in (COLUMNS, *table))
    return "\n".join([header, "|---" * len(COLUMNS) + "|", *rows])


@contextmanager
def _tensorboard(run: RunFolder, start: int) -> Iterator[Record]:
    from torch.utils.tensorboard import SummaryWriter

    # purge_step hides the steps that a stopped run logged after its last checkpoint.
    with SummaryWriter(str(run.path / "tensorboard"), purge_step=start + 1) as writer:

        def record(step: int, values: Mapping[str, float], samples: Table) -> None:
            if samples:
                writer.add_text("samples", _markdown(samples), step)
            for key, value in values.items():
                writer.add_scalar(key, value, step)

        yield record


@contextmanager
def _wandb(run: RunFolder, config: RunConfig) -> Iterator[Record]:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    identity = run.path / "wandb" / "id"
    if not identity.exists():
        identity.parent.mkdir(exist_ok=True)
        identity.write_text(uuid.uuid4().hex[:12], encoding="utf-8")
    try:
        tracker = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "divsearch"),
            name=run.path.resolve().name,
            id=identity.read_text(encoding="utf-8"),
            resume="allow",
            dir=run.path,
            config=config.model_dump(),
            settings=wandb.Settings(console="off"),
        )
    except wandb.Error as error:
        raise UsageError(
            f"Weights & Biases did not start ({describe(error)}).",
            "Run `wandb login`, or set WANDB_MODE=offline, then go on with --resume.",
        ) from error
    with tracker:
        # Its own step may never fall, and a resumed run takes some steps again.
        tracker.define_metric("*", step_metric="step")

        def record(step: int, values: Mapping[str, float], samples: Table) -> None:
            table = {"samples": wandb.Table(list(COLUMNS), samples)} if samples else {}
            tracker.log({"step": step, **values, **table})

        yield record
