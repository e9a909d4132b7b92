"""Problems kept on disk while they are prepared, so that memory does not grow with them."""

import json
from array import array
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, overload

import numpy as np
from numpy.typing import NDArray

from divsearch.core.errors import UsageError
from divsearch.core.problem import Problem
from divsearch.store.parquet_layout import problem_fields, problem_from
from divsearch.store.splits import holdout_rank


@dataclass(frozen=True, eq=False)
class Spooled(Sequence[Problem]):
    """Lines of a spool. A slice, or a choice by mask, shares them."""

    file: IO[bytes]
    offsets: NDArray[np.int64]
    ranks: NDArray[np.int64]
    """Each one's `holdout_rank`, so that splitting reads none again."""
    images: Path

    def __len__(self) -> int:
        return len(self.offsets)

    @overload
    def __getitem__(self, index: int) -> Problem: ...
    @overload
    def __getitem__(self, index: slice | NDArray[np.bool_]) -> "Spooled": ...
    def __getitem__(self, index: int | slice | NDArray[np.bool_]) -> "Problem | Spooled":
        if isinstance(index, slice | np.ndarray):
            return Spooled(self.file, self.offsets[index], self.ranks[index], self.images)
        self.file.seek(self.offsets[index])
        return problem_from(json.loads(self.file.readline()), self.images)


class Spool(ExitStack):
    """Nameless files in `folder`, which vanish when the block ends or the process dies."""

    def __init__(self, folder: Path, images: Path) -> None:
        super().__init__()
        self._folder, self._images = folder, images

    def keep(self, problems: Iterable[Problem]) -> Spooled:
        file = self.enter_context(TemporaryFile(dir=self._folder))  # noqa: SIM115
        offsets, ranks, end = array("q"), array("q"), 0
        for problem in problems:
            offsets.append(end)
            end += file.write(_line(problem))
            ranks.append(holdout_rank(problem))
        return Spooled(file, np.asarray(offsets), np.asarray(ranks), self._images)


def _line(problem: Problem) -> bytes:
    try:
        return (json.dumps(problem_fields(problem), ensure_ascii=False) + "\n").encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(
            f"Problem {problem.id!r} cannot be stored ({error}).",
            "Keep its data and gold to valid text, numbers, lists and dictionaries.",
        ) from error
