"""The engine that samples from veRL's rollout servers."""

import asyncio
import uuid
from collections.abc import Sequence
from itertools import chain
from typing import Any

import ray
from ray.exceptions import RayActorError, RayTaskError

from divsearch.core.engine import Engine, OnReply, Request
from divsearch.core.errors import DivsearchError, UsageError, describe
from divsearch.core.rollout import NO_ROOM, Rollout
from divsearch.core.sampling import Sampling
from divsearch.models.chat import NEVER, Chat
from divsearch.models.source import ModelSource
from divsearch.models.token_groups import Continued
from divsearch.models.vision.prompts import ImagePrompt
from divsearch.training.verl.processes import root_cause
from divsearch.training.verl.settings import ROLLOUT

ATTEMPTS = 3


def sampling_parameters(sampling: Sampling, chat: Chat, seed: int) -> dict[str, Any]:
    """veRL hands these to vLLM's `SamplingParams`."""
    return {
        "max_tokens": sampling.max_tokens,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k or -1,
        "stop": list(sampling.stop),
        "stop_token_ids": list(chat.stop_ids),
        "skip_special_tokens": False,  # A stop string may be one.
        "spaces_between_special_tokens": False,
        "seed": seed,
        "logit_bias": dict.fromkeys(chat.banned_ids, NEVER) or None,
        "logprobs": True,
    }


def server_died(error: BaseException) -> DivsearchError:
    return DivsearchError(
        f"A rollout server has stopped ({describe(root_cause(error))}).",
        f"If memory ran out, lower verl.{ROLLOUT}.gpu_memory_utilization. --resume goes on.",
    )


class ServerEngine(Engine):
    """veRL starts these servers, so it is not registered, and has nothing to load."""

    name = "verl"
    gives_log_probs = True

    _client: Any
    _source: ModelSource
    _max_length: int
    _routes: dict[int, str]
    """By the hash of an episode's tokens up to the end of a turn."""

    def __init__(self, client: Any, source: ModelSource, max_length: int) -> None:
        """`client` is veRL's `LLMServerClient`."""
        super().__init__()
        self._client, self._source, self._max_length = client, source, max_length
        self._routes = {}

    def drop_kept(self) -> None:
        self._routes.clear()

    def generate(
        self,
        requests: Sequence[Request],
        sampling: Sampling,
        on_reply: OnReply | None = None,
    ) -> list[list[Rollout]]:
        messages = [request.messages for request in requests]
        prompts = self._source.chat.encode_prompts(messages, sampling)
        longest = max((len(p) for p in prompts if not isinstance(p, Continued)), default=0)
        # The server would shorten the reply, and it would pass for one that met the limit.
        if longest + (sampling.max_tokens or 0) > self._max_length:
            raise UsageError(
                f"A prompt of {longest} tokens and a reply of up to {sampling.max_tokens} exceed "
                f"the rollout server's {self._max_length}.",
                f"Raise verl.{ROLLOUT}.max_model_len, then go on with --resume.",
            )

        async def everything() -> list[list[Rollout]]:
            pairs = zip(prompts, requests, strict=True)
            return await asyncio.gather(*(self._group(p, r, sampling) for p, r in pairs))

        groups = asyncio.run(everything())
        if on_reply:
            for index, completion in enumerate(chain.from_iterable(groups)):
                on_reply(index, completion)
        return groups

    async def _group(
        self, prompt: list[int], request: Request, sampling: Sampling
    ) -> list[Rollout]:
        if len(prompt) + (sampling.max_tokens or 0) > self._max_length:
            return [NO_ROOM] * len(request.seeds)
        # veRL sends requests with one id to one server, whose prefix cache then has the prompt.
        read = hash((*prompt.opening, *prompt.known)) if isinstance(prompt, Continued) else 0
        route = self._routes.get(read) or uuid.uuid4().hex
        shown: dict[str, Any] = {"prompt_ids": prompt}
        if isinstance(prompt, ImagePrompt):
            shown = {
                "prompt_ids": prompt.compact,
                # Once for the group, where each request would carry a copy of its own.
                "image_data": ray.put(prompt.images()),
                "mm_processor_kwargs": prompt.options,
            }
        replies = await asyncio.gather(
            *(self._reply(route, prompt, shown, seed, sampling) for seed in request.seeds)
        )
        if request.is_turn:
            self._routes |= {hash((*prompt, *(each.tokens or ()))): route for each in replies}
        return replies

    async def _reply(
        self, route: str, prompt: list[int], shown: dict[str, Any], seed: int, sampling: Sampling
    ) -> Rollout:
        # Under full_determinism veRL gives the id to vLLM, which needs each to be unique.
        if self._client.config.actor_rollout_ref.rollout.full_determinism:
            route = str(seed)
        for _ in range(ATTEMPTS):
            parameters = sampling_parameters(sampling, self._source.chat, seed)
            try:
                output = await self._client.generate(route, sampling_params=parameters, **shown)
            except RayActorError as error:
                raise server_died(error) from error
            except RayTaskError as error:
                if isinstance(cause := root_cause(error), DivsearchError):
                    raise
                failure = describe(cause)
                continue
            if output.stop_reason == "completed" and output.token_ids:
                # veRL reports a stop and the limit alike, so the tokens tell which it was.
                return self._source.rollout(prompt, output.token_ids, sampling, output.log_probs)
            failure = f"the rollout server gave no reply ({output.stop_reason})"
        return Rollout(text="", error=failure)
