"""Evaluating a suite: which data it is, and the paper's table of the results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from divsearch.core.console import warn
from divsearch.core.errors import UsageError
from divsearch.data.folder import MANIFEST, DataFolder
from divsearch.data.preprocess import Suite
from divsearch.store.folders import home

OVERALL = "overall"

Result = Mapping[str, Any]


def suite_data(name: str, named: Sequence[str | Path]) -> list[DataFolder]:
    """Those named, each of which may be a folder of them; or else those in `data/`."""
    suite, found = Suite.named(name), list[DataFolder]()
    for path in map(Path, named or [home() / "data"]):
        inside = [path / task for task in suite.benchmarks if (path / task / MANIFEST).exists()]
        found += map(DataFolder.open, inside or [path] * bool(named))
    tasks = [data.task_spec["name"] for data in found]
    for data, task in zip(found, tasks, strict=True):
        if task not in suite.benchmarks or tasks.count(task) > 1:
            raise UsageError(
                f"{data.path} holds {task}, which the suite {name} does not have, or has already.",
                f"Name each of these at most once: {', '.join(suite.benchmarks)}.",
            )
    if not found:
        raise UsageError(
            f"No benchmark of the suite {name} is prepared in {home() / 'data'}.",
            f"Run `divsearch preprocess --suite {name}` first.",
        )
    if lacking := [task for task in suite.benchmarks if task not in tasks]:
        warn(f"there is no data for {', '.join(lacking)}, so the means that need it are left out.")
    return found


def with_suite_means(name: str, results: Sequence[Result]) -> list[dict[str, Any]]:
    """Each result with `suite`: its official figures, and the means of its model's."""
    suite = Suite.named(name)
    groups = {**suite.groups, OVERALL: suite.benchmarks}
    completed = []
    for result in results:
        model = (result["model"], result["completions"])
        peers = [each for each in results if (each["model"], each["completions"]) == model]
        by_task, own = {each["task"]["name"]: _official(each) for each in peers}, _official(result)
        means = {
            group: {m: _mean([by_task.get(task, {}).get(m) for task in tasks]) for m in own}
            for group, tasks in groups.items()
        }
        completed.append({**result, "suite": {"name": name, "scores": own, "means": means}})
    return completed


def _official(result: Result) -> dict[str, float | None]:
    metrics = result["metrics"]
    return {search: metrics[name]["value"] for search, name in result["official"].items()}


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if len(known) == len(values) else None
