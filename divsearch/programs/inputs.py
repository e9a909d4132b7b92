"""The data that an evaluator's scores follow from: the files that it names or is seen to open."""

import os
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path

from divsearch.core.errors import UsageError
from divsearch.registry.data_files import MOST_PATHS, DataFiles, Seen
from divsearch.registry.neighbours import imported_neighbours, named_files
from divsearch.sandbox.workspace import Evaluator


class Inputs:
    def __init__(self, evaluator: Evaluator, program: Path) -> None:
        self.pins: dict[str, str] = {}
        file, self._program, self._lock = evaluator.file, program.resolve(), threading.Lock()
        self._is_boxed = evaluator.is_boxed
        self._roots = [file.parent, *evaluator.paths, *[Path.cwd()] * (not evaluator.is_boxed)]
        modules = {file.name: (source := evaluator.source.encode())}
        named = named_files(file.parent, modules | imported_neighbours(file, source))
        self._named, self._seen = self._shown(map(str, [*named, *evaluator.paths])), Seen()
        self._files = DataFiles(
            file.parent, filter(Path.is_file, map(Path, self._named)), self._seen
        )

    def changed(self, stored: Mapping[str, str]) -> list[str]:
        return self._files.changed(stored)

    def newer_than(self, file: Path) -> list[str]:
        """Of the files that the evaluator names."""
        found, since = filter(Path.is_file, map(Path, self._named)), file.stat().st_mtime_ns
        return [path.name for path in found if path.stat().st_mtime_ns > since]

    def add(self, opened: Iterable[str], listed: Iterable[str], written: Iterable[str]) -> None:
        """What one evaluation did. An input that has changed meanwhile ends the search."""
        with self._lock:
            seen, written = self._seen, () if self._is_boxed else written  # It can write none.
            for own, paths in (
                (seen.opened, opened),
                (seen.listed, listed),
                (seen.written, written),
            ):
                own.update(self._shown(paths)[: max(0, MOST_PATHS - len(own))])
            self.pins = self._files.pins(self.pins)
            if changed := self.changed(self.pins):
                raise UsageError(
                    f"The evaluator's {changed[0]} changed during the search.",
                    "Put it back to go on, or run the command again for a new evolution.",
                )

    def _shown(self, names: Iterable[str]) -> list[str]:
        """A candidate can claim any path, so only those that it was allowed to read count."""

        def is_shown(path: Path) -> bool:
            below = [path.relative_to(root) for root in self._roots if path.is_relative_to(root)]
            is_data = path != self._program and path.suffix != ".pyc" and os.path.lexists(path)
            return is_data and any(not own.parts or own.parts[0][0] != "." for own in below)

        return [name for name in map(os.path.normpath, names) if is_shown(Path(name))]
