"""CSV and TSV. Every cell stays the text that it is."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path

from divsearch.core import limits
from divsearch.core.console import say
from divsearch.core.errors import UsageError
from divsearch.data.sources.tables import Cells, Header, find_header, named_rows
from divsearch.store.rows import NumberedRows, lines_of, open_text

CSV, TSV = ",;\t|", "\t,;|"
"""The separators that each may have, the likeliest first."""
QUOTING = (
    'Put quotes around a cell that holds a separator or a quote, and write each " in it as "".'
)
QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')


class SemicolonRow(dict[str, str]):
    """Spreadsheets separate by semicolons where the comma is the decimal mark."""

    cells_of: Callable[[str], Iterator[str]]
    """Reads a whole column, whose other numbers may show which mark that is."""


def read_delimited(path: Path, columns: Sequence[str], separators: str) -> NumberedRows:
    """The separator is the one under which the header has the task's columns, and most others."""
    csv.field_size_limit(limits.ROW_CHARACTERS)  # Its own is only 131,072.
    headers = {s: header for s in separators if (header := _header(path, s, columns))}
    if not headers:
        return
    # A decimal comma gives a later row as many cells as the true header has.
    separator = max(headers, key=lambda each: (headers[each].merit, -headers[each].number))
    header = headers[separator]
    header.require_columns(str(path))
    is_bare = separator == "\t" and _quotes_are_text(path, header)
    cells = _bare_rows(path, header) if is_bare else _checked_rows(path, separator, header)

    def cells_of(column: str) -> Iterator[str]:
        index = header.names(columns).index(column)
        below = islice(_checked_rows(path, separator, header), header.number, None)
        return (cell for row in below for cell in row[index : index + 1])

    for number, row in named_rows(cells, header, columns, str(path)):
        if separator == ";":
            row = SemicolonRow(row)
            row.cells_of = cells_of
        yield number, row


def _header(path: Path, separator: str, columns: Sequence[str]) -> Header | None:
    with open_text(path) as file:
        rows = csv.reader(lines_of(file, path), delimiter=separator, skipinitialspace=True)
        try:
            return find_header(rows, columns)
        except csv.Error as error:
            raise limits.too_long_a_row(
                f"{path}, at line {rows.line_num}, has a cell that"
            ) from error


def _checked_rows(path: Path, separator: str, header: Header) -> Iterator[Cells]:
    """A stray separator shifts cells, and a stray quote swallows rows, so both are refused."""
    number = 0
    try:
        for number, cells in enumerate(_parsed(path, separator), start=1):
            if number > header.number and len(cells) > len(header.cells) and any(cells):
                raise _misshapen(path, number, cells, header)
            yield cells
    except csv.Error as error:
        if "field limit" in str(error):
            raise limits.too_long_a_row(f"{path}, row {number + 1},") from error
        raise UsageError(
            f"{path}, row {number + 1}, has a quote that does not end with its cell ({error}).",
            QUOTING,
        ) from error


def _parsed(path: Path, separator: str) -> Iterator[Cells]:
    """One space after a separator is padding, as are any before a quote. More are an indent."""
    lines: list[str] = []

    def noted(line: str) -> str:
        lines.append(line)
        return line

    with open_text(path) as file:
        read = map(noted, lines_of(file, path))
        for cells in csv.reader(read, delimiter=separator, skipinitialspace=True, strict=True):
            if any(line.startswith("  ") or f"{separator}  " in line for line in lines):
                whole = next(csv.reader(lines, delimiter=separator))
                pairs = zip_longest(cells, whole[: len(cells)], fillvalue="")
                cells = [b if b.startswith("  ") and b.lstrip(" ") == a else a for a, b in pairs]
            lines.clear()
            yield cells


def _quotes_are_text(path: Path, header: Header) -> bool:
    """Many programs write TSV with no quoting. That shows when its quotes do not pair off."""
    try:
        deque(_parsed(path, "\t"), maxlen=0)
    except csv.Error:
        # A quoted header, or a doubled quote, shows a quoted file that is broken.
        return not any(
            (number == header.number or '""' in cell[1:-1]) and QUOTED_CELL.fullmatch(cell)
            for number, cells in enumerate(_split(path), start=1)
            for cell in cells
        )
    return False


def _bare_rows(path: Path, header: Header) -> Iterator[Cells]:
    """A row that is short may be the half of a quoted one, so it too is refused."""
    say(f"{path} does not quote its cells, so its quotation marks are read as text.")
    for number, cells in enumerate(_split(path), start=1):
        if number > header.number and len(cells) != len(header.cells) and any(cells):
            raise _misshapen(path, number, cells, header)
        yield cells


def _split(path: Path) -> Iterator[Cells]:
    with open_text(path) as file:
        yield from (line.removesuffix("\n").split("\t") for line in lines_of(file, path))


def _misshapen(path: Path, number: int, cells: Cells, header: Header) -> UsageError:
    return UsageError(
        f"{path}, row {number}, has {len(cells)} cells, and the header in row {header.number} has "
        f"{len(header.cells)}.",
        QUOTING,
    )
