"""A reply's fenced blocks of code, as Markdown has them and as models write them."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

# Backticks may follow prose on their line. Tildes may not, since Python has that operator.
OPENING = re.compile(r"(?<!`)(`{3,}+)([^`]*+)$|^[ \t]*+(~{3,}+)([^~]*+)$")
ONE_WORD = re.compile(r"[\w+#-]*+")
# As in `python title="a.py"`, `python:a.py`, `{.python}` and `a.py`.
PYTHON = re.compile(r"[{.]*+(?:python|pypy|py)[\d.]*+(?![\w+#-])|(?:\w++=)?[\"']?[\w/-]++\.py\b")


@dataclass(frozen=True)
class Block:
    language: str
    """`python` for any of its spellings, and empty if the fence names none."""
    code: str
    is_closed: bool
    start: int
    """The number of the opening fence's line, from 0."""


@dataclass(frozen=True)
class Fence:
    mark: str
    language: str
    before: str
    """What precedes it on its line."""


def blocks_in(reply: str) -> Iterator[Block]:
    fence, start = None, 0
    lines: list[str] = []
    for number, line in enumerate(reply.split("\n")):
        found = _fence(line)
        if fence is None:
            fence, start, lines = found, number, []
        elif line.lstrip().startswith(fence.mark) or _follows_code(found, fence):
            code = "\n".join([*lines, line.partition(fence.mark)[0]]).rstrip()
            yield _block(fence, code, start, is_closed=True)
            # A model that forgets to close one block has opened the next.
            fence, start, lines = found if found and found.language else None, number, []
        else:
            lines.append(line)
    if fence is not None:
        yield _block(fence, "\n".join(lines), start, is_closed=False)


def _fence(line: str) -> Fence | None:
    if not (found := OPENING.search(line)):
        return None
    group = 1 if found[1] else 3
    before, title = line[: found.start(group)], found[group + 1].strip().lower()
    if PYTHON.match(title):
        return Fence(found[group], "python", before)
    if found[3] and before and not title:  # It underlines a heading in a docstring.
        return None
    if ONE_WORD.fullmatch(title) or not (before.strip() or found[group + 1].startswith(" ")):
        return Fence(found[group], title.partition(" ")[0], before)
    return None


def _follows_code(found: Fence | None, opening: Fence) -> bool:
    return found is not None and not found.language and found.mark.startswith(opening.mark)


def _block(fence: Fence, code: str, start: int, *, is_closed: bool) -> Block:
    code = textwrap.dedent(code) if fence.before.isspace() else code
    return Block(fence.language, code, is_closed, start)
