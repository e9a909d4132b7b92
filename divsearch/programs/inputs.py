"""The data that an evaluator's scores follow from: the files that it names or is seen to open."""

import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from divsearch.core.errors import UsageError
from divsearch.core.pins import changes, file_fingerprint
from divsearch.core.seeds import content_hash
from divsearch.registry.neighbours import imported_neighbours, named_files
from divsearch.sandbox.workspace import Evaluator

LISTING = "*"
"""With a suffix, it stands for the names of a folder's files that have that suffix."""


class Inputs:
    """Pins by path from the evaluator's folder, so that they hold when that folder has moved."""

    def __init__(self, evaluator: Evaluator, program: Path) -> None:
        self.pins: dict[str, str] = {}
        self._folder, self._program = evaluator.file.parent, program.resolve()
        self._roots = [self._folder, *evaluator.paths, *[Path.cwd()] * (not evaluator.is_boxed)]
        self._began, self._lock = time.time_ns(), threading.Lock()
        source = evaluator.source.encode()
        code = [source, *imported_neighbours(evaluator.file, source).values()]
        self._named = [*named_files(self._folder, code).values(), *evaluator.paths]

    def changed(self, stored: Mapping[str, str]) -> list[str]:
        return list(changes(stored, {name: self._fingerprint(name) for name in stored}))

    def newer_than(self, file: Path) -> list[str]:
        """Of the files that the evaluator names."""
        since = file.stat().st_mtime_ns
        return [
            n for n in self._names(self._named) if (self._folder / n).stat().st_mtime_ns > since
        ]

    def add(self, opened: Iterable[str], listed: Iterable[str]) -> None:
        """What one candidate's evaluation read. A file that has changed since ends the search."""
        files = [*self._names([*self._named, *map(Path, opened)])]
        folders = {os.path.relpath(name, self._folder) for name in listed}
        for file in [Path(name) for name in files]:
            if os.path.normpath(file.parent) in folders:
                files.append(str(file.with_name(LISTING + file.suffix)))
        with self._lock:
            if changed := self.changed({n: self.pins[n] for n in files if n in self.pins}):
                raise UsageError(
                    f"The evaluator's {changed[0]} changed during the search.",
                    "Put it back to go on, or run the command again for a new evolution.",
                )
            for name in set(files) - self.pins.keys():
                path = self._folder / name
                # One that was written since the command began is the evaluator's own output.
                is_input = path.stem == LISTING or path.stat().st_ctime_ns < self._began
                if is_input and (fingerprint := self._fingerprint(name)):
                    self.pins = self.pins | {name: fingerprint}

    def _names(self, paths: Iterable[Path]) -> Iterator[str]:
        """A candidate can claim any path, so only those that it was allowed to read count."""
        for path in (Path(os.path.normpath(each)) for each in paths):
            below = [path.relative_to(root) for root in self._roots if path.is_relative_to(root)]
            is_shown = any(not own.parts or not own.parts[0].startswith(".") for own in below)
            is_data = path != self._program and path.suffix != ".pyc"
            if is_shown and is_data and os.path.isfile(path):  # noqa: PTH113 (it takes any text)
                yield os.path.relpath(path, self._folder)

    def _fingerprint(self, name: str) -> str | None:
        path = self._folder / name
        try:
            if path.stem == LISTING:
                names = (each for each in path.parent.iterdir() if each.suffix == path.suffix)
                return content_hash(sorted(each.name for each in names if each.is_file()))
            return file_fingerprint(path) if path.is_file() else None
        except (OSError, ValueError):
            return None
