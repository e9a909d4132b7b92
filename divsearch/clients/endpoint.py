"""One OpenAI-compatible server, for code that is not asynchronous."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import openai
from anyio.from_thread import start_blocking_portal
from pydantic import BaseModel

from divsearch.clients.failures import Failure, Fault
from divsearch.clients.keys import read_key
from divsearch.clients.session import Body, ReplyT, Session
from divsearch.core.endpoint_options import EndpointOptions
from divsearch.core.errors import UsageError
from divsearch.core.secrets import reveal

MODELS_SHOWN = 8

T = TypeVar("T")


class _Model(BaseModel):
    id: str
    root: Any = None


class _Models(BaseModel):
    data: list[_Model]


@dataclass(frozen=True)
class Endpoint:
    """Holds neither the key nor a connection, so it can be shared by threads, and pickled."""

    options: EndpointOptions

    def listed_models(self) -> dict[str, str | None]:
        """Each name, with what it was loaded from if the server says, as vLLM does."""
        listing = self._run(lambda session: session.send("models", None, _Models, is_check=True))
        if isinstance(listing, Failure):
            raise listing.as_error(self.options)
        return {m.id: m.root if isinstance(m.root, str) else None for m in listing.data}

    def pick_model(self) -> str:
        """`options.model`, else the only one that is served."""
        if self.options.model:
            return self.options.model
        names = list(self.listed_models())
        if len(names) == 1:
            return names[0]
        shown = ", ".join(names[:MODELS_SHOWN]) + ", ..." * (len(names) > MODELS_SHOWN)
        raise UsageError(
            f"The server at {self.options.base_url} lists {len(names)} models"
            + (f": {shown}." if names else "."),
            f"Name one with --set {self.options.section}.model=NAME.",
        )

    def check(self, path: str, body: Body, schema: type[ReplyT]) -> ReplyT:
        """The reply to a small request, or an error that says what to mend."""
        reply = self._run(lambda session: session.send(path, body, schema, is_check=True))
        if isinstance(reply, Failure):
            raise reply.as_error(self.options)
        return reply

    def accepts(self, path: str, body: Body, schema: type[ReplyT]) -> bool:
        """False if the server refuses the request itself. Any other failure is an error."""
        reply = self._run(lambda session: session.send(path, body, schema, is_check=True))
        if isinstance(reply, Failure) and reply.fault is not Fault.REQUEST:
            raise reply.as_error(self.options)
        return not isinstance(reply, Failure)

    def post_each(
        self,
        path: str,
        bodies: Iterable[Body],
        count: int,
        schema: type[ReplyT],
        *,
        check: Body,
        on_outcome: Callable[[int, ReplyT | Failure], None] | None = None,
    ) -> list[ReplyT | Failure]:
        """An outcome for each body, in order. `on_outcome` hears each at once, on another thread.

        The `count` bodies are made only as they are sent, since pictures make them large.
        When several fail in a row, `check` is sent. If that fails too, the rest are given up.
        """
        return self._run(
            lambda session: session.send_each(path, bodies, count, schema, check, on_outcome)
        )

    def _run(self, work: Callable[[Session], Awaitable[T]]) -> T:
        options = self.options
        key, url = read_key(options), reveal(options.base_url, f"{options.section}.base_url")
        extra_body = reveal(options.extra_body, f"{options.section}.extra_body")

        async def in_session() -> T:
            # Given no key, the package would take OPENAI_API_KEY by itself.
            async with openai.AsyncOpenAI(
                base_url=url,
                api_key=key or "unused",
                max_retries=options.retries,
            ) as client:
                return await work(Session(client, options, key, extra_body))

        # A loop of its own, since the caller's thread may be running one. Ctrl-C cancels it.
        with start_blocking_portal() as portal:
            return portal.call(in_session)
