"""An engine that generates only what the sample cache lacks, and starts only if something is."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace

from pydantic import PrivateAttr

from divsearch.clients.judge import judging_job
from divsearch.core.console import say
from divsearch.core.engine import Engine, OnReply, Request
from divsearch.core.errors import DivsearchError, UsageError
from divsearch.core.messages import Message
from divsearch.core.rollout import NO_ROOM, Rollout
from divsearch.core.sampling import Sampling
from divsearch.core.seeds import content_hash
from divsearch.core.wording import counted
from divsearch.evaluation.generation import Generation
from divsearch.store.sample_cache import SampleCache, discard_caches, samples_folder


@dataclass(frozen=True)
class CachedJob:
    """One command's work. A server's weights cannot be seen, so its replies serve only that."""

    name: str
    """The start of the names of its own caches, which last until it is done."""
    fresh: bool
    reuse: bool


def check_cache_flags(*, fresh: bool, reuse: bool) -> None:
    if fresh and reuse:
        raise UsageError("--fresh ignores the caches and --reuse reads them.", "Pass one of them.")


@contextmanager
def running_job(work: object, *, fresh: bool, reuse: bool) -> Iterator[CachedJob]:
    """`work` is JSON that is equal when the command is given again, to finish it."""
    name = content_hash([str(samples_folder().resolve()), work])[:16]
    job = CachedJob(f"unfinished-{name}", fresh, reuse)
    if fresh:
        discard_caches(job.name)
    with judging_job(name, restart=fresh, reuse=reuse):
        yield job
    discard_caches(job.name)


class HeldEngine(ExitStack):
    """One engine at a time, so that a model which meets several data sets loads once."""

    def __init__(self) -> None:
        super().__init__()
        self.is_needed_again = False
        self._held: tuple[object, Engine] | None = None

    def started(self, generation: Generation) -> Engine:
        # vLLM fixes how it reports log-probabilities when it starts.
        how = generation.sampling.model_dump(include={"temperature", "top_p", "top_k"})
        key = [generation.fingerprint(), generation.record(), how]
        if self._held is None or self._held[0] != key:
            self.close()
            self.callback(setattr, self, "_held", None)
            generation.engine.load(generation.model, generation.sampling)
            self.callback(generation.engine.close)
            self._held = key, generation.engine
        return self._held[1]

    def drop_kept(self) -> None:
        if self._held:
            self._held[1].drop_kept()

    def release(self) -> None:
        """Before scoring, which may need its GPUs."""
        if not self.is_needed_again:
            self.close()


class CachingEngine(Engine):
    """A reply is known by the weights, the sampling, the prompt and its own seed."""

    name = "cache"

    _generation: Generation
    _held: HeldEngine
    _job: CachedJob
    _fingerprint: object
    _files: ExitStack = PrivateAttr(default_factory=ExitStack)
    _caches: dict[str, SampleCache] = PrivateAttr(default_factory=dict)
    _reused: int = 0

    def __init__(self, generation: Generation, held: HeldEngine, job: CachedJob) -> None:
        super().__init__()
        self._generation, self._held, self._job = generation, held, job
        self._fingerprint = generation.fingerprint()

    @property
    def _is_unseen(self) -> bool:
        return self._generation.engine.is_remote and not self._job.reuse

    @property
    def keeps_step(self) -> bool:
        return self._generation.engine.keeps_step

    def drop_kept(self) -> None:
        self._held.drop_kept()

    def close(self) -> None:
        self._files.close()
        self._held.release()

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_reply: OnReply | None = None
    ) -> list[list[Rollout]]:
        caches = self._caches_for(sampling)
        replies: dict[int, Rollout] = {}
        missing: list[tuple[int, str]] = []
        wanted = []
        for request in requests:
            if not self._generation.has_room(request.messages):
                first = len(replies) + len(missing)
                replies |= dict.fromkeys(range(first, first + len(request.seeds)), NO_ROOM)
                continue
            excluded = [[reply.tokens for reply in own] for own in request.excluded]
            prompt, seeds = content_hash([*map(_fields, request.messages), *excluded]), []
            for seed in request.seeds:
                index, key = len(replies) + len(missing), f"{prompt[:32]}-{seed:x}"
                if not self._job.fresh and (reply := caches[0].get(key)):
                    replies[index] = reply
                else:
                    missing.append((index, key))
                    seeds.append(seed)
            if seeds:
                wanted.append(replace(request, seeds=seeds))
        self._reused += sum(not reply.too_long for reply in replies.values())
        if on_reply:
            for index, reply in replies.items():
                on_reply(index, reply)

        heard: set[int] = set()

        def keep(position: int, reply: Rollout) -> None:
            index, key = missing[position]
            heard.add(position)
            if not (reply.error or reply.too_long):
                for cache in caches:
                    cache.put(key, reply)
            if on_reply:
                on_reply(index, reply)

        if wanted:
            engine = self._held.started(self._generation)
            groups = engine.generate(wanted, sampling, keep)
            if [len(own) for own in groups] != [len(request.seeds) for request in wanted]:
                raise DivsearchError(
                    f"The engine '{engine.name}' did not give one reply for each seed.",
                    f"Run `divsearch plugins check {engine.name}`.",
                )
            new = [replace(reply, prompt=()) for own in groups for reply in own]
            for position in sorted(set(range(len(new))) - heard):  # An engine need not call it.
                keep(position, new[position])
            replies.update(zip((index for index, _ in missing), new, strict=True))
        in_order = (replies[index] for index in range(len(replies)))
        return [[next(in_order) for _ in request.seeds] for request in requests]

    def report_reuse(self) -> None:
        if self._reused:
            earlier = "the unfinished attempt at this job. --fresh starts it anew"
            source = earlier if self._is_unseen else "the sample cache"
            say(f"Reused {counted(self._reused, 'reply')} from {source}.")

    def _caches_for(self, sampling: Sampling) -> list[SampleCache]:
        """All are written, and the first is read."""
        shared = content_hash([self._fingerprint, sampling.model_dump(mode="json")])[:32]
        names = [f"{self._job.name}-{shared}", shared] if self._is_unseen else [shared]
        for name in names:
            if name not in self._caches:
                self._caches[name] = self._files.enter_context(SampleCache(name))
        return [self._caches[name] for name in names]


def _fields(message: Message) -> dict[str, object]:
    return {name: value for name, value in asdict(message).items() if value or name == "content"}
