"""The folder of `divsearch evolve`: its settings, two logs that only grow, and the best program."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from pydantic import Field, TypeAdapter

from divsearch.core.errors import UsageError, describe
from divsearch.store.atomic import building, write_whole
from divsearch.store.formats import Record, holds_record, read_record
from divsearch.store.ownership import TEMPORARIES, Layout
from divsearch.store.upgrade import upgraded_evolution

COMBINED = "combined_score"
Status = Literal["scored", "error", "duplicate", "rejected", "truncated", "unparsed"]
STATUSES: tuple[Status, ...] = get_args(Status)
RECORD, CANDIDATES, REPLIES = "evolution.json", "candidates.jsonl", "replies.jsonl"
REPORT = "report.html"

Metrics = dict[str, bool | float | str]
Line = TypeVar("Line")


@dataclass(frozen=True, kw_only=True)
class Program:
    """A line of candidates.jsonl. The starting program is candidate 0."""

    candidate: int
    kind: str
    parents: Sequence[int] = ()
    status: Status = "scored"
    reason: str | None = None
    score: float | None = None
    metrics: Metrics = field(default_factory=dict)
    artifacts: Mapping[str, str] = field(default_factory=dict)
    output: str = ""
    """The end of what its evaluation printed."""
    seconds: float | None = None
    program: str | None = None

    @property
    def rewards(self) -> dict[str, float]:
        return {name: float(v) for name, v in self.metrics.items() if not isinstance(v, str)}


@dataclass(frozen=True, kw_only=True)
class StoredReply:
    """A line of replies.jsonl."""

    call: int
    kind: str
    island: int
    parents: Sequence[int]
    completion: str
    reasoning: str | None = None
    truncated: bool = False
    too_long: bool = False
    tokens: int | None = None
    prompt_tokens: int | None = None


class EvolutionRecord(Record):
    program: str
    evaluator: str
    model: str
    suffix: str = Field(pattern=r"^[^/\\]*$")
    identity: dict[str, Any]
    """What must stay the same for the search to go on."""
    reads: dict[str, str] | None = None
    """Fingerprints of the evaluator's data, by its path from the evaluator's folder."""
    settings: dict[str, Any]
    versions: dict[str, str]


def best_of(programs: Iterable[Program]) -> Program | None:
    """The earliest, on a tie."""
    scored = (program for program in programs if program.score is not None)
    return max(scored, key=lambda each: (each.score, -each.candidate), default=None)


@dataclass(frozen=True)
class EvolutionFolder:
    path: Path

    def exists(self) -> bool:
        return holds_record(self.path / RECORD, EvolutionRecord)

    def record(self, model: str | None = None) -> EvolutionRecord:
        """`model` is the one that it may go on with."""
        return read_record(
            self.path / RECORD, EvolutionRecord, partial(upgraded_evolution, model=model)
        )

    def best(self, suffix: str) -> Path:
        return self.path / f"best{suffix}"

    def create(self, record: EvolutionRecord) -> None:
        """In place of any earlier evolution. Files that are not its own stay."""
        best = [self.best(self.record().suffix).name] if self.exists() else []
        ours = [*map(re.escape, [RECORD, CANDIDATES, REPLIES, REPORT, *best]), TEMPORARIES]
        with building(self.path, Layout("|".join(ours))) as temporary:
            EvolutionFolder(temporary).write_record(record)
            EvolutionFolder(temporary).best(record.suffix).touch()  # So that a stray one is kept.
        self.best(record.suffix).unlink()

    def write_record(self, record: EvolutionRecord) -> None:
        write_whole(self.path / RECORD, record.model_dump_json(indent=2) + "\n")

    def programs(self) -> dict[int, Program]:
        lines = sorted(self._read(CANDIDATES, Program), key=lambda line: line.candidate)
        return {line.candidate: line for line in lines}

    def replies(self) -> dict[int, StoredReply]:
        return {line.call: line for line in self._read(REPLIES, StoredReply)}

    def append(self, line: Program | StoredReply) -> None:
        path = self.path / (CANDIDATES if isinstance(line, Program) else REPLIES)
        size = path.stat().st_size if path.exists() else 0
        try:
            with path.open("a") as file:
                file.write(json.dumps(vars(line), allow_nan=False) + "\n")
        except OSError:  # On a full disk, or a later line might be joined to half of this one.
            with suppress(OSError):
                os.truncate(path, size)
            raise

    def drop_cut_lines(self) -> None:
        """Those that a kill left unfinished."""
        for path in (self.path / CANDIDATES, self.path / REPLIES):
            if path.exists():
                with path.open("rb") as file:
                    whole = sum(len(line) for line in file if line.endswith(b"\n"))
                os.truncate(path, whole)

    def _read(self, name: str, kind: type[Line]) -> Iterator[Line]:
        if not (path := self.path / name).exists():
            return
        adapter = TypeAdapter(kind)
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    if line.endswith(b"\n"):
                        yield adapter.validate_python(json.loads(line))
                except (ValueError, RecursionError) as error:
                    raise UsageError(
                        f"{path}, line {number}, cannot be read ({describe(error)}).",
                        "Restore it, or start again with --overwrite.",
                    ) from error
