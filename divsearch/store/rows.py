"""Reading text files and JSON Lines, and naming the place of whatever is bad."""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedReader, TextIOWrapper
from pathlib import Path
from typing import Any, TextIO, cast

from divsearch.core import limits
from divsearch.core.errors import UsageError, describe

BLOCK_BYTES = 1 << 20

Row = dict[str, Any]
NumberedRows = Iterator[tuple[int, Row]]
"""Each row with the number by which its owner would find it, counted from 1."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns a file that is missing or not text into the user's mistake."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text.", "Save it again as UTF-8.") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(
            f"{path} cannot be read as gzip ({describe(error)}).", "Make or copy it again."
        ) from error
    except OSError as error:
        reason = error.strerror or describe(error)
        raise UsageError(f"{path} cannot be read ({reason}).", "Check the path.") from error


def read_whole(path: Path, most_bytes: int) -> str:
    with reading(path), path.open("rb") as file:
        content = bytearray()
        while len(content) <= most_bytes and (block := file.read(BLOCK_BYTES)):
            content += block
        if len(content) > most_bytes:
            raise limits.too_large(path, most_bytes, "bytes", "Check that it is the right file.")
        return content.decode(json.detect_encoding(content))


def check_size(path: Path) -> None:
    if path.is_file() and path.stat().st_size > limits.FILE_BYTES:
        raise limits.too_large(path, limits.FILE_BYTES, "bytes", "Split it into several files.")


def lines_of(file: TextIO, path: Path) -> Iterator[str]:
    """A file with no line ends is never read whole."""
    for number, line in enumerate(iter(partial(file.readline, limits.ROW_CHARACTERS + 1), ""), 1):
        if len(line) > limits.ROW_CHARACTERS:
            raise limits.too_long_a_row(f"{path}, line {number},")
        yield line


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """UTF-8, or what its byte-order mark says, and gzipped if so named. Lines end in `\\n`."""
    check_size(path)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with reading(path), opener(path, "rb") as file:
        encoding = json.detect_encoding(cast(BufferedReader, file).peek(4))
        with TextIOWrapper(cast(BufferedReader, file), encoding) as text:
            yield text


def json_fault(error: Exception) -> str:
    """With the text at fault, since a code fence or a comment is only "Expecting value"."""
    if not isinstance(error, json.JSONDecodeError):
        return describe(error)
    found = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    return f"{error.msg.removesuffix(' at')} at {repr(found) if found else 'the end'}"


def read_json_lines(path: Path) -> NumberedRows:
    """Each object with its line number. Blank lines hold none."""
    fix = "Write one JSON object on each line."
    with open_text(path) as file:
        for number, line in enumerate(lines_of(file, path), start=1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
            except RecursionError as error:
                raise limits.too_deep(f"{path}, line {number},") from error
            except ValueError as error:
                if line.lstrip().startswith("["):
                    fix = "Name the file .json if it holds one list."
                cause = f"{path}, line {number}, is not JSON ({json_fault(error)})."
                raise UsageError(cause, fix) from error
            if not isinstance(row, dict):
                raise UsageError(f"{path}, line {number}, is not a JSON object.", fix)
            yield number, row
