"""Sending requests over open connections, with retries, a bounded number at a time."""

import asyncio
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import openai
from pydantic import BaseModel

from divsearch.clients.failures import Failure, Fault
from divsearch.core.endpoint_options import EndpointOptions
from divsearch.core.rollout import GIVEN_UP

CONNECT_SECONDS = 10
FAILURES_BEFORE_A_CHECK = 3

Body = Mapping[str, Any]
ReplyT = TypeVar("ReplyT", bound=BaseModel)


@dataclass(frozen=True, repr=False)
class Session:
    client: openai.AsyncOpenAI
    options: EndpointOptions
    key: str | None
    extra_body: Body

    async def send(
        self, path: str, body: Body | None, schema: type[ReplyT], *, is_check: bool = False
    ) -> ReplyT | Failure:
        """The package retries connections and statuses. An unusable reply is retried here."""
        for _ in range(1 + self.options.retries):
            try:
                return schema.model_validate(json.loads(await self._fetch(path, body, is_check)))
            except openai.APIError as error:
                return Failure.of(error, self.key)
            except (ValueError, RecursionError) as error:
                unusable = Failure.of(error, self.key)
        return unusable

    async def _fetch(self, path: str, body: Body | None, is_check: bool) -> str:
        options = self.options
        seconds = min(options.timeout, options.check_timeout) if is_check else options.timeout
        settings: openai.RequestOptions = {
            "timeout": openai.Timeout(seconds, connect=min(seconds, CONNECT_SECONDS)),
            "headers": {"Authorization": f"Bearer {self.key}" if self.key else openai.omit},
        }
        if body is None:
            return await self.client.get(path, cast_to=str, options=settings)
        fields = {k: v for k, v in {**body, **self.extra_body}.items() if v is not None}
        return await self.client.post(path, cast_to=str, body=fields, options=settings)

    async def send_each(
        self,
        path: str,
        bodies: Iterable[Body],
        count: int,
        schema: type[ReplyT],
        check: Body,
        on_outcome: Callable[[int, ReplyT | Failure], None] | None,
    ) -> list[ReplyT | Failure]:
        outcomes: dict[int, ReplyT | Failure] = {}
        pending, failures_in_a_row = iter(enumerate(bodies)), 0

        async def work() -> Failure | None:
            """Returns early, with the cause, if the server is down."""
            nonlocal failures_in_a_row
            for index, body in pending:
                outcome = outcomes[index] = await self.send(path, body, schema)
                if on_outcome:
                    on_outcome(index, outcome)
                # A refusal, say of a prompt that is too long, still shows that the server is up.
                is_up = not isinstance(outcome, Failure) or outcome.fault is Fault.REQUEST
                failures_in_a_row = 0 if is_up else failures_in_a_row + 1
                if failures_in_a_row >= FAILURES_BEFORE_A_CHECK:
                    verdict = await self.send(path, check, schema, is_check=True)
                    if not isinstance(verdict, Failure):
                        failures_in_a_row = 0
                    elif failures_in_a_row >= FAILURES_BEFORE_A_CHECK:  # Nor did another get by.
                        return verdict
            return None

        workers = [asyncio.create_task(work()) for _ in range(self.options.concurrency)]
        try:
            for worker in asyncio.as_completed(workers):
                if down := await worker:
                    rest = Failure(down.fault, f"{GIVEN_UP}: {down.reason}")
                    return [outcomes.get(index, rest) for index in range(count)]
            return [outcomes[index] for index in range(count)]
        finally:
            for task in workers:
                task.cancel()
            await asyncio.wait(workers)
