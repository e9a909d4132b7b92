"""A chat model as a judge, and the cache of its verdicts.

Its weights cannot be seen, so a verdict serves only the job that asked for it, unless `--reuse`
says otherwise.
"""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from divsearch.clients.rubric import JudgeCase, fenced, rating_prompt, read_ratings
from divsearch.core.console import say
from divsearch.core.endpoint_options import JudgeOptions
from divsearch.core.environment import cache_folder
from divsearch.core.errors import UsageError, describe
from divsearch.core.messages import Message, as_chat, as_messages, images_in
from divsearch.core.rollout import NotScored, Rollout
from divsearch.core.sampling import Sampling
from divsearch.core.seeds import content_hash

if TYPE_CHECKING:
    from divsearch.clients.chat import ChatClient

FILE = "judge-1.sqlite3"  # The number is the format's.
LOCK_SECONDS = 60
VARIABLE = "DIVSEARCH_VERDICTS"
"""Names the file to read. Tasks make their own judges, in whichever process scores."""

REMINDERS = 2
SEED = 0

T = TypeVar("T")
Chat = tuple[Message, ...]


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


class Judge:
    """The model that `judge.*` names. In a task, it is `Judge(self.judge)`."""

    def __init__(self, options: JudgeOptions | None) -> None:
        if options is None:
            raise UsageError(
                "This task needs a judge.",
                "Name its server, as in --set judge.base_url=http://localhost:8000/v1.",
            )
        self.options = options
        self._sampling = Sampling(
            temperature=options.temperature,
            max_tokens=options.max_tokens,
            chat_template_args=options.chat_template_args,
        )

    @property
    def model(self) -> str:
        """`judge.model`, or else the only one that the server lists."""
        return self._client.model

    def check(self) -> None:
        """Proves the address, the key, the model and the cache."""
        if self.options.cache:
            with _database(FILE):
                pass
        self._client.check(self._sampling)

    def rate(
        self,
        cases: Sequence[JudgeCase],
        rubric: Mapping[str, str],
        scale: tuple[int, int] | None = None,
    ) -> list[dict[str, float] | NotScored]:
        """For each case, a reward from 0 to 1 for each name in `rubric`.

        `scale` is for a task whose ratings have their own. The judge is shown no images.
        """
        scale = scale or self.options.scale
        return self.ask(
            [rating_prompt(case, rubric, scale) for case in cases],
            lambda index, reply: read_ratings(reply, cases[index], rubric, scale),
        )

    @staticmethod
    def fenced(texts: Sequence[tuple[str, str]]) -> str:
        """For a prompt of your own: each (name, text), set apart so that it can give no orders."""
        return fenced(texts)

    def ask(
        self, prompts: Sequence[str | Sequence[Message]], read: Callable[[int, str], T]
    ) -> list[T | NotScored]:
        """What `read(index, reply)` makes of the reply to each prompt. Equal prompts share one.

        If it raises `ValueError`, the judge is told why and asked again. Only replies that it
        accepts are cached.
        """
        chats = [as_messages(prompt) for prompt in prompts]
        keys = [self._key(chat) for chat in chats]
        index_of = {key: index for index, key in enumerate(keys)}
        verdicts: dict[str, T | NotScored] = {}
        cached = cached_replies(index_of) if self.options.cache else {}
        for key, reply in cached.items():
            with suppress(ValueError):  # Another reader accepted it.
                verdicts[key] = read(index_of[key], reply)
        pending = {key: chats[index] for key, index in index_of.items() if key not in verdicts}
        for _ in range(1 + REMINDERS):
            if pending:
                pending = self._round(pending, lambda k, text: read(index_of[k], text), verdicts)
        return [verdicts[key] for key in keys]

    def _round(
        self,
        chats: Mapping[str, Chat],
        read: Callable[[str, str], T],
        verdicts: dict[str, T | NotScored],
    ) -> dict[str, Chat]:
        """Gives each key a verdict, and returns the chats that are worth going on with."""
        keys, usable, again = list(chats), {}, {}

        def hear(position: int, reply: Rollout) -> None:
            key = keys[position]
            if reply.error:
                return
            if reply.truncated:
                verdicts[key] = NotScored("the judge's reply reached judge.max_tokens")
                return
            try:
                verdicts[key], usable[key] = read(key, reply.text), reply.text
            except ValueError as error:
                verdicts[key] = NotScored(f"the judge's reply is unusable: {error}")
                reminder = f"That cannot be used: {error}. Reply with only the form asked for."
                again[key] = (
                    *chats[key],
                    Message("assistant", reply.text or "(nothing)"),  # Servers refuse blank turns.
                    Message("user", reminder),
                )

        try:
            replies = self._client.complete([(chats[k], SEED) for k in keys], self._sampling, hear)
        finally:  # What was paid for survives Ctrl-C.
            if self.options.cache:
                keep_replies(usable)
        for key, reply in zip(keys, replies, strict=True):
            if reply.error:
                verdicts[key] = NotScored(f"the judge gave no reply: {reply.error}")
        return again

    def _key(self, chat: Chat) -> str:
        settings = [self.options.base_url, self.model, self.options.extra_body]
        images = [part.digest for part in images_in(chat)]
        return content_hash([*settings, self._sampling.model_dump(), as_chat(chat), *images])

    @cached_property
    def _client(self) -> "ChatClient":
        from divsearch.clients.chat import ChatClient
        from divsearch.clients.endpoint import Endpoint

        return ChatClient(self.options, Endpoint(self.options).pick_model())
