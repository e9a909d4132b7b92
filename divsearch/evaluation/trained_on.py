"""The overlap check's part in an evaluation: the training data, and the score without it."""

import gzip
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Any

from pydantic import TypeAdapter

from divsearch.config.metrics import Metric
from divsearch.core.console import warn
from divsearch.core.errors import UsageError, describe
from divsearch.core.group import Pool
from divsearch.core.problem import Problem
from divsearch.core.task import Task
from divsearch.evaluation.benchmarks import among, with_benchmark_scores
from divsearch.evaluation.measuring import Measured
from divsearch.evaluation.overlap import Mark, seen_by_picture, seen_by_text
from divsearch.store.data_folder import DataFolder
from divsearch.store.run_folder import RunFolder

MARK = TypeAdapter(Mark)


@dataclass(frozen=True)
class TrainedOn:
    name: str
    """Where the data was."""
    marks: Sequence[Mark]

    @staticmethod
    def of_data(data: DataFolder, task: Task) -> "TrainedOn":
        problems = data.problems("train", task, lambda p: replace(p, gold=None))
        return TrainedOn(str(data.path), [Mark.of(problem, task) for problem in problems])

    @staticmethod
    def of_run(run: RunFolder) -> "TrainedOn":
        try:
            with gzip.open(run.trained_on) as file:
                return TrainedOn(run.config().data.path, list(map(MARK.validate_json, file)))
        except (OSError, EOFError, ValueError, zlib.error) as error:
            raise UsageError(
                f"{run.trained_on} is damaged ({describe(error)}).",
                "Restore it, or name the training data with --trained-on.",
            ) from error


def keep_fingerprints(run: RunFolder, task: Task, problems: Sequence[Problem]) -> None:
    """With those of the run whose model this one began from."""
    earlier = RunFolder.owning(run.config().model)
    inherited = TrainedOn.of_run(earlier).marks if earlier and earlier.trained_on.exists() else ()
    with gzip.GzipFile(run.trained_on, "wb", compresslevel=1, mtime=0) as file:
        for mark in chain(inherited, (Mark.of(problem, task) for problem in problems)):
            file.write(MARK.dump_json(mark, exclude_defaults=True) + b"\n")


def find_overlap(trained: TrainedOn, task: Task, problems: Sequence[Problem]) -> dict[str, Any]:
    ours = [Mark.of(problem, task) for problem in problems]
    by_text, by_picture = seen_by_text(ours, trained.marks), seen_by_picture(ours, trained.marks)
    ids = [p.id for p, *seen in zip(problems, by_text, by_picture, strict=True) if any(seen)]
    if ids:
        warn(
            f"{len(ids):,} of these {len(problems):,} {task.name} problems are in the training "
            f"data, {trained.name}: {sum(by_text):,} by text and {sum(by_picture):,} by "
            "picture. The result has the scores without them too."
        )
    return {
        "trained_on": trained.name,
        "problems": len(ids),
        "by_text": sum(by_text),
        "by_picture": sum(by_picture),
        "ids": ids,
    }


def without(
    ids: Sequence[str],
    task: Task,
    pools_of: Mapping[str, Sequence[Pool]],
    metrics: Sequence[Metric],
    measured: Mapping[str, Measured],
) -> dict[str, Any] | None:
    """The scores of the families that have none of these problems."""
    if not ids:
        return None
    pools, seen = next(iter(pools_of.values())), set(ids)
    touched = {pool.problem.family_key for pool in pools if pool.problem.id in seen}
    kept_P = [pool.problem.family_key not in touched for pool in pools]
    if not any(kept_P):
        return {"problems": 0, "metrics": {}}
    rest = {name: list(compress(own, kept_P)) for name, own in pools_of.items()}
    theirs = {
        name: Measured(whole.figures, whole.values_P[kept_P])
        for name, whole in measured.items()
        if whole.values_P.size
    }
    scored = with_benchmark_scores(task, rest, metrics, theirs)
    return among(range(sum(kept_P)), next(iter(rest.values())), scored)
