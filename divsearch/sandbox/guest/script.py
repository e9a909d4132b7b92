"""The role of a program that reads standard input and writes standard output."""

import atexit
import marshal
import os
import sys
from contextlib import suppress
from types import CodeType

from . import wire
from .trailing import FILE, compile_program


def run(prelude: str | CodeType, source: str | CodeType) -> None:
    """Given text, it only compiles, and prints the order that the later runs get."""
    try:
        _run(prelude, source)
    except BaseException as error:
        os.write(1, wire.FAULT + wire.fault(error))
        raise


def _run(prelude: str | CodeType, source: str | CodeType) -> None:
    if isinstance(prelude, str) and isinstance(source, str):
        os.write(1, marshal.dumps([compile(prelude, FILE, "exec"), compile_program(source)]))
        return
    os.close(wire.CHANNEL)
    main = sys.modules["__main__"] = type(sys)("__main__")
    with suppress(SystemExit):  # Whatever its status, the program has finished.
        exec(prelude, vars(main))
        exec(source, vars(main))

    # What a program can notice of the interpreter's shutdown, which in full is slow.
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.__stdout__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    vars(main).clear()
