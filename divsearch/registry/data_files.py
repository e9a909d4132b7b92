"""Pins of the data that a user's code reads, as against the logs and caches that it writes."""

import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from divsearch.core.environment import cache_folder
from divsearch.core.pins import changes, file_fingerprint
from divsearch.core.seeds import content_hash

OUTPUT = "output"
"""In place of a fingerprint."""
ANY, FOLDERS = "*", "*/"
"""`*.txt` pins the names of a folder's files with that suffix, and `*/` those of its folders."""
MOST_PATHS = 2000


@dataclass
class Seen:
    """What the code was seen to do, by absolute path."""

    opened: set[str] = field(default_factory=set)
    listed: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    databases: set[str] = field(default_factory=set)


class DataFiles:
    """Each is known by its path from the code's folder, which holds when that folder has moved."""

    def __init__(self, folder: Path, named: Iterable[Path], seen: Seen) -> None:
        self._folder, self._named, self._seen = folder, set(map(str, named)), seen
        self._began = time.time_ns()

    def pins(self, known: Mapping[str, str] | None = None) -> dict[str, str]:
        """With what is `known` as it was first seen, unless it has proved to be an output."""
        pins, seen = dict(known or {}), self._seen
        opened, written = set(seen.opened), set(seen.written)
        for path in filter(os.path.isfile, self._named | opened | written):
            name = os.path.relpath(path, self._folder)
            # Another process or a database may write it unseen.
            is_unseen = path in seen.databases or not (path in opened or name in pins)
            if path in written or (is_unseen and Path(path).stat().st_ctime_ns > self._began):
                pins[name] = OUTPUT
                _mark(path, is_output=True)
            elif name not in pins and (path in opened or not _mark(path).exists()):
                pins[name] = self._fingerprint(name) or OUTPUT
                _mark(path, is_output=False)
        for name in self._listings(opened - written) - pins.keys():
            pins[name] = self._fingerprint(name) or OUTPUT
        return pins

    def changed(self, stored: Mapping[str, str]) -> list[str]:
        """A file that the code names, and that was not there before, counts too."""
        named = (os.path.relpath(path, self._folder) for path in self._named)
        now = {
            name: self._fingerprint(name)
            for name in sorted({*stored, *named})
            if stored.get(name) != OUTPUT and not _mark(self._folder / name).exists()
        }
        return list(changes({name: stored.get(name) for name in now}, now))

    def _listings(self, files: Iterable[str]) -> set[str]:
        """Results come and go in a project's own folder, so its subfolders are no input."""
        listed = set(self._seen.listed)
        found = {f"{folder}/{FOLDERS}" for folder in listed - {str(self._folder), str(Path.cwd())}}
        found |= {
            f"{p.parent}/{ANY}{p.suffix}" for p in map(Path, files) if str(p.parent) in listed
        }
        return {os.path.relpath(path, self._folder) + "/" * path.endswith("/") for path in found}

    def _fingerprint(self, name: str) -> str | None:
        path = self._folder / name
        with suppress(OSError, ValueError):
            if path.stem != ANY:
                return file_fingerprint(path) if path.is_file() else None
            entries = [each for each in path.parent.glob("[!.]*") if each.name != "__pycache__"]
            if name.endswith(FOLDERS):
                return content_hash(sorted(each.name for each in entries if each.is_dir()))
            alike = (each for each in entries if each.suffix == path.suffix and each.is_file())
            return content_hash(sorted(each.name for each in alike if not _mark(each).exists()))
        return None


def _mark(path: str | Path, *, is_output: bool | None = None) -> Path:
    """That a file was last seen as an output, for commands that have not run the code yet."""
    mark = cache_folder() / "outputs" / content_hash(os.path.normpath(path))
    with suppress(OSError):
        if is_output:
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
        elif is_output is not None:
            mark.unlink(missing_ok=True)
    return mark
