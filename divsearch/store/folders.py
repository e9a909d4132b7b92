"""Where commands write, and whether they may."""

import os
from collections.abc import Iterable
from pathlib import Path

from divsearch.core.errors import UsageError

INNER_TEMPORARY = ".divsearch.partial"
"""Inside a folder that is being filled where it stands."""


def home() -> Path:
    """Where `data/`, `runs/` and `evals/` live."""
    return Path(os.environ.get("DIVSEARCH_HOME") or ".").expanduser()


def is_vacant(folder: Path) -> bool:
    is_empty = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    return is_empty or is_unfinished(folder)


def is_unfinished(folder: Path) -> bool:
    return (folder / INNER_TEMPORARY).is_dir()


def check_finished(folder: Path) -> None:
    if is_unfinished(folder):
        raise UsageError(
            f"{folder} is not whole: the command that writes it has not finished.",
            "Wait for that command, or run it again.",
        )


def check_destination(
    folder: Path,
    *,
    overwrite: bool,
    is_ours: bool,
    inputs: Iterable[str | Path | None] = (),
    fix: str = "Pass --overwrite to replace it",
) -> None:
    """Refuses, before the work is done, a folder that could not or should not be written.

    `is_ours` says that an earlier command of the same kind made it. Nothing else is ever replaced,
    and nor is a folder that holds one of the command's `inputs`.
    """
    if not is_vacant(folder):
        if not is_ours:
            raise UsageError(
                f"{folder} already exists, and holds something that this command did not write.",
                "Choose another folder with --out.",
            )
        if not overwrite:
            raise UsageError(f"{folder} already exists.", f"{fix}, or choose another with --out.")
        for needed in filter(None, [Path.cwd(), *inputs]):
            if Path(needed).exists() and Path(needed).resolve().is_relative_to(folder.resolve()):
                raise UsageError(
                    f"Replacing {folder} would remove {needed}, which this command is using.",
                    "Choose another folder with --out.",
                )
    check_parent(folder)


def check_parent(path: Path) -> None:
    ancestor = next(parent for parent in path.resolve().parents if parent.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise UsageError(
            f"{path} cannot be made, because {ancestor} is not a folder that you can write to.",
            "Choose another place with --out.",
        )


def check_file(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuses, before the work is done, a file that could not or should not be written."""
    if path.is_dir() or any(path.resolve() == source.resolve() for source in inputs):
        what = "a folder" if path.is_dir() else "an input of this command"
        raise UsageError(f"{path} is {what}.", "Name another file with --out.")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} already exists.", "Pass --overwrite to replace it.")
    check_parent(path)
