"""The role of a data set's own assertions. They reach the candidate only through the host."""

import json
import random
from collections.abc import Iterator

from . import values, wire


class Remote:
    """An object of the candidate's. It equals nothing but itself, whatever its own class says."""

    def __init__(self, handle: tuple[int, bool]) -> None:
        vars(self).update(_number=int(handle[0]), _truth=bool(handle[1]))

    def __bool__(self) -> bool:
        return bool(self._truth)

    def __iter__(self) -> Iterator[object]:
        return iter(_call(".list", self))  # type: ignore[call-overload]

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return _call(".get", self, name)

    def __setattr__(self, name: str, value: object) -> None:
        _call(".set", self, name, value)


def _to_handle(value: object) -> object:
    if not isinstance(value, Remote):
        raise TypeError(f"a {type(value).__name__} cannot be passed to the candidate")
    return value._number


def _call(name: str, /, *arguments: object, **keywords: object) -> object:
    wire.send(wire.CALL + values.dumps([name, list(arguments), keywords], _to_handle))
    return values.loads(wire.receive(), Remote)


def _proxy(name: str) -> object:
    return lambda *arguments, **keywords: _call(name, *arguments, **keywords)


def run(prelude: str, source: str) -> None:
    """Each request is one test: the names to proxy, and the statements to run after `source`."""
    wire.send(wire.RETURNED)
    while True:
        proxies, statements = json.loads(wire.receive())
        namespace: dict[str, object] = {"__name__": "check"}
        random.seed(0)  # So that every candidate meets the same inputs.
        try:
            exec(prelude, namespace)
            exec(source, namespace)
            namespace.update({alias: _proxy(name) for alias, name in proxies.items()})
            exec(statements, namespace)
        except Exception as error:
            wire.send(wire.RAISED + ascii(error)[:200].encode())
        else:
            wire.send(wire.RETURNED)
