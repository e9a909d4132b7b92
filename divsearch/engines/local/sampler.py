"""Sampling batches of replies from a loaded model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import accumulate

import torch

from divsearch.core.engine import OnReply, Request
from divsearch.core.errors import UsageError
from divsearch.core.rollout import Rollout
from divsearch.core.sampling import Sampling
from divsearch.engines.local.plain import generate_plainly
from divsearch.engines.local.replies import Replies
from divsearch.engines.local.shared import generate_recording, generate_sharing
from divsearch.models.chat import Chat
from divsearch.models.decoder import SharedDecoder
from divsearch.models.graphed_decoder import GraphedDecoder
from divsearch.models.memory import Memory
from divsearch.models.policy import Policy
from divsearch.models.tape import Tape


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
    tape: Tape | None = None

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
                if self.tape and self.tape.has_room(
                    sum(map(len, prompts)) + len(seeds) * max_tokens
                ):
                    generate_recording(decoder, replies, prompts, self.tape)
                else:
                    generate_sharing(decoder, replies)
            else:
                prompts = [job.prompt for job in jobs for _ in job.seeds]
                generate_plainly(model, prompts, replies, max_tokens)
        return replies.completions([job.prompt for job in jobs for _ in job.seeds])
