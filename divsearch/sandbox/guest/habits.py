"""Two habits of contest programs that confinement would break. Serving them grants nothing new."""

import builtins
import io
import os
import resource
from collections.abc import Callable
from functools import partial
from typing import Any

# The kernel serves these paths through /proc, which a sandbox lacks.
STREAMS = {
    path: number
    for number, name in enumerate(("stdin", "stdout", "stderr"))
    for path in (f"/dev/{name}", f"/dev/fd/{number}", f"/proc/self/fd/{number}")
}


def allow() -> None:
    # Like a built-in function, a `partial` does not become a method when a class keeps it.
    vars(builtins)["open"] = vars(io)["open"] = partial(_on_stream, io.open, os.dup)
    vars(os).update(open=partial(_os_open, os.open), stat=partial(_on_stream, os.stat, int))
    vars(resource)["setrlimit"] = partial(_set_limit, resource.setrlimit)


def _stream(path: object) -> int | None:
    return STREAMS.get(os.fsdecode(path)) if isinstance(path, str | bytes | os.PathLike) else None


def _on_stream(
    real: Callable[..., Any], descriptor: Callable[[int], int], /, *arguments: Any, **options: Any
) -> Any:
    if arguments and (number := _stream(arguments[0])) is not None:
        return real(descriptor(number), *arguments[1:], **options)
    return real(*arguments, **options)


def _os_open(real: Callable[..., int], /, path: Any, *arguments: Any, **options: Any) -> int:
    number = _stream(path)
    return real(path, *arguments, **options) if number is None else os.dup(number)


def _set_limit(real: Callable[..., None], kind: int, limits: tuple[int, int], /) -> None:
    """A program that asks for more than it may have, such as an endless stack, gets the most."""
    _, most = resource.getrlimit(kind)
    if most != resource.RLIM_INFINITY:
        soft, hard = (wanted if 0 <= wanted <= most else most for wanted in limits)
        limits = soft, hard
    real(kind, limits)
