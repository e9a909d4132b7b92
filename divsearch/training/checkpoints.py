"""A run's checkpoints: what the loop keeps, beside the backend's own files."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from divsearch.core.console import warn
from divsearch.core.errors import UsageError, describe
from divsearch.store.atomic import building, discard
from divsearch.store.eval_folder import unused_folder
from divsearch.store.formats import NewerFormat, Record, read_record
from divsearch.store.snapshots import CHECKSUMS, crc32
from divsearch.training.pacing import PaceState
from divsearch.training.replay import StoredGroup

STATE = "state.json"


class CheckpointState(Record):
    """Batches and seeds derive from the step, so there is no loader or generator to save."""

    step: int
    estimator: dict[str, Any]
    replay: dict[str, StoredGroup]
    pace: PaceState | None = None


class Checksums(Record):
    crc32: dict[str, int]


@dataclass(frozen=True)
class Checkpoints:
    folder: Path

    def at(self, step: int) -> Path:
        return self.folder / f"step-{step:06}"

    def newest(self) -> CheckpointState | None:
        steps = self._steps()
        return read_record(self.at(steps[-1]) / STATE, CheckpointState) if steps else None

    def newest_whole(self) -> tuple[int, dict[int, str]]:
        """Its step, or 0, and what is wrong with each later one."""
        damaged: dict[int, str] = {}
        for step in reversed(self._steps()):
            if (damage := _damage(self.at(step))) is None:
                return step, damaged
            damaged[step] = damage
        return 0, damaged

    def set_aside(self, step: int, damage: str) -> None:
        aside = self.at(step).rename(unused_folder(self.folder / f"damaged-{self.at(step).name}"))
        warn(f"the checkpoint of step {step} is damaged ({damage}). It is set aside as {aside}.")

    @contextmanager
    def saving(self, state: CheckpointState, keep: int) -> Iterator[Path]:
        """A folder for the backend to fill. Older checkpoints go only once it is whole."""
        with building(self.at(state.step), durable=True) as temporary:
            yield temporary
            (temporary / STATE).write_text(state.model_dump_json(), encoding="utf-8")
            seal(temporary)
        self.prune(keep)

    def prune(self, keep: int) -> None:
        for step in self._steps()[:-keep]:
            discard(self.at(step))

    def _steps(self) -> list[int]:
        numbers = (path.name.removeprefix("step-") for path in self.folder.glob("step-*"))
        return sorted(int(number) for number in numbers if number.isdecimal())


def seal(folder: Path) -> None:
    """Neither safetensors nor torch notices a changed number."""
    record = Checksums(crc32=_checksums(folder))
    (folder / CHECKSUMS).write_text(record.model_dump_json(indent=2), encoding="utf-8")


def _damage(folder: Path) -> str | None:
    try:
        read_record(folder / STATE, CheckpointState)
        expected = read_record(folder / CHECKSUMS, Checksums).crc32
    except NewerFormat:
        raise
    except UsageError as error:
        return error.cause.rstrip(".")
    try:
        found = _checksums(folder)
    except OSError as error:
        return describe(error)
    for name, checksum in expected.items():
        if found.get(name) != checksum:
            return f"{name} {'has changed' if name in found else 'is missing'}"
    return None


def _checksums(folder: Path) -> dict[str, int]:
    files = sorted(p for p in folder.rglob("*") if p.is_file() and p.name != CHECKSUMS)
    names = [file.relative_to(folder).as_posix() for file in files]
    with ThreadPoolExecutor() as threads:
        return dict(zip(names, threads.map(crc32, files), strict=True))


def unloadable(folder: Path, error: BaseException) -> UsageError:
    return UsageError(
        f"The checkpoint {folder} cannot be loaded ({describe(error)}).",
        "Remove that folder to resume from the one before it.",
    )
