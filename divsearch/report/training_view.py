"""`divsearch.runs` and `divsearch.rollouts`: looking at training, finished or not."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from divsearch.core.errors import UsageError, unknown_name
from divsearch.core.rollout import Status
from divsearch.report.conditions import as_setting
from divsearch.report.labels import differing_settings
from divsearch.report.tables import figure, plain_table
from divsearch.store.atomic import is_claimed
from divsearch.store.rollout_log import StoredGroup, as_rollouts, shortened, two_ends
from divsearch.store.run_folder import RunFolder
from divsearch.store.snapshots import best_step

MOST_STEPS, PAGE_BYTES = 1000, 12_000_000
"""Of one run in the report, and of all its runs' rollouts together."""
COLUMN_WIDTH, SHOWN_CHARACTERS = 36, 600

Row = Mapping[str, Any]


def runs(*folders: str | Path) -> list[dict[str, Any]]:
    """Each run's state, step, latest figures and differing settings. By default, all runs."""
    found = [_run(folder) for folder in folders] or RunFolder.all()
    configs = [run.config() for run in found]
    listed = []
    for run, config, settings in zip(found, configs, differing_settings(configs), strict=True):
        history, key = run.history(), f"best@{config.train['validate_k']}"
        checked = [line for line in history if line.get(f"validation/{key}") is not None]
        state = (
            "finished" if run.model.is_dir() else "running" if is_claimed(run.path) else "stopped"
        )
        listed.append(
            {
                "path": str(run.path),
                "label": config.label,
                "task": config.task["name"],
                "method": config.method["name"],
                "seed": config.seed,
                "state": state,
                "step": len(history),
                "steps": config.train["steps"],
                "reward": history[-1]["reward"] if history else None,
                "validation": {key: checked[-1][f"validation/{key}"]} if checked else {},
                "best_step": best_step(history, config.train),
                "settings": settings,
            }
        )
    return listed


def rollouts(
    run: str | Path,
    *,
    step: int | None = None,
    id: str | int | None = None,
    status: str | None = None,
) -> list[dict[str, Any]]:
    """The stored rollouts that match. With no filter, those of the latest step."""
    folder = _run(run)
    if status is not None and status not in list(Status):
        raise unknown_name("status", status, Status)
    if not (steps := folder.rollouts.steps()):
        raise UsageError(
            f"{folder.path} has stored no rollouts.",
            "Wait for its first step. A run of 0.1.0, or with train.keep_rollouts=none, has none.",
        )
    if step is not None and step not in steps:
        raise UsageError(
            f"{folder.path} has no rollouts of step {step}.",
            f"Its steps run from {steps[0]} to {steps[-1]}.",
        )
    wanted = [step] if step is not None else steps[-1:] if id is None and status is None else None
    return [
        rollout
        for group in folder.rollouts.groups(wanted)
        if id is None or group["id"] == str(id)
        for rollout in as_rollouts(group)
        if status in (None, rollout["status"])
    ]


def _run(name: str | Path) -> RunFolder:
    if not (run := RunFolder(Path(name).expanduser())).exists():
        raise UsageError(f"{name} is not a run.", "`divsearch runs` lists them.")
    return run


def runs_table(listed: Sequence[Row]) -> RenderableType:
    if not listed:
        return Text("There are no runs yet. Start one with `divsearch train`.")
    table = plain_table("run", "state", "step", "reward", "validation", "differs in")
    table.columns[-1].justify = "left"
    table.columns[0].no_wrap = True
    for run in listed:
        apart = [run["label"], *(as_setting(*pair) for pair in run["settings"].items())]
        cells = [
            run["path"],
            run["state"],
            f"{run['step']}/{run['steps']}",
            figure(run["reward"]),
            " ".join(f"{name} {value:.3f}" for name, value in run["validation"].items()),
            ", ".join(filter(None, apart)),
        ]
        table.add_row(*map(_plain, cells))
    return table


def group_tables(found: Sequence[Row], width: int) -> Iterator[RenderableType]:
    """Each group's prompt, and its rollouts side by side from the highest advantage down."""
    if not found:
        yield Text("No stored rollout matches. train.keep_rollouts=all stores every one.")
    for (step, name), own in groupby(found, lambda rollout: (rollout["step"], rollout["id"])):
        ranked = sorted(own, key=lambda rollout: -rollout["advantage"])
        yield _plain(f"\nStep {step}, problem {name}", "bold")
        yield _plain(two_ends(ranked[0]["prompt"], SHOWN_CHARACTERS), "dim")
        across = min(len(ranked), max(1, width // COLUMN_WIDTH))
        table = Table(box=box.SQUARE, show_header=False, show_lines=True, expand=True)
        for _ in range(across):
            table.add_column(ratio=1, overflow="fold")
        for start in range(0, len(ranked), across):
            table.add_row(*map(_cell, ranked[start : start + across]))
        yield table


def _cell(rollout: Row) -> Group:
    advantage = rollout["advantage"]
    colour = "green" if advantage > 0 else "red" if advantage < 0 else "none"
    facts = [", ".join(f"{name} {value:.3g}" for name, value in rollout["method"].items())]
    for score, rewards in zip(rollout["scores"] or (), rollout["rewards"] or (), strict=True):
        parts = ", ".join(f"{name} {value:.2g}" for name, value in rewards.items())
        facts.append(f"{score:.3f}: {parts}")
    return Group(
        Text.assemble((f"advantage {advantage:+.2f}", f"bold {colour}"), f"  {rollout['status']}"),
        _plain("\n".join(filter(None, [*facts, rollout.get("error")])), "dim"),
        _plain(two_ends(rollout["completion"] or "", SHOWN_CHARACTERS)),
    )


def _plain(text: str, style: str = "") -> Text:
    """A model's escape codes must not reach the terminal."""
    shown = (c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    return Text("".join(shown), style=style)


def groups_for_page(shown: Sequence[RunFolder]) -> list[dict[int, StoredGroup]]:
    """For each run, a group of each step. Past `MOST_STEPS`, of steps that are evenly spread."""
    steps = [run.rollouts.steps() for run in shown]
    every = sorted({step for own in steps for step in own})
    places = np.linspace(0, len(every) - 1, min(len(every), MOST_STEPS)).round().astype(int)
    kept = {every[place] for place in places}
    share = PAGE_BYTES // max(1, sum(len(kept.intersection(own)) for own in steps))
    return [
        {group["step"]: shortened(group, share) for group in run.rollouts.first_groups(kept)}
        for run in shown
    ]
