"""`--plugin` files: reading them, keeping copies, and knowing which the user has trusted."""

import hashlib
import linecache
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType

from divsearch.core import limits
from divsearch.core.console import warn
from divsearch.core.environment import cache_folder
from divsearch.core.errors import UsageError, describe


@dataclass(frozen=True)
class PluginFile:
    path: Path
    source: bytes
    """Read once, so that the code which was checked is the code that runs."""

    @staticmethod
    def read(path: Path) -> "PluginFile":
        try:
            with path.open("rb") as file:
                source = file.read(limits.LIST_BYTES + 1)
        except OSError as error:
            raise UsageError(
                f"The plugin file {path} cannot be read ({error.strerror}).",
                "Give the path of a Python file.",
            ) from error
        if len(source) > limits.LIST_BYTES:
            raise limits.too_large(path, limits.LIST_BYTES, "bytes", "Name a Python file.")
        return PluginFile(path, source)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source).hexdigest()

    def load(self) -> ModuleType:
        module = ModuleType(f"divsearch_plugin_{self.digest[:16]}")
        module.__file__ = str(self.path.resolve())
        sys.modules[module.__name__] = module
        linecache.checkcache(module.__file__)  # Options read their docstrings from the source.
        try:
            exec(compile(decode_source(self.source), module.__file__, "exec"), module.__dict__)
        except Exception as error:
            raise UsageError(
                f"The plugin file {self.path} failed to load ({describe(error)}).",
                f"Run `python {self.path}` to see where.",
            ) from error
        return module


def gather_plugin_files(
    passed: Iterable[str | Path], stored: Iterable[Path] = (), *, trust_code: bool = False
) -> list[PluginFile]:
    """The files named by `--plugin`, then those copied into a run or a data folder.

    A passed file takes the place of a stored one of the same name. Any other stored file runs only
    under `trust_code`, or if this user has passed the same bytes to `--plugin` before.
    """
    files: dict[str, PluginFile] = {}
    for file in (PluginFile.read(Path(path)) for path in passed):
        if files.setdefault(file.path.name, file).source != file.source:
            raise UsageError(f"Two plugin files are named {file.path.name}.", "Rename one of them.")
        _trust_mark(file).parent.mkdir(parents=True, exist_ok=True)
        _trust_mark(file).touch()
    replacing = set(files)
    for file in map(PluginFile.read, stored):
        first = files.get(file.path.name, file)
        if first.source != file.source and file.path.name not in replacing:
            warn(f"{file.path} differs from {first.path}, which is the one used.")
        if file.path.name in files or any(file.source == kept.source for kept in files.values()):
            continue
        if not trust_code and not _trust_mark(file).exists():
            raise UsageError(
                f"{file.path} is code that you have not passed to --plugin before.",
                "Read it, then pass --trust-code to run it.",
            )
        files[file.path.name] = file
    return list(files.values())


def copy_plugin_files(files: Iterable[PluginFile], folder: Path) -> None:
    for file in files:
        (folder / "plugins").mkdir(exist_ok=True)
        (folder / "plugins" / file.path.name).with_suffix(".py").write_bytes(file.source)


def stored_plugin_files(folder: Path) -> list[Path]:
    return sorted((folder / "plugins").glob("*.py"))


def _trust_mark(file: PluginFile) -> Path:
    return cache_folder() / "trusted" / file.digest
