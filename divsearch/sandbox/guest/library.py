"""The role of a program whose functions are called. It answers one call after another."""

import sys

from . import values, wire
from .trailing import run_definitions

OPERATIONS = {".get": getattr, ".set": setattr, ".list": list}
"""What a check may do with a handle, besides passing it back."""


def run(prelude: str, source: str, wanted: str) -> None:
    program = sys.modules["solution"] = type(sys)("solution")
    try:
        exec(prelude, vars(program))
        run_definitions(source, wanted, vars(program))
    except BaseException as error:
        wire.send(wire.RAISED + wire.fault(error))
        raise
    kept: list[object] = []

    def to_handle(value: object) -> tuple[int, bool]:
        kept.append(value)
        return len(kept) - 1, bool(value)

    def call(name: str, arguments: list[object], keywords: dict[str, object]) -> object:
        solution = vars(program).get("Solution")
        if isinstance(solution, type) and hasattr(solution, name):
            return getattr(solution(), name)(*arguments, **keywords)
        function = OPERATIONS.get(name) or getattr(program, name)
        return function(*arguments, **keywords)  # type: ignore[operator]

    wire.send(wire.RETURNED)
    while True:
        request = wire.receive()
        try:
            result = call(*values.loads(request, kept.__getitem__))  # type: ignore[misc]
            reply = wire.RETURNED + values.dumps(result, to_handle)
        except BaseException as error:
            reply = wire.RAISED + wire.fault(error)
        wire.send(reply)
