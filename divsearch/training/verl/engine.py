"""The engine that samples from veRL's rollout servers."""

import asyncio
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayTaskError

from divsearch.core.errors import DivsearchError, UsageError, describe
from divsearch.core.rollout import Rollout
from divsearch.core.sampling import Sampling
from divsearch.core.stops import stop_position
from divsearch.engines.engine import OnReply, Request
from divsearch.models.chat import NEVER, Chat
from divsearch.models.vision.prompts import PicturedPrompt
from divsearch.training.verl.failures import root_cause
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


@dataclass(frozen=True)
class ServerEngine:
    client: Any
    """veRL's `LLMServerClient`."""
    chat: Chat
    max_length: int

    def generate(
        self,
        requests: Sequence[Request],
        sampling: Sampling,
        on_reply: OnReply | None = None,
    ) -> list[list[Rollout]]:
        messages = [request.messages for request in requests]
        prompts = self.chat.encode_prompts(messages, sampling)
        longest = max(map(len, prompts))
        # The server would shorten the reply, and it would pass for one that met the limit.
        if longest + (sampling.max_tokens or 0) > self.max_length:
            raise UsageError(
                f"A prompt of {longest} tokens and a reply of up to {sampling.max_tokens} exceed "
                f"the rollout server's {self.max_length}.",
                f"Raise verl.{ROLLOUT}.max_model_len, then go on with --resume.",
            )

        async def everything() -> list[list[Rollout]]:
            pairs = zip(prompts, requests, strict=True)
            return await asyncio.gather(*(self._group(p, r.seeds, sampling) for p, r in pairs))

        groups = asyncio.run(everything())
        if on_reply:
            for index, completion in enumerate(chain.from_iterable(groups)):
                on_reply(index, completion)
        return groups

    async def _group(
        self, prompt: list[int], seeds: Sequence[int], sampling: Sampling
    ) -> list[Rollout]:
        # veRL sends requests with one id to one server, whose prefix cache then has the prompt.
        route = uuid.uuid4().hex
        shown: dict[str, Any] = {"prompt_ids": prompt}
        if isinstance(prompt, PicturedPrompt):
            shown = {
                "prompt_ids": prompt.compact,
                # Once for the group, where each request would carry a copy of its own.
                "image_data": ray.put(prompt.pictures()),
                "mm_processor_kwargs": prompt.options,
            }
        return await asyncio.gather(
            *(self._reply(route, prompt, shown, seed, sampling) for seed in seeds)
        )

    async def _reply(
        self, route: str, prompt: list[int], shown: dict[str, Any], seed: int, sampling: Sampling
    ) -> Rollout:
        # Under full_determinism veRL gives the id to vLLM, which needs each to be unique.
        if self.client.config.actor_rollout_ref.rollout.full_determinism:
            route = str(seed)
        for _ in range(ATTEMPTS):
            parameters = sampling_parameters(sampling, self.chat, seed)
            try:
                output = await self.client.generate(route, sampling_params=parameters, **shown)
            except RayTaskError as error:
                if isinstance(cause := root_cause(error), DivsearchError):
                    raise
                failure = describe(cause)
                continue
            if output.stop_reason == "completed" and output.token_ids:
                return self._completion(prompt, output.token_ids, output.log_probs, sampling)
            failure = f"the rollout server gave no reply ({output.stop_reason})"
        return Rollout(text="", error=failure)

    def _completion(
        self, prompt: list[int], tokens: list[int], log_probs: list[float], sampling: Sampling
    ) -> Rollout:
        """veRL reports a stop and the limit alike, so the tokens tell which it was."""
        stopped = tokens[-1] in self.chat.stop_ids
        return Rollout(
            text=self.chat.reply_text(prompt, tokens, sampling),
            truncated=not stopped
            and stop_position(self.chat.decode(tokens), sampling.stop) is None,
            prompt=prompt,
            tokens=tuple(tokens),
            log_probs_T=np.array(log_probs, dtype=np.float64),
        )
