"""Values as JSON, so that no behaviour crosses from one process to another.

What JSON lacks is an object `{KIND: name, "value": ...}`. A subclass of a plain type crosses as
that type, and anything else as a handle on an object that stays where it is.
"""

import json
from collections.abc import Callable

KIND = "\0"

_SCALARS = {type(None), bool, int, float, str}
_BUILDERS: dict[str, Callable[..., object]] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
    "bytes": bytes,
    "complex": lambda parts: complex(*parts),
    "int": int,
}


def tagged(kind: str, value: object) -> dict[str, object]:
    return {KIND: kind, "value": value}


def dumps(value: object, to_handle: Callable[[object], object]) -> bytes:
    def plain(value: object) -> object:
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, list):
            return value if set(map(type, value)) <= _SCALARS else [plain(item) for item in value]
        if isinstance(value, dict):
            return tagged("dict", [[plain(key), plain(item)] for key, item in value.items()])
        for kind in (tuple, set, frozenset, bytes):
            if isinstance(value, kind):
                return tagged(kind.__name__, plain(list(value)))
        if isinstance(value, complex):
            return tagged("complex", [value.real, value.imag])
        number = _as_number(value)
        return tagged("handle", to_handle(value)) if number is None else number

    return json.dumps(plain(value), separators=(",", ":")).encode()


def loads(text: bytes, from_handle: Callable[..., object]) -> object:
    builders = _BUILDERS | {"handle": from_handle}
    return json.loads(
        text, object_hook=lambda item: builders[item[KIND]](item["value"]) if KIND in item else item
    )


def _as_number(value: object) -> object:
    """The built-in number that equals a NumPy scalar, a Decimal or a Fraction, if there is one."""
    if type(value).__module__ not in ("numpy", "decimal", "fractions") or hasattr(value, "__len__"):
        return None
    for kind in (bool,) if type(value).__name__.startswith("bool") else (int, float):
        try:
            if (number := kind(value)) == value:  # type: ignore[arg-type, call-overload]
                return number
        except (ArithmeticError, TypeError, ValueError):
            continue
    return None
