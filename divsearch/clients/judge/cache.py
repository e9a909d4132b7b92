"""A judge's usable replies, on disk, by a hash of all that we can see of what made them.

Its weights cannot be seen, so a reply serves only the job that asked for it, unless `--reuse` says
otherwise.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from divsearch.core.cache import cache_folder
from divsearch.core.console import say
from divsearch.core.errors import UsageError, describe

FILE = "judge-1.sqlite3"  # The number is the format's.
LOCK_SECONDS = 60
VARIABLE = "DIVSEARCH_VERDICTS"
"""Names the file to read. Tasks make their own judges, in whichever process scores."""


@contextmanager
def judging_job(name: str, *, restart: bool, reuse: bool = False) -> Iterator[None]:
    """Verdicts serve until the block has run to its end, in this process or a later one."""
    own = cache_folder() / f"unfinished-{name}-{FILE}"
    if restart:
        _remove(own)
    elif own.exists():
        say("The judge's verdicts from the unfinished attempt at this job are used again.")
    os.environ[VARIABLE] = FILE if reuse else own.name
    try:
        yield
    finally:
        os.environ.pop(VARIABLE, None)
    _remove(own)


def check_cache() -> None:
    with _database(FILE):
        pass


def cached_replies(keys: Iterable[str]) -> dict[str, str]:
    if VARIABLE not in os.environ:
        return {}
    with _database(os.environ[VARIABLE]) as database:
        query = "SELECT key, reply FROM replies WHERE key = ?"
        found = (row for key in keys for row in database.execute(query, [key]))
        return {key: reply.decode(errors="surrogatepass") for key, reply in found}


def keep_replies(replies: Mapping[str, str]) -> None:
    # As bytes, since JSON can carry half of a character, and SQLite's text cannot.
    rows = [(key, reply.encode(errors="surrogatepass")) for key, reply in replies.items()]
    for name in {FILE, os.environ.get(VARIABLE, FILE)}:
        with _database(name) as database:
            database.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?)", rows)


def _remove(path: Path) -> None:
    if path.exists():  # A job with no judge needs no cache folder that it can write to.
        path.unlink(missing_ok=True)


@contextmanager
def _database(name: str) -> Iterator[sqlite3.Connection]:
    """Open for one transaction, so that threads and processes can share the file."""
    path = cache_folder() / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=LOCK_SECONDS)) as database, database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply BLOB)"
            )
            yield database
    except (OSError, sqlite3.Error) as error:
        raise UsageError(
            f"The judge's cache, {path}, cannot be used ({describe(error)}).",
            "Delete it, point DIVSEARCH_CACHE at a local disk, or set judge.cache=false.",
        ) from error
