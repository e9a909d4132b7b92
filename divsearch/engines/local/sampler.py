"""Sampling batches of replies from a loaded model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from divsearch.core.engine import OnReply, Request
from divsearch.core.errors import UsageError
from divsearch.core.rollout import Rollout
from divsearch.core.sampling import Sampling
from divsearch.engines.local.replies import Replies
from divsearch.models.chat import Chat
from divsearch.models.memory import Memory
from divsearch.models.policy import Policy
from divsearch.models.shared_prompt.activations import ActivationCache
from divsearch.models.shared_prompt.decoder import GraphedDecoder, SharedDecoder
from divsearch.models.vision.prompts import ImageInputs


def generate_sharing(decoder: SharedDecoder, replies: Replies) -> None:
    replies.extend(decoder.start())
    while not replies.finished:
        rows = replies.open_rows
        replies.extend(decoder.advance(rows, replies.last_tokens_R[rows]))


def generate_recording(
    decoder: SharedDecoder,
    replies: Replies,
    prompts: Sequence[Sequence[int]],
    activations: ActivationCache,
) -> None:
    with activations.recording(sum(map(len, prompts))) as places:
        replies.extend(decoder.start())
    ends = np.cumsum(list(map(len, prompts)))
    for prompt, own in zip(prompts, np.split(places, ends[:-1]), strict=True):
        activations.name(own, prompt)
    fed: list[list[int]] = [[] for _ in decoder.rows]
    while not replies.finished:
        rows = replies.open_rows
        with activations.recording(len(rows)) as places:
            replies.extend(decoder.advance(rows, replies.last_tokens_R[rows]))
        for row, place in zip(decoder.rows.tolist(), places.tolist(), strict=True):
            fed[row].append(place)
    for row, tokens in enumerate(replies.tokens()):
        activations.name(
            np.array(fed[row], dtype=np.int64), prompts[row * len(prompts) // len(fed)], tokens
        )


def generate_plainly(
    model: Any, prompts: Sequence[Sequence[int]], replies: Replies, max_tokens: int
) -> None:
    """`generate` keeps the model's cache, whatever its kind, while `replies` picks each token."""
    longest = max(map(len, prompts))
    tokens_RL = torch.tensor([[0] * (longest - len(p)) + list(p) for p in prompts]).to(model.device)
    real_RL = torch.tensor([[0] * (longest - len(p)) + [1] * len(p) for p in prompts])

    def force_our_choice(_: Tensor, logits_RV: Tensor) -> Tensor:
        if not replies.finished:  # Some devices let `generate` run a step past its stop.
            replies.extend(logits_RV[replies.open_rows])
        return torch.zeros_like(logits_RV).scatter_(1, replies.last_tokens_R[:, None], 1.0)

    def all_finished(tokens: Tensor, _: Tensor, **__: Any) -> Tensor:
        return torch.full((len(tokens),), replies.finished, device=tokens.device)

    # A setting left unset would be inherited from the checkpoint, so its config steps aside.
    own_config, model.generation_config = model.generation_config, GenerationConfig()
    try:
        model.generate(
            input_ids=tokens_RL,
            **ImageInputs.of(prompts, model.device).plain_arguments(tokens_RL, model.config),
            attention_mask=real_RL.to(model.device),
            generation_config=GenerationConfig(
                do_sample=False, max_new_tokens=max_tokens, use_cache=True, pad_token_id=0
            ),
            logits_processor=LogitsProcessorList([force_our_choice]),
            stopping_criteria=StoppingCriteriaList([all_finished]),
        )
    finally:
        model.generation_config = own_config


@dataclass(frozen=True)
class _Job:
    """Some of the replies to one request."""

    request: int
    prompt: Sequence[int]
    seeds: Sequence[int]


@dataclass(frozen=True)
class Sampler:
    policy: Policy
    chat: Chat
    batch_tokens: int | None = None
    """By default, what fits beside the weights."""
    graphs: bool = True
    activations: ActivationCache | None = None

    def generate(
        self,
        requests: Sequence[Request],
        sampling: Sampling,
        on_reply: OnReply | None = None,
    ) -> list[list[Rollout]]:
        messages = [request.messages for request in requests]
        prompts = self.chat.encode_prompts(messages, sampling)
        return self.complete(prompts, [r.seeds for r in requests], sampling, on_reply)

    def complete(
        self,
        prompts: Sequence[Sequence[int]],
        seeds: Sequence[Sequence[int]],
        sampling: Sampling,
        on_reply: OnReply | None = None,
    ) -> list[list[Rollout]]:
        """`generate`, for prompts that are tokens already."""
        max_tokens = sampling.max_tokens
        if max_tokens is None:
            raise ValueError("sampling.max_tokens must be resolved before sampling")
        longest = max(map(len, prompts))
        if self.chat.context and longest + max_tokens > self.chat.context:
            raise UsageError(
                f"A prompt of {longest} tokens and a reply of up to {max_tokens} exceed the "
                f"model's {self.chat.context}.",
                "Lower sampling.max_tokens.",
            )
        results: list[list[Rollout]] = [[] for _ in prompts]
        starts = list(accumulate(map(len, seeds), initial=0))
        for jobs in self._batches(prompts, seeds, max_tokens):
            owners = [job.request for job in jobs for _ in job.seeds]
            for owner, reply in zip(owners, self._sample(jobs, sampling, max_tokens), strict=True):
                if on_reply:
                    on_reply(starts[owner] + len(results[owner]), reply)
                results[owner].append(reply)
        return results

    def _batches(
        self, prompts: Sequence[Sequence[int]], seeds: Sequence[Sequence[int]], max_tokens: int
    ) -> Iterator[list[_Job]]:
        """Jobs with equally many replies, whose padded caches fit in `batch_tokens`."""
        longest = max(map(len, prompts))
        shared = self.policy.shares_prompt
        budget = self.batch_tokens or Memory.of(self.policy).sampling_tokens()
        per_job, per_reply = (longest, max_tokens) if shared else (0, longest + max_tokens)
        most_replies = max(1, (budget - per_job) // per_reply)
        by_size: dict[int, list[_Job]] = {}
        for index, (prompt, own_seeds) in enumerate(zip(prompts, seeds, strict=True)):
            for start in range(0, len(own_seeds), most_replies):
                some = own_seeds[start : start + most_replies]
                by_size.setdefault(len(some), []).append(_Job(index, prompt, some))
        # Largest first, so that a request's short last job comes after its others.
        for size, jobs in sorted(by_size.items(), reverse=True):
            count = max(1, budget // (per_job + size * per_reply))
            for start in range(0, len(jobs), count):
                yield jobs[start : start + count]

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        placement, packed = self.policy.placement, self.policy.packed
        fits = packed and 0 < packed.bytes <= Memory.of(self.policy).working_bytes // 2
        with (
            # Inference mode is quicker, but autocast may not keep its copies of the weights in it.
            torch.inference_mode() if placement.is_plain_cpu else torch.no_grad(),
            placement.autocast(),
            placement.current(),
            packed.in_use() if packed and fits else nullcontext(),
        ):
            yield

    def _sample(self, jobs: Sequence[_Job], sampling: Sampling, max_tokens: int) -> list[Rollout]:
        model, placement = self.policy.model, self.policy.placement
        seeds = [seed for job in jobs for seed in job.seeds]
        replies = Replies(seeds, sampling, max_tokens, self.chat, placement.device)
        with self._decoding():
            if self.policy.shares_prompt:
                prompts, samples = [job.prompt for job in jobs], len(jobs[0].seeds)
                is_graphed = self.graphs and placement.device.type == "cuda"
                kind = GraphedDecoder if is_graphed else SharedDecoder
                decoder = kind(model, prompts, samples, max_tokens, placement.device)
                if self.activations and self.activations.has_room(
                    sum(map(len, prompts)) + len(seeds) * max_tokens
                ):
                    generate_recording(decoder, replies, prompts, self.activations)
                else:
                    generate_sharing(decoder, replies)
            else:
                prompts = [job.prompt for job in jobs for _ in job.seeds]
                generate_plainly(model, prompts, replies, max_tokens)
        return replies.completions([job.prompt for job in jobs for _ in job.seeds])
