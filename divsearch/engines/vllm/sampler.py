"""Sampling from a vLLM that has started."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

import numpy as np

from divsearch.core.engine import OnReply, Request
from divsearch.core.errors import DivsearchError, UsageError, describe
from divsearch.core.rollout import Rollout
from divsearch.core.sampling import Sampling
from divsearch.engines.vllm.adapter import Adapter
from divsearch.engines.vllm.engine import logprobs_mode
from divsearch.models.chat import NEVER, Chat
from divsearch.models.vision.prompts import PicturedPrompt

MOST_QUEUED = 4096
"""Enough to keep vLLM's batches full, without a copy of the prompt for every reply to come."""
MOST_QUEUED_WITH_PICTURES = 512


@dataclass(frozen=True)
class VllmSampler:
    """Each reply is a request of its own, since vLLM's `n` derives its seeds from one."""

    llm_engine: Any
    chat: Chat
    adapter: Adapter | None

    def generate(
        self,
        requests: Sequence[Request],
        sampling: Sampling,
        on_reply: OnReply | None = None,
    ) -> list[list[Rollout]]:
        from vllm.v1.engine.exceptions import EngineDeadError

        if sampling.max_tokens is None:
            raise ValueError("sampling.max_tokens must be resolved before sampling")
        messages = [request.messages for request in requests]
        prompts = self.chat.encode_prompts(messages, sampling)
        self._check_room(max(map(len, prompts)), sampling.max_tokens)
        jobs = [(p, seed) for p, r in zip(prompts, requests, strict=True) for seed in r.seeds]
        finished: dict[int, Rollout] = {}
        try:
            for index, output in self._outputs(jobs, sampling):
                finished[index] = self._completion(jobs[index][0], output, sampling)
                if on_reply:
                    on_reply(index, finished[index])
        except EngineDeadError as error:
            raise DivsearchError(
                f"vLLM stopped while sampling ({describe(error)}).",
                "Its log above has the cause. If that is memory, lower "
                "engine.gpu_memory_utilization.",
            ) from error
        completions = (finished[index] for index in range(len(jobs)))
        return [[next(completions) for _ in request.seeds] for request in requests]

    def _check_room(self, prompt_tokens: int, max_tokens: int) -> None:
        """vLLM would cut such a reply short, and say only that it reached its limit."""
        room = self.llm_engine.model_config.max_model_len
        if prompt_tokens + max_tokens > room:
            raise UsageError(
                f"A prompt of {prompt_tokens} tokens and a reply of up to {max_tokens} exceed the "
                f"{room} that vLLM can hold.",
                "Lower sampling.max_tokens, or raise engine.tensor_parallel_size.",
            )

    def _outputs(
        self, jobs: Sequence[tuple[list[int], int]], sampling: Sampling
    ) -> Iterator[tuple[int, Any]]:
        """(job, its `CompletionOutput`) as each ends. `LLM.generate` would wait for them all."""
        from vllm import SamplingParams
        from vllm.lora.request import LoRARequest
        from vllm.sampling_params import RequestOutputKind

        engine = self.llm_engine
        has_log_probs = logprobs_mode(sampling) == engine.model_config.logprobs_mode
        shared = sampling_arguments(sampling, self.chat) | {
            "logprobs": 0 if has_log_probs else None,  # 0 is the sampled token's alone.
            "output_kind": RequestOutputKind.FINAL_ONLY,
        }
        lora = self.adapter and LoRARequest("adapter", 1, str(self.adapter.folder))
        inputs = self._inputs([prompt for prompt, _ in jobs])
        waiting = enumerate(zip(inputs, (seed for _, seed in jobs), strict=True))
        most = MOST_QUEUED_WITH_PICTURES if self.chat.vision else MOST_QUEUED
        while True:
            room = most - engine.get_num_unfinished_requests()
            for index, (prompt, seed) in islice(waiting, room):
                parameters = SamplingParams(seed=seed, **shared)
                engine.add_request(str(index), prompt, parameters, lora_request=lora)
            if not engine.has_unfinished_requests():
                return
            for output in engine.step():
                yield int(output.request_id), output.outputs[0]

    def _inputs(self, prompts: Sequence[list[int]]) -> Iterator[Any]:
        """Each is rendered as it is sent, since vLLM's cache of pictures mirrors its engine's."""
        from vllm.inputs import TokensPrompt, tokens_input

        for _, siblings in groupby(prompts, key=id):
            first, *rest = siblings
            if not isinstance(first, PicturedPrompt):
                yield from map(tokens_input, [first, *rest])
                continue
            pictures = list(first.pictures())
            for _ in [first, *rest]:
                prompt = TokensPrompt(
                    prompt_token_ids=first.compact,
                    multi_modal_data={"image": pictures},
                    mm_processor_kwargs=dict(first.options),
                )
                yield self.llm_engine.renderer.render_cmpl([prompt])[0]

    def _completion(self, prompt: list[int], output: Any, sampling: Sampling) -> Rollout:
        if output.finish_reason not in ("stop", "length"):
            return Rollout(text="", error=f"vLLM ended the reply with '{output.finish_reason}'")
        tokens = tuple(output.token_ids)
        log_probs_T = None
        if output.logprobs is not None:
            steps = zip(tokens, output.logprobs, strict=True)
            log_probs_T = np.array([step[token].logprob for token, step in steps])
        return Rollout(
            text=self.chat.reply_text(prompt, tokens, sampling),
            truncated=output.finish_reason == "length",
            tokens=tokens,
            log_probs_T=log_probs_T,
        )


def sampling_arguments(sampling: Sampling, chat: Chat) -> dict[str, Any]:
    return {
        "logit_bias": dict.fromkeys(chat.banned_ids, NEVER) or None,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k or 0,
        "max_tokens": sampling.max_tokens,
        "stop_token_ids": list(chat.stop_ids),
        "stop": list(sampling.stop),
        "skip_special_tokens": False,  # A stop string may be one.
        "spaces_between_special_tokens": False,
        "detokenize": bool(sampling.stop),  # We decode; vLLM needs text only to see a stop string.
    }
