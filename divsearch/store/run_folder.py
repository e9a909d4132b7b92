"""A run's folder, the same whichever backend trains."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import BaseModel, field_validator

from divsearch.core.errors import UsageError
from divsearch.registry.plugin_files import PluginFile, copy_plugin_files
from divsearch.store import ownership
from divsearch.store.atomic import building, discard, write_whole
from divsearch.store.folders import home, is_unfinished
from divsearch.store.formats import Record, read_record
from divsearch.store.rollout_log import RolloutLog

CONFIG = "config.yaml"


class DataReference(BaseModel):
    path: str
    hash: str
    """Of the train and validation problems."""
    held_out_by_id: bool = True
    """How data with no validation file was divided. Only the first release went by ids."""
    too_long: int = 0
    """How many of those are left out, because the model cannot hold their prompts."""

    def existing_path(self) -> Path | None:
        """None once the run has moved to a place where the data is not."""
        return Path(self.path) if Path(self.path).is_dir() else None


class Source(BaseModel):
    """One data set that a run trains on."""

    data: DataReference
    task: dict[str, Any]


class RunConfig(Record):
    """Every setting, resolved. A plugin's section is its name and options."""

    label: str | None = None
    """Its name in tables."""
    model: str
    seed: int
    backend: str
    loss: str
    data: DataReference
    task: dict[str, Any]
    mixed_with: list[Source] | None = None
    """Those of any further --data."""
    method: dict[str, Any]
    answers: int
    """m, the default for evaluation."""
    train: dict[str, Any]
    sampling: dict[str, Any]
    engine: dict[str, Any]
    embedder: dict[str, Any] | None
    warmup: dict[str, Any] | None
    cluster: dict[str, Any] | None
    verl: dict[str, Any] | None
    """The keys that were passed through, without those that derive from our settings."""
    eval: dict[str, Any]
    """The recipe's evaluation section."""
    plugins: dict[str, str]
    """The SHA-256 of each `--plugin` file."""
    versions: dict[str, str]

    @field_validator("train")
    @classmethod
    def _as_it_trained(cls, train: dict[str, Any]) -> dict[str, Any]:
        """A run of 0.1.0 had no such penalty, and keeps none."""
        return train | {"run_on_penalty": train.get("run_on_penalty", 0.0)}

    @property
    def sources(self) -> list[Source]:
        return [Source(data=self.data, task=self.task), *(self.mixed_with or ())]

    @property
    def task_names(self) -> str:
        return "+".join(dict.fromkeys(source.task["name"] for source in self.sources))

    @property
    def is_from_first_release(self) -> bool:
        return "format_steps" not in self.train


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @staticmethod
    def all(root: Path | None = None) -> list["RunFolder"]:
        """Those under `runs/`, the most recently trained first."""
        runs = (RunFolder(path) for path in ((root or home()) / "runs").glob("[!.]*"))
        found = [run for run in runs if run.exists()]
        return sorted(found, key=lambda run: run.metrics.stat().st_mtime_ns, reverse=True)

    @staticmethod
    def owning(model: str) -> "RunFolder | None":
        """The run whose `model/`, snapshot or checkpoint this is."""
        path = Path(model)
        is_earlier = path.parent.name in ("snapshots", "checkpoints")
        run = RunFolder(path.parent.parent if is_earlier else path.parent)
        return run if (is_earlier or path.name == "model") and run.exists() else None

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def rollouts(self) -> RolloutLog:
        return RolloutLog(self.path / "rollouts.jsonl")

    @property
    def first_validation(self) -> Path:
        """That of step 0, which has no line in the log."""
        return self.path / "first_validation.json"

    @property
    def snapshots(self) -> Path:
        return self.path / "snapshots"

    @property
    def starter(self) -> Path:
        """A copy of the starter, if the run began from that."""
        return self.path / "starter"

    @property
    def trained_on(self) -> Path:
        """Fingerprints of its training problems. A run of the first release has none."""
        return self.path / "trained_on.jsonl.gz"

    @property
    def evals(self) -> Path:
        return self.path / "evals"

    @property
    def model(self) -> Path:
        """Present only once training has finished."""
        return self.path / "model"

    def exists(self) -> bool:
        has_files = (self.path / CONFIG).is_file() and self.metrics.is_file()
        return has_files and not is_unfinished(self.path)

    def config(self) -> RunConfig:
        return read_record(self.path / CONFIG, RunConfig)

    @contextmanager
    def creating(self, config: RunConfig, plugin_files: Sequence[PluginFile]) -> Iterator[Self]:
        """A temporary folder, which takes the place of any earlier run when the block ends."""
        with building(self.path, ownership.RUN, durable=True) as path:
            temporary = type(self)(path)
            temporary.write_config(config)
            temporary.metrics.touch()
            temporary.checkpoints.mkdir()
            temporary.evals.mkdir()
            copy_plugin_files(plugin_files, path)
            yield temporary

    def discard_model(self) -> None:
        for path in ownership.MODEL.others(self.model):
            ownership.keep_aside(self.model / path, self.path, "model" / path)
        discard(self.model)

    def write_config(self, config: RunConfig) -> None:
        write_whole(self.path / CONFIG, yaml.safe_dump(config.model_dump(), sort_keys=False))

    def log(self, metrics: Mapping[str, float | None]) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics, allow_nan=False) + "\n")

    def amend_log(self, metrics: Mapping[str, float | None]) -> None:
        """Replaces the last line."""
        lines = [
            *(line.decode() for line in self._lines()[:-1]),
            json.dumps(metrics, allow_nan=False),
        ]
        write_whole(self.metrics, "".join(f"{line}\n" for line in lines))

    def rewind_log(self, steps: int) -> None:
        """Forgets the steps after a checkpoint, which are about to be taken again."""
        lines = self._lines()[:steps]
        if [self._read(line).get("step") for line in lines] != list(range(1, steps + 1)):
            raise self._damaged(f"it lacks some of the {steps} steps before the checkpoint")
        os.truncate(self.metrics, sum(len(line) + 1 for line in lines))
        self.rollouts.rewind(steps)

    def validations(self) -> list[dict[str, Any]]:
        """The log's lines that have one, after that of step 0."""
        first = [self.first_validation.read_bytes()] if self.first_validation.exists() else []
        return [
            line for line in map(self._read, first + self._lines()) if "validation/reward" in line
        ]

    def history(self) -> list[dict[str, Any]]:
        return list(map(self._read, self._lines()))

    def _lines(self) -> list[bytes]:
        """Without a last one that is still being written."""
        return self.metrics.read_bytes().split(b"\n")[:-1]

    def _read(self, line: bytes) -> dict[str, Any]:
        try:
            return dict(json.loads(line))
        except (TypeError, ValueError, RecursionError) as error:
            raise self._damaged(f"{line!r:.40} is not a step's line") from error

    def _damaged(self, reason: str) -> UsageError:
        return UsageError(
            f"{self.metrics} is damaged: {reason}.",
            "Restore the file, or train again with --overwrite.",
        )
