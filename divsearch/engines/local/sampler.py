"""Sampling replies from a loaded model."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, count

import torch

from divsearch.core.engine import OnReply, Request, Rounds
from divsearch.core.errors import UsageError
from divsearch.core.rollout import NO_ROOM, Rollout
from divsearch.core.sampling import Sampling
from divsearch.engines.local.kept_caches import Keeping, KeptCaches
from divsearch.engines.local.plain import generate_plainly
from divsearch.engines.local.replies import OpenReplies
from divsearch.engines.local.scheduling import Schedule
from divsearch.engines.local.waiting import Waiting, WantedReply
from divsearch.models.chat import Chat
from divsearch.models.cpu.activations import ActivationCache
from divsearch.models.cpu.half_weights import HalfWeights
from divsearch.models.memory import Memory
from divsearch.models.policy import Policy
from divsearch.models.shared_prompt.compiled import rounded_matrices
from divsearch.models.shared_prompt.decoder import Cohort
from divsearch.models.shared_prompt.graphs import LEAST_GROWTH, Graphs
from divsearch.models.token_groups import Continued

LONG_REPLY = 256
"""With a limit of this many tokens, quicker decoding saves more than a reused forward pass."""


@dataclass
class Sampler:
    policy: Policy
    chat: Chat
    batch_tokens: int | None = None
    """The most that all KV caches hold together. By default, what fits beside the weights."""
    graphs: Graphs | None = None
    activations: ActivationCache | None = None
    reply_tokens: int = 0
    """What each reply's logits and recurrent states take out of `batch_tokens`."""
    half: HalfWeights | None = None
    """For long replies from a model in training, whose update then makes its own forward pass."""
    kept: KeptCaches = field(default_factory=KeptCaches)

    @cached_property
    def _memory(self) -> Memory:
        return Memory.of(self.policy)

    def generate(
        self,
        requests: Sequence[Request],
        sampling: Sampling,
        on_reply: OnReply | None = None,
    ) -> list[list[Rollout]]:
        messages = [request.messages for request in requests]
        prompts = self.chat.encode_prompts(messages, sampling)
        seeds, are_turns = [r.seeds for r in requests], any(r.is_turn for r in requests)
        excluded = [request.excluded for request in requests]
        return self.complete(
            prompts,
            seeds,
            sampling,
            on_reply,
            are_turns=are_turns,
            excluded=excluded,
            withdrawals=[request.withdrawn for request in requests],
        )

    def complete(
        self,
        prompts: Sequence[Sequence[int]],
        seeds: Sequence[Sequence[int]],
        sampling: Sampling,
        on_reply: OnReply | None = None,
        *,
        are_turns: bool = False,
        excluded: Sequence[Rounds] = (),
        withdrawals: Sequence[threading.Event | None] = (),
    ) -> list[list[Rollout]]:
        """`generate`, for prompts that are tokens already.

        If the replies `are_turns`, what they have read is kept until the next call. Under distinct
        draws their prompts are.
        """
        max_tokens = sampling.max_tokens
        if max_tokens is None:
            raise ValueError("sampling.max_tokens must be resolved before sampling")
        room = (self.chat.context or math.inf) - max_tokens
        longest = max((len(p) for p in prompts if not isinstance(p, Continued)), default=0)
        if longest > room:
            raise UsageError(
                f"A prompt of {longest} tokens and a reply of up to {max_tokens} exceed the "
                f"model's {self.chat.context}.",
                "Lower sampling.max_tokens.",
            )
        places = count()
        asked = [
            [WantedReply(next(places), prompt, seed, taken, withdrawn) for seed in own]
            for prompt, own, taken, withdrawn in zip(
                prompts,
                seeds,
                excluded or [()] * len(seeds),
                withdrawals or [None] * len(seeds),
                strict=True,
            )
        ]
        done: dict[int, Rollout] = {}

        def finish(wanted: WantedReply, rollout: Rollout) -> None:
            done[wanted.place] = rollout
            if on_reply:
                on_reply(wanted.place, rollout)

        for each in chain(*asked):
            if len(each.prompt) > room:
                finish(each, NO_ROOM)
        fitting = [each for each in chain(*asked) if len(each.prompt) <= room]
        budget = self.batch_tokens or self._memory.sampling_tokens()
        keeping: Keeping = "prompts" if sampling.draws == "distinct" else None
        self.kept.begin_call(fitting, "turns" if are_turns else keeping, budget // 2)
        waiting = Waiting(fitting, shared=self.policy.shares_prompt, is_kept=self.kept.has)
        new_replies = partial(self._replies, sampling, max_tokens)
        half = self.half if max_tokens >= LONG_REPLY and not are_turns else None
        with self._decoding(half):
            if self.policy.shares_prompt:
                sizes = budget, max_tokens, self.reply_tokens
                makers = partial(self._cohort, None if half else self.activations), new_replies
                Schedule(*sizes, self.kept, self.graphs, *makers, finish).run(waiting)
            while waiting:
                own = list(chain(*waiting.take(budget, max_tokens + self.reply_tokens, must=True)))
                replies = new_replies(own)
                generate_plainly(self.policy.model, [x.prompt for x in own], replies, max_tokens)
                for number, each in enumerate(own):
                    finish(each, replies.rollout(number, each.prompt))
        return [[done[each.place] for each in own] for own in asked]

    def _cohort(
        self,
        activations: ActivationCache | None,
        openings: Sequence[Sequence[int]],
        counts: Sequence[int],
        max_tokens: int,
    ) -> Cohort:
        cohort = Cohort(self.policy.model, openings, counts, max_tokens, activations)
        if self.graphs and self.graphs.capture:
            cohort.cache.least_growth = LEAST_GROWTH
        return cohort

    def _replies(
        self, sampling: Sampling, max_tokens: int, wanted: Sequence[WantedReply]
    ) -> OpenReplies:
        seeds, excluded = [each.seed for each in wanted], [each.excluded for each in wanted]
        withdrawals = [each.withdrawn for each in wanted]
        return OpenReplies(seeds, sampling, max_tokens, self.chat, excluded, withdrawals)

    @contextmanager
    def _decoding(self, half: HalfWeights | None) -> Iterator[None]:
        placement, is_compiled = self.policy.placement, self.graphs and self.graphs.compiled
        with (
            rounded_matrices(self.policy.model, placement.dtype) if is_compiled else nullcontext(),
            # Inference mode is quicker, but autocast may not keep its copies of the weights in it.
            torch.inference_mode() if placement.is_plain_cpu else torch.no_grad(),
            placement.autocast(),
            placement.current(),
            ExitStack() as undo,
        ):
            if half:
                undo.callback(half.drop)
                half.make()
            yield
