"""What a user's Python file draws on: the modules beside it, and the data files that it names."""

import ast
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from divsearch.core import limits

NEVER_BESIDE = {*sys.stdlib_module_names, "divsearch", "divsearch_tasks"}
LONGEST_PATH = 255


def imported_neighbours(file: Path, source: bytes) -> dict[str, bytes]:
    """By path from its folder, each module there that it imports, directly or not."""
    found: dict[str, bytes] = {}
    waiting = [(Path(file.name), source)]
    while waiting:
        importer, code = waiting.pop()
        for parts in _imports(_parsed(code), importer.parent.parts):
            for path in (Path(*parts, "__init__.py"), Path(*parts[:-1], f"{parts[-1]}.py")):
                # A file that is named after a package means the package when it imports that.
                is_new = path.as_posix() not in (*found, file.name)
                if is_new and parts[0] not in NEVER_BESIDE and (file.parent / path).is_file():
                    with (file.parent / path).open("rb") as opened:
                        found[path.as_posix()] = opened.read(limits.LIST_BYTES)
                    waiting.append((path, found[path.as_posix()]))
    return found


def _imports(tree: ast.AST, package: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Each name that may be a module, and every package above it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            above: tuple[str, ...] = ()
            if isinstance(node, ast.ImportFrom):
                above = package[: len(package) + 1 - node.level] if node.level else ()
                above += tuple(node.module.split(".")) if node.module else ()
            for alias in node.names:
                parts = (*above, *alias.name.split("."))
                yield from (parts[:end] for end in range(1, len(parts) + 1))


def named_files(folder: Path, modules: Mapping[str, bytes]) -> set[Path]:
    """The files whose names these modules spell out, beside one of them or in the working folder.

    A name may be spelled in two parts, as in `HERE / "lists" / "words.txt"`.
    """
    nodes = (node for source in modules.values() for node in ast.walk(_parsed(source)))
    constants = (node.value for node in nodes if isinstance(node, ast.Constant))
    texts = {text for text in constants if isinstance(text, str) and 0 < len(text) <= LONGEST_PATH}
    names = [name for name in map(Path, texts) if name.suffix not in ("", ".py")]
    found = set()
    for root in {Path.cwd(), *((folder / module).parent for module in modules)}:
        # `os.path` takes any text, where `Path` raises for some.
        for parent in filter(os.path.isdir, {root, *(root / text for text in texts)}):
            files = (parent / name for name in names if not name.name.startswith("."))
            found |= {Path(os.path.normpath(file)) for file in filter(os.path.isfile, files)}
    return found


def _parsed(source: bytes) -> ast.AST:
    with suppress(SyntaxError, ValueError, RecursionError):  # Running it reports the fault.
        return ast.parse(source)
    return ast.Module([], [])
