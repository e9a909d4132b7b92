"""The Python that runs inside a sandbox, and the files that it needs."""

import importlib.metadata
import sys
import sysconfig
from functools import cache
from pathlib import Path

from divsearch.sandbox.settings import SandboxError

GUEST = Path(__file__).resolve().with_name("guest")
# The interpreter behind a virtual environment, so that the environment itself stays out of inputs.
EXECUTABLE = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
STEADY = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
ENVIRONMENT = STEADY | {
    # With no /proc, the loader cannot find libraries by their place beside the executable.
    "LD_LIBRARY_PATH": str(Path(sys.base_prefix, "lib").resolve()),
}


def command(guest_parent: str) -> list[str]:
    start = "import sys; sys.path[0] = sys.argv.pop(); from guest.supervisor import main; main()"
    return [str(EXECUTABLE), "-B", "-S", "-c", start, guest_parent]


@cache
def library_folders() -> list[Path]:
    """The standard library and shared objects. Not all of /usr, where projects often live."""
    names = {"lib", sys.platlibdir}
    own = [
        Path(prefix, name) for prefix in {sys.base_prefix, sys.base_exec_prefix} for name in names
    ]
    return sorted({folder.resolve() for folder in own if folder.is_dir()})


@cache
def site_folders() -> list[Path]:
    """Where packages are installed among those libraries."""
    standard = Path(sysconfig.get_path("stdlib")).resolve()
    folders = [standard / "site-packages", standard / "dist-packages"]
    return [folder for folder in folders if folder.is_dir() and not folder.is_symlink()]


@cache
def package_paths(names: tuple[str, ...]) -> list[Path]:
    """The top-level files and folders of installed distributions."""
    paths = set()
    for name in names:
        try:
            distribution = importlib.metadata.distribution(name)
        except (importlib.metadata.PackageNotFoundError, ValueError):
            raise SandboxError(f"the package '{name}' is not installed") from None
        root = Path(str(distribution.locate_file(""))).resolve()
        tops = {file.parts[0] for file in distribution.files or () if not file.is_absolute()}
        paths |= {root / top for top in (tops or {name}) - {"..", "__pycache__"}}
    return sorted(path for path in paths if path.exists())


def package_modules(names: tuple[str, ...]) -> list[str]:
    """The importable packages among them."""
    return [path.name for path in package_paths(names) if (path / "__init__.py").is_file()]
