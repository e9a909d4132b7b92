"""What a user's Python file draws on: the modules beside it, and the data files that it names."""

import ast
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from divsearch.core import limits

NEVER_BESIDE = {*sys.stdlib_module_names, "divsearch", "divsearch_tasks"}
WRITES_ITSELF = ("write_text", "write_bytes", "touch", "unlink")
WRITES_ITS_ARGUMENT = re.compile(r"to_[a-z]+|save\w*|connect|\w*FileHandler|basicConfig")
WRITING_MODE = re.compile(r"[rbt]*[wax+][bt+]*")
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


def named_files(folder: Path, sources: Iterable[bytes]) -> dict[str, Path]:
    """The files that this code spells out and does not write, in its folder or the working one.

    A name may be spelled in two parts, as in `HERE / "lists" / "words.txt"`.
    """
    trees = list(map(_parsed, sources))
    written = {text for tree in trees for text in _written(tree)}
    texts = {text for tree in trees for text in _texts(tree) if 0 < len(text) <= LONGEST_PATH}
    found = {}
    for root in (Path.cwd(), folder):
        # `os.path` takes any text, where `Path` raises for some.
        parents = [text for text in texts if os.path.isdir(root / text)]  # noqa: PTH112
        for name in (Path(p, text) for p in ("", *parents) for text in sorted(texts - written)):
            is_data = name.suffix not in ("", ".py") and not name.name.startswith(".")
            if is_data and os.path.isfile(root / name) and os.access(root / name, os.R_OK):  # noqa: PTH113
                found[os.path.normpath(name)] = root / name
    return found


def _written(tree: ast.AST) -> Iterator[str]:
    """The strings that reach a call which writes, as the name of a log does."""
    assigned: dict[str, list[ast.AST]] = {}
    waiting: list[ast.AST] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                assigned.setdefault(_last_name(target), []).append(node.value)
        elif isinstance(node, ast.Call):
            name, arguments = _last_name(node.func), [*node.args, *node.keywords]
            opens = name == "open" and any(map(WRITING_MODE.fullmatch, _texts(*arguments)))
            waiting += [node.func] * (opens or name in WRITES_ITSELF)
            waiting += arguments * bool(opens or WRITES_ITS_ARGUMENT.fullmatch(name))
    while waiting:
        yield from _texts(node := waiting.pop())
        for name in map(_last_name, ast.walk(node)):
            waiting += assigned.pop(name, ()) if name else ()


def _last_name(node: ast.AST) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _texts(*trees: ast.AST) -> Iterator[str]:
    constants = (n for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Constant))
    return (node.value for node in constants if isinstance(node.value, str))


def _parsed(source: bytes) -> ast.AST:
    with suppress(SyntaxError, ValueError, RecursionError):  # Running it reports the fault.
        return ast.parse(source)
    return ast.Module([], [])
