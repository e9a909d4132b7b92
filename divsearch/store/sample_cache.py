"""Replies that a model has already given, so that none is paid for twice."""

import json
import threading
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Self

import numpy as np

from divsearch.core.errors import DivsearchError, describe
from divsearch.core.reply import ToolCall
from divsearch.core.rollout import Rollout
from divsearch.store.folders import home
from divsearch.store.formats import FORMAT

KEPT = (
    "text",
    "truncated",
    "tokens",
    "log_probs_T",
    "entropy",
    "untried",
    "reasoning",
    "reasoning_field",
    "reported_tokens",
    "reported_prompt_tokens",
)


def samples_folder() -> Path:
    return home() / ".divsearch" / f"samples-{FORMAT}"


def discard_caches(prefix: str) -> None:
    for path in samples_folder().glob(f"{prefix}-*.txt"):
        path.unlink(missing_ok=True)


class SampleCache:
    """One model's replies under one sampling, as lines of `KEY JSON` that are only ever added.

    The last line of a key counts. A line that a kill cut short is passed over.
    """

    def __init__(self, name: str) -> None:
        self._path = samples_folder() / f"{name}.txt"
        self._places: dict[bytes, int] = {}
        self._lock = threading.Lock()  # A server's replies arrive on another thread.

    def __enter__(self) -> Self:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # Unbuffered, so that each line is one write, which another process cannot split.
            self._writer = self._path.open("ab", buffering=0)
            self._reader = self._path.open("rb")
        except OSError as error:
            raise self._unusable(error) from error
        place = 0
        for line in self._reader:
            if line.endswith(b"}\n"):
                self._places[line.partition(b" ")[0]] = place
            place += len(line)
        if place and not line.endswith(b"\n"):
            self._write(b"\n")
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._writer.close()
        self._reader.close()

    def get(self, key: str) -> Rollout | None:
        """Only what was there when the cache was opened."""
        if (place := self._places.get(key.encode())) is None:
            return None
        self._reader.seek(place)
        with suppress(KeyError, TypeError, ValueError):
            fields = json.loads(self._reader.readline().partition(b" ")[2])
            for name, kind in (("tokens", tuple), ("log_probs_T", np.array)):
                fields[name] = None if fields[name] is None else kind(fields[name])
            fields["tool_calls"] = tuple(ToolCall(**call) for call in fields["tool_calls"])
            return Rollout(**fields)
        return None

    def put(self, key: str, rollout: Rollout) -> None:
        fields = {name: getattr(rollout, name) for name in KEPT}
        fields["tool_calls"] = list(map(asdict, rollout.tool_calls))
        text = json.dumps(fields, default=np.ndarray.tolist, separators=(",", ":"))
        self._write(f"{key} {text}\n".encode())

    def _write(self, line: bytes) -> None:
        try:
            with self._lock:
                if not self._writer.closed:
                    self._writer.write(line)
        except OSError as error:
            raise self._unusable(error) from error

    def _unusable(self, error: OSError) -> DivsearchError:
        return DivsearchError(
            f"The sample cache {self._path} cannot be written ({describe(error)}).",
            "Make room, or work in another folder with DIVSEARCH_HOME.",
        )
