"""An engine that generates only what the sample cache lacks, and starts only if something is."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict

import numpy as np

from divsearch.core.console import say
from divsearch.core.rollout import Completion
from divsearch.core.sampling import Sampling
from divsearch.core.seeds import content_hash
from divsearch.engines.engine import Engine, OnReply, Request
from divsearch.evaluation.generation import Generation
from divsearch.store.sample_cache import SampleCache

NO_ROOM = Completion(text="", truncated=True, too_long=True, tokens=(), log_probs_T=np.empty(0))


class HeldEngine(ExitStack):
    """One engine at a time, so that a model which meets several data sets loads once."""

    def __init__(self) -> None:
        super().__init__()
        self.is_needed_again = False
        self._held: tuple[object, Engine] | None = None

    def started(self, generation: Generation) -> Engine:
        # vLLM fixes how it reports log-probabilities when it starts.
        how = generation.sampling.model_dump(include={"temperature", "top_p", "top_k"})
        key = [generation.fingerprint(), generation.engine, how]
        if self._held is None or self._held[0] != key:
            self.close()
            self.callback(setattr, self, "_held", None)
            self._held = key, self.enter_context(generation.start())
        return self._held[1]

    def release(self) -> None:
        """Before scoring, which may need its GPUs."""
        if not self.is_needed_again:
            self.close()


class CachingEngine(ExitStack):
    """A reply is known by the weights, the sampling, the prompt and its own seed."""

    def __init__(self, generation: Generation, held: HeldEngine, *, fresh: bool) -> None:
        super().__init__()
        self._generation, self._held, self._fresh = generation, held, fresh
        self.callback(held.release)
        self._caches: dict[str, SampleCache] = {}
        self._reused = 0
        self._fingerprint = generation.fingerprint()

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_reply: OnReply | None = None
    ) -> list[list[Completion]]:
        cache = self._cache(sampling)
        replies: dict[int, Completion] = {}
        missing: list[tuple[int, str]] = []
        wanted = []
        for request in requests:
            if not self._generation.has_room(request.messages):
                first = len(replies) + len(missing)
                replies |= dict.fromkeys(range(first, first + len(request.seeds)), NO_ROOM)
                continue
            prompt, seeds = content_hash([asdict(message) for message in request.messages]), []
            for seed in request.seeds:
                index, key = len(replies) + len(missing), f"{prompt[:32]}-{seed:x}"
                if not self._fresh and (reply := cache.get(key)):
                    replies[index] = reply
                else:
                    missing.append((index, key))
                    seeds.append(seed)
            if seeds:
                wanted.append(Request(request.messages, seeds))
        self._reused += sum(not reply.too_long for reply in replies.values())
        if on_reply:
            for index, reply in replies.items():
                on_reply(index, reply)

        def keep(position: int, reply: Completion) -> None:
            index, key = missing[position]
            if not (reply.error or reply.too_long):
                cache.put(key, reply)
            if on_reply:
                on_reply(index, reply)

        if wanted:
            engine = self._held.started(self._generation)
            new = (reply for own in engine.generate(wanted, sampling, keep) for reply in own)
            replies.update(zip((index for index, _ in missing), new, strict=True))
        in_order = (replies[index] for index in range(len(replies)))
        return [[next(in_order) for _ in request.seeds] for request in requests]

    def report_reuse(self) -> None:
        if self._reused:
            unseen = " A server's weights cannot be seen: if they have changed, pass --fresh."
            is_served = self._generation.engine["name"] == "openai"
            say(f"Reused {self._reused:,} replies from the sample cache.{unseen * is_served}")

    def _cache(self, sampling: Sampling) -> SampleCache:
        name = content_hash([self._fingerprint, sampling.model_dump(mode="json")])[:32]
        if name not in self._caches:
            self._caches[name] = self.enter_context(SampleCache(name))
        return self._caches[name]
