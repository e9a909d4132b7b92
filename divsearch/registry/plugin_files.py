"""The user's own Python files: reading them, keeping copies, and choosing the ones that may run."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from divsearch.core import limits
from divsearch.core.console import say
from divsearch.core.environment import cache_folder
from divsearch.core.errors import UsageError, describe
from divsearch.core.pins import file_fingerprint
from divsearch.core.seeds import content_hash
from divsearch.registry.neighbours import imported_neighbours, named_files

COPIES, ORIGINS = "plugins", "origins.json"
KEPT_AT, NAMED_AS = "kept at", "named as"


class Origin(BaseModel):
    """Where the user named a file of which a folder has a copy."""

    path: Path
    from_folder: Path
    """The same place from that folder, which still holds once the whole project has moved."""


@dataclass(frozen=True)
class PluginFile:
    path: Path
    source: bytes
    """Read once, so that the code which was checked is the code that runs."""
    neighbours: Mapping[str, bytes]
    """The modules beside it that it imports, by their paths from its folder."""
    origin: Path | None
    """Where the user named it, if that is known. For a stored copy it is not `path`."""

    @staticmethod
    def read(path: Path) -> "PluginFile":
        try:
            with path.open("rb") as file:
                source = file.read(limits.LIST_BYTES + 1)
            if len(source) > limits.LIST_BYTES:
                raise limits.too_large(path, limits.LIST_BYTES, "bytes", "Name a Python file.")
            path = path.parent.resolve() / path.name
            return PluginFile(path, source, imported_neighbours(path.resolve(), source), path)
        except OSError as error:
            raise UsageError(
                f"The plugin file {error.filename or path} cannot be read ({error.strerror}).",
                "Give the path of a Python file.",
            ) from error

    @property
    def modules(self) -> dict[str, bytes]:
        return {self.path.name: self.source, **self.neighbours}

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source).hexdigest()

    def reads(self) -> dict[str, str]:
        """Fingerprints of its neighbours, and of the data files that any of this code names."""
        data = named_files(self.path.resolve().parent, self.modules.values())
        code = {name: hashlib.sha256(own).hexdigest() for name, own in self.neighbours.items()}
        return code | {name: file_fingerprint(path) for name, path in data.items()}

    @property
    def whole_digest(self) -> str:
        """With its neighbours, which run as it does."""
        return content_hash(code_pins([self])) if self.neighbours else self.digest


def code_pins(files: Iterable[PluginFile]) -> dict[str, str]:
    modules = (pair for file in files for pair in file.modules.items())
    return {name: hashlib.sha256(source).hexdigest() for name, source in modules}


def gather_plugin_files(
    passed: Iterable[str | Path],
    data: Sequence[Path] = (),
    run: Path | None = None,
    *,
    trust_code: bool = False,
) -> list[PluginFile]:
    """The files of `--plugin`, and then those that data folders and a run were made with.

    Of files with one name, a passed one is used, or else the data's. But where the data has only a
    copy, which may be older, the run's version of that same file is used.
    """
    named = [PluginFile.read(Path(path).expanduser()) for path in passed]
    for file in named:
        _follow(file, file.path)
    of_run = {copy.path.name: copy for copy in _copies(run)} if run else {}
    stored: list[tuple[PluginFile, Path | None]] = []
    for copy in (copy for folder in data for copy in _copies(folder)):
        later, place = of_run.pop(copy.path.name, None), _place(copy)
        is_same_file = later and (later.origin == copy.origin or not (later.origin and copy.origin))
        stored.append(
            (later, _place(later)) if later and is_same_file and not place else (copy, place)
        )
    files, paths = list(named), {file.path.name: file.path for file in named}
    for copy, place in [*stored, *((copy, _place(copy)) for copy in of_run.values())]:
        if place and paths.get(copy.path.name) == place:
            _trust(copy, KEPT_AT, place)
        if copy.path.name not in paths and all(copy.source != file.source for file in named):
            files.append(_as_it_is_now(copy, place, trust_code))
    _check_names(files)
    unique: dict[str, PluginFile] = {}
    for file in files:
        unique.setdefault(file.path.name, file)
    return list(unique.values())


def copy_plugin_files(files: Sequence[PluginFile], temporary: Path, folder: Path) -> None:
    """Into `temporary`, which is to become `folder`."""
    origins = {}
    for file in files:
        name = file.path.with_suffix(".py").name
        for relative, source in {name: file.source, **file.neighbours}.items():
            (target := temporary / COPIES / relative).parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(source)
        origins[name] = file.origin and {
            "path": str(file.origin),
            "from_folder": os.path.relpath(file.origin, folder.resolve()),
        }
    if origins:
        (temporary / COPIES / ORIGINS).write_text(json.dumps(origins, indent=2), encoding="utf-8")


def _origins(folder: Path) -> Mapping[str, Origin | None]:
    if not (path := folder / COPIES / ORIGINS).exists():
        return {}
    try:
        return TypeAdapter(dict[str, Origin | None]).validate_json(path.read_bytes())
    except ValidationError as error:
        raise UsageError(
            f"{path} cannot be read ({describe(error)}).", "Restore it, or make its folder again."
        ) from error


def _copies(folder: Path) -> list[PluginFile]:
    """A module that is there only because another imports it is no plugin file itself."""
    origins, found = _origins(folder), sorted((folder / COPIES).glob("*.py"))
    copies = {path.name: PluginFile.read(path) for path in found}
    imported = {name for copy in copies.values() for name in copy.neighbours} - origins.keys()
    return [
        replace(copy, origin=origin.path if (origin := origins.get(name)) else None)
        for name, copy in copies.items()
        if not (origins and name in imported)
    ]


def _place(copy: PluginFile) -> Path | None:
    """Where the user's own file is: with the folder if they moved together, or where it was."""
    folder = copy.path.parents[1]
    if origin := _origins(folder).get(copy.path.name):
        for place in (Path(os.path.normpath(folder / origin.from_folder)), origin.path):
            with suppress(OSError, ValueError):
                if place.name == copy.path.name and place.is_file():
                    return place
    return None


def _as_it_is_now(copy: PluginFile, place: Path | None, trust_code: bool) -> PluginFile:
    """A folder may come from anyone and point anywhere, so its word alone runs nothing.

    The file at `place` runs if this user had the copy's code at that place, or has had the file's
    present code at the place where it was named.
    """
    file = PluginFile.read(place) if place else copy
    is_unchanged = file.modules == copy.modules
    marks = (_mark(copy, KEPT_AT, place), _mark(file, NAMED_AS, copy.origin))
    if place and any(mark.exists() for mark in marks):
        _follow(file, copy.origin)
        _trust(copy, KEPT_AT, place)
    elif not (trust_code or (is_unchanged and _mark(file).exists())):
        if is_unchanged:
            raise UsageError(
                f"{file.path} is code that you have not passed to --plugin before.",
                "Read it, then pass --trust-code to run it.",
            )
        raise UsageError(
            f"{file.path} or a module that it imports differs from the copy, {copy.path}, and you "
            "have not run it before.",
            "Read the one that you want, then pass it to --plugin, or --trust-code for the first.",
        )
    if not place and copy.origin:
        say(f"{copy.origin} is not there, so its copy runs: {copy.path}.")
    return file


def _check_names(files: Sequence[PluginFile]) -> None:
    """Options name a file without its folder, and copies lie side by side."""
    first: dict[str, PluginFile] = {}
    for file in files:
        for name, source in file.modules.items():
            if (other := first.setdefault(name, file)).modules[name] != source:
                raise UsageError(
                    f"Two plugin files are named {name}, in {other.path.parent} and "
                    f"{file.path.parent}, and they differ.",
                    "Rename one of them, and prepare again any data that was made with it.",
                )


def _mark(file: PluginFile, *context: object) -> Path:
    """That this user has run this code, or with a `context`, where they had it."""
    name = content_hash([file.whole_digest, *map(str, context)]) if context else file.whole_digest
    return cache_folder() / "trusted" / name


def _trust(file: PluginFile, *context: object) -> None:
    _mark(file, *context).parent.mkdir(parents=True, exist_ok=True)
    _mark(file, *context).touch()


def _follow(file: PluginFile, origin: Path | None) -> None:
    """Trusts the file, its later edits where it is, and this version of it wherever it moves."""
    _trust(file)
    _trust(file, KEPT_AT, file.path)
    _trust(file, NAMED_AS, origin)
