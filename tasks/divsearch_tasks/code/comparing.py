"""Whether what a program gave is what a test expects. This runs outside the sandbox."""

import json
import re
from decimal import Decimal
from itertools import repeat
from typing import Any

from divsearch.sandbox.guest.values import KIND, tagged
from divsearch_tasks.code.tolerance import Tolerance

# With no leading zeros, since 011 and 11 are different answers where they are strings of digits.
NUMBER = re.compile(rb"[-+]?(?:(?:0|[1-9]\d*+)(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d{1,4})?")
INTEGER = re.compile(rb"[-+]?\d++")
MOST_DIGITS = 4000
"""Python refuses to read an integer of a few more, since that takes quadratic time."""


def longest_match(expected: str) -> int:
    """The bytes past which an output is wrong unread, so that judging it takes bounded memory."""
    return (1 << 20) + 16 * len(expected)


def same_output(printed: bytes, expected: str, tolerance: Tolerance | None = None) -> bool:
    """Line by line, less the spaces around each. Lines of numbers are compared by value."""
    found, wanted = (text.strip().split(b"\n") for text in (printed, as_bytes(expected)))
    return len(found) == len(wanted) and all(map(_same_line, found, wanted, repeat(tolerance)))


def same_value(returned: bytes, expected: str, tolerance: Tolerance | None = None) -> bool:
    """Python's equality on two JSON texts, where JSON's losses are not held against the program."""
    wanted = read_json(expected)
    try:
        found = read_json(returned, object_hook=_as_json_would_store)
        return found == wanted or (tolerance is not None and _is_near(found, wanted, tolerance))
    except (LookupError, RecursionError, TypeError, ValueError):
        return False


def read_json(text: str | bytes, **options: Any) -> Any:
    """An integer too long to read stays as its digits, in a form that the sandbox reads."""
    try:
        return json.loads(text, **options)
    except ValueError:
        return json.loads(text, parse_int=_integer, **options)


def as_bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def _same_line(found: bytes, wanted: bytes, tolerance: Tolerance | None) -> bool:
    if found.strip() == wanted.strip():
        return True
    ours, theirs = found.split(), wanted.split()
    return len(ours) == len(theirs) and all(map(_same_word, ours, theirs, repeat(tolerance)))


def _same_word(found: bytes, wanted: bytes, tolerance: Tolerance | None) -> bool:
    if not (NUMBER.fullmatch(found) and NUMBER.fullmatch(wanted)):
        return tolerance is not None and found == wanted  # As in `Case #1: 0.5`.
    ours, theirs = Decimal(found.decode()), Decimal(wanted.decode())
    if tolerance is None or (INTEGER.fullmatch(found) and INTEGER.fullmatch(wanted)):
        return ours == theirs
    return tolerance.allows(ours, theirs)


def _is_near(found: Any, wanted: Any, tolerance: Tolerance) -> bool:
    kinds = {type(found), type(wanted)}
    if kinds == {list} and len(found) == len(wanted):
        return all(map(_is_near, found, wanted, repeat(tolerance)))
    if kinds == {dict} and found.keys() == wanted.keys():
        return all(_is_near(found[key], wanted[key], tolerance) for key in wanted)
    if float in kinds and kinds <= {int, float}:
        return tolerance.allows(Decimal(str(found)), Decimal(str(wanted)))
    return bool(found == wanted)


def _integer(digits: str) -> object:
    return int(digits) if len(digits) <= MOST_DIGITS else tagged("int", digits)


def _as_json_would_store(item: dict[str, Any]) -> object:
    """A tuple as a list, and a dictionary's keys as text."""
    if item.get(KIND) == "tuple":
        return item["value"]
    if item.get(KIND) == "dict":
        return {k if isinstance(k, str) else json.dumps(k): value for k, value in item["value"]}
    return item
