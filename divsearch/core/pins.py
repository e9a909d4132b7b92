"""Knowing inputs by their content, and whether a stored result still belongs to them.

A pin is an input's name with its fingerprint, or a setting's key with its value.
"""

import hashlib
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from divsearch.core.environment import cache_folder
from divsearch.core.seeds import content_hash

Pins = Mapping[str, Any]

REMEMBERED_BYTES = 1 << 20
"""A smaller file is hashed about as fast as its fingerprint is looked up."""
SECOND, CLOCK_TICK = 10**9, 20 * 10**6


def changes(stored: Pins, now: Pins) -> dict[str, tuple[Any, Any]]:
    """(stored, now) for each pin that differs. With none, a result belongs to today's inputs."""
    pairs = {name: (stored.get(name), now.get(name)) for name in (*stored, *now)}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def file_fingerprint(path: Path) -> str:
    """Its SHA-256. That of a large file is remembered until the file is written again."""
    with path.open("rb") as file:
        stat = os.fstat(file.fileno())
        # Any write moves the change time, even that of `cp -p`. Renaming its folder does not.
        state = [stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        memory = cache_folder() / "fingerprints" / content_hash(state)
        with suppress(OSError):
            if stat.st_size >= REMEMBERED_BYTES and len(known := memory.read_text()) == 64:
                return known
        # A write within the same tick of the file system's clock would leave the times alone.
        tick = CLOCK_TICK if stat.st_ctime_ns % SECOND else 2 * SECOND
        is_settled = time.time_ns() - stat.st_ctime_ns > tick
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if stat.st_size >= REMEMBERED_BYTES and is_settled:
        with suppress(OSError):  # A cache that cannot be written only costs time.
            memory.parent.mkdir(parents=True, exist_ok=True)
            memory.write_text(digest)
    return digest
