"""What a workspace may read: the system's programs, packages and the evaluator's folder."""

import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from divsearch.sandbox.settings import MIB, SandboxError

# Never a whole prefix: projects often live in /usr/src, and a prefix may be a project or a home.
OF_A_PREFIX = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "pyvenv.cfg")
SYSTEM_PREFIXES = ("/", "/usr", "/usr/local")
SYSTEM_PATHS = (
    *("/usr/share", "/usr/local/share", "/sys/devices/system/cpu"),
    *("/etc/ld.so.cache", "/etc/alternatives", "/etc/localtime", "/etc/fonts", "/etc/R"),
)
MOST_ENTRIES = 2000
"""In the evaluator's folder. bubblewrap takes 9,000 arguments, and three for each."""
WRITTEN_KEY = re.compile(rb"""api_key["']?\s*:[ \t]*+(?!["']?\$\{|null\b|~|""|''|#|\r?\n|\Z)""")


def python_path() -> list[Path]:
    """Where this process finds packages, less its working folder and its script's."""
    own = {Path.cwd(), Path(sys.argv[0]).absolute().parent}
    places = [Path(name).absolute() for name in sys.path]
    return [p for n, p in enumerate(places) if p.exists() and (n or p not in own)]


def installed() -> Iterator[Path]:
    prefixes = {Path(p) for p in (*SYSTEM_PREFIXES, sys.prefix, sys.base_prefix)}
    for prefix in prefixes | {prefix.resolve() for prefix in prefixes}:
        yield from (prefix / name for name in OF_A_PREFIX)
    yield from map(Path, SYSTEM_PATHS)
    for place in python_path():
        is_whole = place.is_file() or place.name in ("site-packages", "dist-packages")
        if is_whole or any(place.is_relative_to(prefix / "lib") for prefix in prefixes):
            yield place
        else:  # A project, with more than its code.
            yield from filter(_is_importable, place.iterdir())
    for name, finder in list(sys.modules.items()):
        if name.startswith("__editable__"):  # How setuptools installs a package in place.
            for place in map(Path, getattr(finder, "MAPPING", {}).values()):
                yield from (place, place.with_suffix(".py"))


def _is_importable(path: Path) -> bool:
    if path.suffix in (".py", ".so", ".libs", ".dist-info"):
        return True
    return path.name.isidentifier() and os.access(path / "__init__.py", os.R_OK)


def is_too_wide(folder: Path) -> bool:
    """A folder that is not one project's own."""
    shared = (Path.home().resolve(), Path(tempfile.gettempdir()).resolve(), Path("/tmp"))
    return any(place.is_relative_to(folder.resolve()) for place in shared)


def beside(file: Path) -> list[Path]:
    """The rest of its folder, less what is hidden, as `.env` is, and configs that hold a key."""
    if is_too_wide(file.parent):
        entries = list(file.parent.glob("[!.]*.py"))
    else:
        entries = [path for path in file.parent.glob("[!.]*") if path.name != "__pycache__"]
    if len(entries) > MOST_ENTRIES:
        raise SandboxError(
            f"{file.parent} has more than {MOST_ENTRIES:,} entries, so move some into a subfolder"
        )
    return [
        path
        for path in entries
        if (path.is_dir() and not is_too_wide(path)) or (path.is_file() and not _holds_a_key(path))
    ]


def _holds_a_key(path: Path) -> bool:
    if path.suffix.lower() in (".yaml", ".yml"):
        with suppress(OSError), path.open("rb") as file:
            return bool(WRITTEN_KEY.search(file.read(MIB).replace(b"\0", b"")))
    return False


def mount_options(
    readable: Iterable[Path], scratch: Sequence[Path]
) -> tuple[list[str], list[Path]]:
    """bubblewrap's options, and the scratch folders that they make: those that hide nothing."""
    wanted = {path for path in readable if path.exists()}
    bound = {path for path in wanted if wanted.isdisjoint(path.parents)}
    writable = [
        folder
        for folder in dict.fromkeys(scratch)
        if folder.parents and bound.isdisjoint([folder, *folder.parents])
    ]
    links = {path for path in _links_to_python() if bound.isdisjoint([path, *path.parents])}
    options, made = ["--proc", "/proc", "--dev", "/dev"], {Path("/"), Path("/dev")}
    for path in sorted({*bound, *writable, *links}):
        for parent in reversed(path.parents):  # bubblewrap would let only root into them.
            options += ["--dir", str(parent)] * (parent not in made)
            made.add(parent)
        if path in bound:
            options += ["--ro-bind", str(path), str(path)]
        elif path in links:
            options += ["--symlink", str(path.resolve()), str(path)]
        else:
            options += ["--perms", "1777", "--tmpfs", str(path)]
        made.add(path)
    return options, writable


def _links_to_python() -> Iterator[Path]:
    path = Path(sys.executable)
    while path.is_symlink():
        yield path
        path = Path(os.path.normpath(path.parent / path.readlink()))
