"""The value of a little arithmetic in LaTeX. It is exact, unless it has π or an uneven root."""

import math
from fractions import Fraction

MAX_BITS = 4000
MAX_TOKENS = 100
CLOSING = {"(": ")", "{": "}", "[": "]"}
TIMES, OVER = ("*", "\\times", "\\cdot"), ("/", "\\div")


def evaluate(tokens: list[Fraction | str]) -> Fraction | None:
    """None for anything but arithmetic, and for a value too large to hold."""
    if len(tokens) > MAX_TOKENS:
        return None
    rest = ["", *reversed(tokens)]
    try:
        value = _sum(rest)
    except (ArithmeticError, IndexError, ValueError):
        return None
    return value if rest == [""] and _bits(value) <= MAX_BITS else None


def _sum(rest: list[Fraction | str]) -> Fraction:
    value = _product(rest)
    while rest[-1] in ("+", "-"):
        value += _product(rest)
    return value


def _product(rest: list[Fraction | str]) -> Fraction:
    value = _signed(rest)
    while rest[-1] in (*TIMES, *OVER, "(", "\\pi", "\\sqrt"):
        operator = rest.pop() if rest[-1] in (*TIMES, *OVER) else "*"
        value = value / _signed(rest) if operator in OVER else value * _signed(rest)
    return value


def _signed(rest: list[Fraction | str]) -> Fraction:
    if rest[-1] in ("+", "-"):
        return -_signed(rest) if rest.pop() == "-" else _signed(rest)
    value = _atom(rest)
    if rest[-1] == "!":
        rest.pop()
        if value.denominator != 1 or value > MAX_TOKENS:
            raise ValueError
        value = Fraction(math.factorial(int(value)))
    if rest[-1] == "^":
        rest.pop()
        return _power(value, _signed(rest))
    return value


def _atom(rest: list[Fraction | str]) -> Fraction:
    token = rest.pop()
    if isinstance(token, Fraction):
        return token
    if token == "\\pi":
        return Fraction(math.pi)
    if token == "\\frac":
        return _atom(rest) / _atom(rest)
    if token == "\\sqrt":
        index = _atom(rest) if rest[-1] == "[" else Fraction(2)
        return _power(_atom(rest), 1 / index)
    if token in CLOSING:
        value = _sum(rest)
        if rest.pop() == CLOSING[token]:
            return value
    raise ValueError


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if _bits(base) * abs(exponent) > MAX_BITS:
        raise OverflowError
    if exponent.denominator == 1:
        return base**exponent.numerator
    nearly = Fraction(math.pow(base, exponent))
    simple = nearly.limit_denominator()
    is_exact = (
        exponent.denominator < 10 and simple**exponent.denominator == base**exponent.numerator
    )
    return simple if is_exact else nearly


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())
