"""Training on several data sets: what each holds, and which problems a step takes from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from pathlib import Path

import numpy as np

from divsearch.core.errors import UsageError
from divsearch.core.estimator import Step
from divsearch.core.problem import Problem
from divsearch.core.seeds import derive_rng
from divsearch.core.task import Task
from divsearch.data.folder import DataFolder
from divsearch.registry.registry import Registry
from divsearch.registry.settings import Tree, merge
from divsearch.store.run_folder import RunConfig


@dataclass(frozen=True)
class Part:
    """One data set of a run. In a mixture, its problems' ids begin with its name and a slash."""

    name: str
    task: Task
    train: Sequence[Problem]
    validation: Sequence[Problem]

    def named(self) -> "Part":
        train, validation = (
            [replace(problem, id=f"{self.name}/{problem.id}") for problem in problems]
            for problems in (self.train, self.validation)
        )
        return replace(self, train=train, validation=validation)


def data_folders(named: Sequence[str | Path], run: RunConfig | None) -> list[DataFolder]:
    """Those named, else the run's, else the only one prepared."""
    if not named and run and run.mixed_with:
        named = [source.data.path for source in run.sources]
    first = next(iter(named), run.data.existing_path() if run else None)
    folders = [DataFolder.pick(first).as_used_by(run), *map(DataFolder.open, named[1:])]
    names = [folder.path.resolve().name for folder in folders]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(
            f"Two of the data folders are named {twice}, and a mixture's figures go by that name.",
            "Give each folder once, under a name of its own. train.shares sets their shares.",
        )
    return folders


def read_parts(
    folders: Sequence[DataFolder],
    first: Task,
    asked: Tree,
    run: RunConfig | None,
    registry: Registry,
) -> list[Part]:
    """`first` is the first folder's task. The `task.*` keys that were `asked` go to all."""
    stored = [source.task for source in run.mixed_with or ()] if run else []
    tasks = [first]
    for folder, own in zip(folders[1:], chain(stored, repeat({})), strict=False):
        own = own if own.get("name") == folder.task_spec["name"] else {}
        tasks.append(folder.task(registry, merge(own, asked) | {"judge": first.judge}))
    return [
        Part(folder.path.resolve().name, task, *folder.training_problems(task))
        for folder, task in zip(folders, tasks, strict=True)
    ]


def part_of(parts: Sequence[Part], problem: Problem) -> Part:
    if len(parts) == 1:
        return parts[0]
    return next(part for part in parts if part.name == problem.id.partition("/")[0])


def shares_of(parts: Sequence[Part], asked: Sequence[float]) -> Mapping[str, float]:
    """Summing to 1."""
    if asked and len(asked) != len(parts):
        raise UsageError(
            f"train.shares has {len(asked)} values, and there {'are' if parts[1:] else 'is'} "
            f"{len(parts)} data set{'s' * (len(parts) > 1)}.",
            "Give one for each --data, in the same order.",
        )
    shares = np.array(asked or [1.0] * len(parts))
    return {
        part.name: float(share) for part, share in zip(parts, shares / shares.sum(), strict=True)
    }


def mixed_batch(
    parts: Sequence[Part], shares: Mapping[str, float], size: int, number: int, seed: int
) -> list[Problem]:
    """Each part gives its share to within one problem, and goes through its own epochs.

    It keeps no state, so a resumed run cannot drift.
    """
    bounds = np.cumsum([0, *shares.values()]).round(12) * size
    offsets = derive_rng(seed, "shares").random(number + 1)
    counts = np.diff(np.floor(bounds + offsets[:, None]).astype(int))
    chosen: dict[str, Problem] = {}  # A part's next epoch may begin with what its last ended on.
    for part, first, count in zip(parts, counts[:-1].sum(axis=0), counts[-1], strict=True):
        epochs, places = np.divmod(np.arange(first, first + count), len(part.train))
        for epoch in np.unique(epochs).tolist():
            order = derive_rng(seed, "epoch", part.name, epoch).permutation(len(part.train))
            chosen |= {part.train[i].id: part.train[i] for i in order[places[epochs == epoch]]}
    problems = list(chosen.values())
    return [problems[i] for i in derive_rng(seed, "mixing", number).permutation(len(problems))]


def mixed_order(parts: Sequence[Part], shares: Mapping[str, float], step: Step) -> list[Problem]:
    """Every problem, in an order whose start has the parts in about their shares."""
    problems = [problem for part in parts for problem in part.train]
    weights = np.concatenate([[shares[p.name] / len(p.train)] * len(p.train) for p in parts])
    waits = derive_rng(step.seed, "reserves", step.index).exponential(1 / weights)
    return [problems[i] for i in waits.argsort()]
