"""The values of a row, as the task keeps them."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from divsearch import FieldError, row_field
from divsearch_tasks.grading.numbers import parse_number

# A point that does not group thousands before a decimal comma.
DOUBTFUL_POINT = re.compile(r"\.(?!\d{3}[.,])")
# Its one mark may be decimal, or may group thousands.
EITHER_WAY = re.compile(r"\D*(?<![.,])[1-9]\d{0,2}[.,]\d{3}\D*")
# No grouping of thousands starts with 0.
ZERO_AND_COMMA = re.compile(r"\D*0\d*,\d")
INDENT = re.compile(r"(?: {2}|\t)[ \t]*")


def text_in(row: Mapping[str, Any], column: str, default: Any = ...) -> str:
    value = row.get(column)
    text = str(value).upper() if isinstance(value, bool) else row_field(row, column, str, default)
    return _tidy(text)


def answers_in(row: Mapping[str, Any], column: str, separator: str | None) -> list[str]:
    """Every accepted answer: the items of a list, or the pieces of a cell."""
    value = row.get(column)
    if isinstance(value, list):
        pieces = [text_in({column: item}, column, "") for item in value]
    else:
        text = text_in(row, column)
        pieces = [piece.strip() for piece in text.split(separator)] if separator else [text]
    if not any(pieces):
        raise FieldError(column, "is empty")
    return [piece for piece in pieces if piece]


def as_number(text: str, row: Mapping[str, Any], column: str, *, decimal_comma: bool | None) -> str:
    """The same number, written with a decimal point."""
    text = text.strip()
    if decimal_comma is None:
        decimal_comma = _has_decimal_comma(text, row, column)
    if decimal_comma and DOUBTFUL_POINT.search(text):
        raise FieldError(
            column, f"is {text!r:.60}, whose point is unclear under task.decimal_comma"
        )
    number = text.replace(".", "").replace(",", ".") if decimal_comma else text
    if ZERO_AND_COMMA.match(number) or parse_number(number) is None:
        hint = "; for a decimal comma, set task.decimal_comma=true" if "," in number else ""
        raise FieldError(column, f"is {text!r:.60}, which is not one number{hint}")
    return number


def _has_decimal_comma(text: str, row: Mapping[str, Any], column: str) -> bool:
    """Only in a table of semicolons, and only where the number can be read in no other way."""
    if not getattr(row, "may_have_decimal_comma", False):
        return False
    if EITHER_WAY.fullmatch(text):
        raise FieldError(
            column,
            f"is {text!r:.60}, which in a table of semicolons may be a fraction or thousands; "
            "set task.decimal_comma to true or false",
        )
    return text.count(",") == 1 and "." not in text.partition(",")[2]


def storable(value: Any) -> Any:
    """As JSON can hold it. Parquet's dates, decimals and class labels become text."""
    if isinstance(value, Mapping):
        return {str(key): storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable(item) for item in value]
    if value is None or isinstance(value, float) or type(value) in (int, bool):
        return value
    is_label = isinstance(value, int)
    return _tidy(row_field({"label": value}, "label", str) if is_label else str(value))


def _tidy(text: str) -> str:
    """Space around it goes, but for the indent of its first line, which code needs."""
    text = unicodedata.normalize("NFC", text).rstrip()
    words = text.lstrip()
    margin = text[: len(text) - len(words)].rpartition("\n")[2]
    return margin + words if INDENT.fullmatch(margin) else words
