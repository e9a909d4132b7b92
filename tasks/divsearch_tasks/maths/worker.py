"""The process in which math-verify runs. It is a script, and imports nothing of ours.

math-verify's own time-out is an alarm, which works on the main thread alone and cannot interrupt
one long multiplication. Here the kernel ends the whole process when a request's CPU time is spent.
"""

import json
import re
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from multiprocessing.connection import Connection
from typing import Any

MEMORY_LIMIT = 2 << 30
FEWEST_PLACES = 6
FLOAT_ERROR = 1e-15
DIGITS = 500
"""To which two expressions are worked out before they count as equal."""


def parsed(latex: str) -> list[Any]:
    """The expression, if it can be read, and then the text."""
    from math_verify import LatexExtractionConfig, parse

    usual = LatexExtractionConfig().normalization_config
    config = LatexExtractionConfig(
        boxed_match_priority=0, normalization_config=replace(usual, units=False)
    )
    found = parse(
        f"\\boxed{{{latex}}}", [config], extraction_mode="first_match", parsing_timeout=None
    )
    # Of a list that it cannot read, math-verify takes whatever follows the last `=`.
    is_cut = (
        found
        and re.search(r"=.*(?:[,;]|\band\b|\bor\b).*=", latex)
        and not getattr(found[0], "is_iterable", 0)
    )
    return found[1:] if is_cut and not getattr(found[0], "is_Boolean", 0) else found


def equal(gold: str, answer: str) -> bool:
    from math_verify import verify

    wanted, given = parsed(gold), parsed(answer)
    if " or " in answer and " or " not in gold:
        given += _as_union(given)
    return bool(verify(wanted, given, allow_set_relation_comp=True, timeout_seconds=None))


def _as_union(found: list[Any]) -> list[Any]:
    """The set that `x < 0 or x > 1` describes, if that is the answer's form."""
    import sympy

    try:
        (_,) = found[0].free_symbols
        is_ranges = all(part.is_Relational or part.is_Boolean for part in found[0].args)
        return [sympy.Union(*(part.as_set() for part in found[0].args))] if is_ranges else []
    except Exception:
        return []


def _tighten_numbers() -> None:
    """math-verify compares by absolute error, so to it all tiny numbers are equal.

    No option changes that. Every comparison, in a set or a matrix too, goes through this function.
    """
    import sympy
    from math_verify import grader

    loose = grader.sympy_numeric_eq

    def strict(a: Any, b: Any, *precision: int) -> bool:
        if any(side.is_Matrix or side.has(sympy.UnevaluatedExpr) for side in (a, b)):
            return bool(loose(a, b, *precision))
        return all(isinstance(side, sympy.Expr) for side in (a, b)) and _same_value(a, b)

    grader.sympy_numeric_eq = strict


def _same_value(a: Any, b: Any) -> bool:
    """Equal, or one is the other rounded to six or more places."""
    import sympy

    gap = _exact(a) - _exact(b)
    if gap == 0 or not gap.is_number:
        return bool(gap == 0)
    try:
        size = abs(gap.evalf(strict=True, maxn=DIGITS))
    except sympy.PrecisionExhausted:  # No digit of it could be told from 0.
        return True
    if not size.is_finite:
        return False
    decimals = [Decimal(str(side)).normalize() for side in (a, b) if side.is_Float]
    for decimal in decimals:
        places, scale = -int(decimal.as_tuple().exponent), abs(float(decimal))
        allowed = min(max(0.5 * 10.0**-places, scale * FLOAT_ERROR), scale / 1000)
        if places >= FEWEST_PLACES and size <= allowed:
            return True
    return bool(size == 0)


def _exact(value: Any) -> Any:
    import sympy

    return value.xreplace({x: sympy.Rational(str(x)) for x in value.atoms(sympy.Float)}).doit()


def form(latex: str) -> str | None:
    """One spelling for the many ways of writing a value, or None if it cannot be read."""
    try:
        return _spelling(parsed(latex)[0])
    except Exception:  # SymPy raises many kinds on expressions that make no sense.
        return None


def as_float(latex: str) -> float | None:
    """None unless it is one real number."""
    try:
        return float(parsed(latex)[0])
    except Exception:
        return None


def _spelling(value: Any) -> str:
    import sympy

    if isinstance(value, str):
        return "".join(value.split())
    if isinstance(value, sympy.Eq) and value.lhs.is_Symbol and not value.rhs.free_symbols:
        return _spelling(value.rhs)
    if isinstance(value, sympy.FiniteSet):
        return "{" + ", ".join(sorted(set(map(_spelling, value.args)))) + "}"
    if isinstance(value, sympy.Tuple):
        return "(" + ", ".join(map(_spelling, value.args)) + ")"
    if isinstance(value, sympy.core.relational.Relational):
        return f"{_spelling(value.lhs)} {value.rel_op} {_spelling(value.rhs)}"
    exact = _exact(value)
    return str(exact.expand() if isinstance(exact, sympy.Expr | sympy.MatrixBase) else exact)


JOBS: dict[str, Callable[..., Any]] = {"equal": equal, "form": form, "value": as_float}


def _problem_at_start() -> str | None:
    """math-verify calls every answer wrong when its parser is broken, so try it on a right one."""
    try:
        _tighten_numbers()
        if equal(r"\frac{x + 1}{\sqrt{4}}", "0.5 x + 2^{-1}") and not equal("2^{-70}", "2^{-80}"):
            return None
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "it fails a known comparison"


def serve(connection: Connection, seconds: float) -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A signal that the parent ignores or blocks would be ignored or blocked here too.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    with suppress(ValueError):  # macOS has no such limit, and the user's may be lower.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, MEMORY_LIMIT))
    connection.send_bytes(json.dumps(_problem_at_start()).encode())
    while True:
        job, *texts = json.loads(connection.recv_bytes())
        signal.setitimer(signal.ITIMER_PROF, seconds)
        result = JOBS[job](*texts)
        signal.setitimer(signal.ITIMER_PROF, 0)
        connection.send_bytes(json.dumps(result).encode())


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])), float(sys.argv[2]))
