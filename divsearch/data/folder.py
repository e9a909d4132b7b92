"""A folder of prepared data: ours, with a manifest, or a bare veRL one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

from pydantic import Field

from divsearch.core.console import say
from divsearch.core.errors import UsageError
from divsearch.core.problem import SPLITS, Problem, Split
from divsearch.core.task import Task
from divsearch.data.parquet_layout import Adapt, read_problems, unchanged
from divsearch.data.sources.files import RowFile
from divsearch.data.splits import check_unique_ids, held_for_validation, ranks_by_id
from divsearch.registry.registry import Registry
from divsearch.registry.settings import Tree, merge
from divsearch.store.folders import check_finished, home
from divsearch.store.formats import Record, read_record
from divsearch.store.run_folder import RunConfig

MANIFEST = "manifest.json"
PUBLISHED_SOURCES = {"tool": "toolrl", "rlla": "toolrl"}
"""The task behind a `data_source`, where a published folder calls it something else."""


class Manifest(Record):
    task: dict[str, Any]
    splits: dict[Split, int]
    """How many problems each has."""
    source: str | None
    """As `--source` would take it. On the hub, with its commit."""
    subset: str | None = None
    """The one that was read, of a source that has several."""
    left_out: dict[str, int] = Field(default_factory=dict)
    """How many of the source's rows were dropped on purpose, for each reason."""
    lacking_pictures: int = 0
    """How many problems name an image that was not found."""
    versions: dict[str, str]


@dataclass(frozen=True)
class DataFolder:
    path: Path
    task_spec: Mapping[str, Any]
    """The task's name and the options that it was prepared with."""
    held_out_by_id: bool = False

    @staticmethod
    def open(path: str | Path) -> "DataFolder":
        path = Path(path)
        check_finished(path)
        files = _split_files(path)
        if not files:
            problem = (
                "holds no train.parquet or test.parquet" if path.is_dir() else "is not a folder"
            )
            raise UsageError(
                f"There is no prepared data at {path}: it {problem}.",
                "Give --data a folder made by `divsearch preprocess TASK`.",
            )
        if (path / MANIFEST).exists():
            return DataFolder(path, _whole_manifest(path).task)
        return DataFolder(path, {"name": _data_source(files[0])})

    @staticmethod
    def pick(path: str | Path | None) -> "DataFolder":
        """The folder named, or else the only one prepared."""
        if path is not None:
            return DataFolder.open(path)
        root = home() / "data"
        found = [folder for folder in sorted(root.glob("[!.]*")) if _split_files(folder)]
        if not found:
            raise UsageError(
                f"There is no prepared data in {root}.",
                "Run `divsearch preprocess maze` first, or name a folder with --data.",
            )
        if len(found) > 1:
            raise UsageError(
                f"Several data sets are prepared: {', '.join(map(str, found))}.",
                "Choose one with --data.",
            )
        say(f"Data: {found[0]}, the only one prepared.")
        return DataFolder.open(found[0])

    @staticmethod
    def of_run(run: RunConfig) -> list["DataFolder"]:
        """What it trained on. One folder that is no longer there may be the only one prepared."""
        paths = [source.data.path for source in run.sources]
        is_found = paths[1:] or Path(paths[0]).is_dir()
        return [DataFolder.pick(path if is_found else None) for path in paths]

    @property
    def has_images(self) -> bool:
        import pyarrow.parquet

        return "images" in pyarrow.parquet.read_schema(_split_files(self.path)[0]).names

    def task(self, registry: Registry, overrides: Mapping[str, Any]) -> Task:
        return registry.build(Task, self.task_section(registry, overrides), "task")

    def task_section(self, registry: Registry, overrides: Mapping[str, Any]) -> Tree:
        """The options that it was prepared with, under those that leave its problems alone."""
        name = self.task_spec["name"]
        if overrides.get("name", name) != name:
            raise UsageError(
                f"{self.path} holds the task '{name}', not '{overrides['name']}'.",
                "Name that task's data with --data.",
            )
        prepared = registry.build(Task, self.task_spec, "task")
        task = registry.build(Task, merge(self.task_spec, overrides), "task")
        for key in sorted(task.data_options):
            if getattr(task, key) != getattr(prepared, key):
                raise UsageError(
                    f"task.{key} shapes the problems, and those in {self.path} are already made.",
                    f"Set it on `divsearch preprocess {name}`.",
                )
        return merge(self.task_spec, overrides)

    def as_used_by(self, run: RunConfig | None) -> "DataFolder":
        """With no validation file, divided as that run divided it."""
        return replace(self, held_out_by_id=run.data.held_out_by_id) if run else self

    def training_problems(self, task: Task) -> tuple[list[Problem], list[Problem]]:
        """(train, validation). Without a validation file, some of train is held out."""
        if self.has("validation"):
            return self._read("train", task, task.for_training), self._read("validation", task)
        train, validation = self._divided(task)
        return list(map(task.for_training, train)), validation

    def problems(self, split: Split, task: Task, adapt: Adapt = unchanged) -> list[Problem]:
        """`adapt` is applied as each is read, so that what it drops is never all in memory."""
        if split == "test" or self.has("validation") or not self.has("train"):
            return self._read(split, task, adapt)
        train, validation = self._divided(task)
        if split == "validation" and not validation:
            return self._read(split, task)
        return list(map(adapt, train if split == "train" else validation))

    def has(self, split: Split) -> bool:
        return (self.path / f"{split}.parquet").exists()

    def _divided(self, task: Task) -> tuple[list[Problem], list[Problem]]:
        train = self._read("train", task)
        held = held_for_validation(train, ranks_by_id(train) if self.held_out_by_id else None)
        return list(compress(train, ~held)), list(compress(train, held))

    def _read(self, split: Split, task: Task, adapt: Adapt = unchanged) -> list[Problem]:
        file = self.path / f"{split}.parquet"
        if not file.exists():
            present = " and ".join(other.stem for other in _split_files(self.path))
            raise UsageError(
                f"{self.path} has no {split} split, only {present}.",
                "Prepare one (see --split and --holdout of `divsearch preprocess`).",
            )
        problems = read_problems(file, task, lambda p: adapt(with_task_weights(p, task)))
        check_unique_ids(problems, str(file))
        return problems


def with_task_weights(problem: Problem, task: Task) -> Problem:
    if task.weights is None:
        return problem
    try:
        return replace(problem, weights=task.weights)
    except ValueError as error:
        raise UsageError(
            f"task.weights does not fit: {error}.", "Give one weight for each component."
        ) from error


def _whole_manifest(folder: Path) -> Manifest:
    """Without its validation file, a run would hold out other problems and say nothing."""
    manifest = read_record(folder / MANIFEST, Manifest)
    if {"train", "validation"} <= manifest.splits.keys():
        has_train, has_validation = ((folder / f"{s}.parquet").exists() for s in SPLITS[:2])
        if has_train and not has_validation:
            raise UsageError(
                f"{folder} has lost validation.parquet.", "Restore it, or prepare the data again."
            )
    return manifest


def _split_files(folder: Path) -> list[Path]:
    return [file for split in SPLITS if (file := folder / f"{split}.parquet").is_file()]


def _data_source(file: Path) -> str:
    sources = {str(row.get("data_source")) for _, row in RowFile(file).rows()}
    if len(sources) != 1 or "None" in sources:
        raise UsageError(
            f"{file} has no manifest beside it, and its data_source column does not name one task.",
            f"Run `divsearch preprocess TASK --source {file.parent}`.",
        )
    source = sources.pop()
    return PUBLISHED_SOURCES.get(source, source)
