"""The user's own Python files: reading them, keeping copies, and choosing the ones that may run."""

import glob
import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from divsearch.core import limits
from divsearch.core.console import say
from divsearch.core.environment import cache_folder
from divsearch.core.errors import UsageError, describe
from divsearch.core.seeds import content_hash
from divsearch.registry.neighbours import imported_neighbours

COPIES, ORIGINS = "plugins", "origins.json"
MODULES = ".modules"
"""In place of `.py`, it names the folder that has the copies of a file's neighbours."""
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
    home: Path
    """The folder that it takes for its own, and finds its data in."""

    @staticmethod
    def read(path: Path) -> "PluginFile":
        try:
            with path.open("rb") as file:
                source = file.read(limits.LIST_BYTES + 1)
            if len(source) > limits.LIST_BYTES:
                raise limits.too_large(path, limits.LIST_BYTES, "bytes", "Name a Python file.")
            path = path.parent.resolve() / path.name
            real, origin = path.resolve(), None
            if path.parent.name == COPIES and (path.parent / ORIGINS).exists():
                real, origin = path.with_suffix(MODULES) / path.name, _origin(path)
            home = next(
                (p.parent for p in origin or () if p.parent.is_dir()), path.resolve().parent
            )
            named = origin[-1] if origin else path
            return PluginFile(path, source, imported_neighbours(real, source), named, home)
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

    @property
    def whole_digest(self) -> str:
        """With its neighbours, which run as it does."""
        return content_hash(code_pins([self])) if self.neighbours else self.digest


def code_pins(files: Iterable[PluginFile]) -> dict[str, str]:
    """Of each file, and of each module that it imports."""
    return {
        name if name == file.path.name else f"{name} of {file.path.name}": hashlib.sha256(
            own
        ).hexdigest()
        for file in files
        for name, own in file.modules.items()
    }


def gather_plugin_files(
    passed: Iterable[str | Path],
    data: Sequence[Path] = (),
    run: Path | None = None,
    *,
    is_runs_data: bool = False,
    trust_code: bool = False,
) -> list[PluginFile]:
    """The files of `--plugin`, and then those that data folders and a run were made with.

    Of files with one name, a passed one is used, or else the data's. But a run's own version is
    used on the data that it trained on, and wherever the data has only an older copy of it.
    """
    named = [PluginFile.read(Path(path).expanduser()) for path in passed]
    for file in named:
        _follow(file, file.path)
    of_run, copies = {copy.path.name: copy for copy in _copies(run)} if run else {}, []
    for copy in (copy for folder in data for copy in _copies(folder)):
        own = of_run.pop(copy.path.name, None)
        copies.append(own if own and _replaces(own, copy, is_runs_data) else copy)
    files, paths = list(named), {file.path.name: file.path for file in named}
    for copy in (*copies, *of_run.values()):
        if (place := _place(copy)) and paths.get(copy.path.name) == place:
            _trust(copy, KEPT_AT, place)
        if copy.path.name not in paths and all(copy.source != file.source for file in named):
            files.append(_as_it_is_now(copy, place, trust_code))
    unique: dict[str, PluginFile] = {}
    for file in files:
        if (first := unique.setdefault(file.path.name, file)).modules != file.modules:
            raise UsageError(  # Options name a file without its folder.
                f"Two plugin files are named {file.path.name}, in {first.home} and {file.home}, "
                "and they differ.",
                "Rename one of them, and prepare again any data that was made with it.",
            )
    return list(unique.values())


def _replaces(of_run: PluginFile, of_data: PluginFile, is_runs_data: bool) -> bool:
    if of_run.origin == of_data.origin and (of_run.origin or of_run.source == of_data.source):
        return not _place(of_data)
    # Data that knows its file's place was prepared after a run that does not.
    return is_runs_data and bool(of_run.origin or not of_data.origin)


def copy_plugin_files(files: Sequence[PluginFile], temporary: Path, folder: Path) -> None:
    """Into `temporary`, which is to become `folder`."""
    origins = {}
    for file in files:
        name = file.path.with_suffix(".py").name
        beside = {f"{file.path.stem}{MODULES}/{n}": own for n, own in file.neighbours.items()}
        for relative, source in {name: file.source, **beside}.items():
            (target := temporary / COPIES / relative).parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(source)
        origins[name] = file.origin and {
            "path": str(file.origin),
            "from_folder": os.path.relpath(file.origin, folder.resolve()),
        }
    if origins:
        (temporary / COPIES / ORIGINS).write_text(json.dumps(origins, indent=2), encoding="utf-8")


def _origin(copy: Path) -> list[Path] | None:
    """Where its file is if that moved with the copy's folder, and where it was."""
    try:
        stored = (copy.parent / ORIGINS).read_bytes()
        origin = TypeAdapter(dict[str, Origin | None]).validate_json(stored).get(copy.name)
    except FileNotFoundError:
        return None
    except ValidationError as error:
        raise UsageError(
            f"{copy.parent / ORIGINS} cannot be read ({describe(error)}).",
            "Restore it, or make its folder again.",
        ) from error
    return (
        [Path(os.path.normpath(copy.parents[1] / origin.from_folder)), origin.path]
        if origin
        else None
    )


def _copies(folder: Path) -> list[PluginFile]:
    found = map(PluginFile.read, sorted((folder / COPIES).glob("*.py")))
    return [copy if copy.origin != copy.path else replace(copy, origin=None) for copy in found]


def _place(copy: PluginFile) -> Path | None:
    """Where the user's own file is. With no record of that, it is the only one of its name in the
    working folder or the project's, or else just below them."""
    name, places = copy.path.name, _origin(copy.path)
    for depth in () if places else ("", "[!.]*/"):
        roots = {Path.cwd(), *copy.path.parents[3:4]}
        found = {path for root in roots for path in root.glob(depth + glob.escape(name))}
        if found := {path for path in found if path != copy.path}:
            places = list(found) * (len(found) == 1)
            break
    return next((p for p in places or () if p.name == name and os.path.isfile(p)), None)  # noqa: PTH113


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
            f"Pass --plugin {file.path} once to use it from now on, or pass the copy.",
        )
    if not place:
        say(f"{copy.origin or copy.path.name} is not found, so its copy runs: {copy.path}.")
    return file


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
