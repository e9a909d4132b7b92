"""A model on one device, as the format warm-up sees it."""

from collections.abc import Iterator
from contextlib import contextmanager

from divsearch.engines.local.engine import LocalEngine
from divsearch.models.memory import Memory
from divsearch.models.policy import Policy
from divsearch.models.source import ModelSource
from divsearch.models.supervised import Imitation
from divsearch.training.format_warmup import Imitate


class LocalStudent:
    def __init__(
        self, policy: Policy, source: ModelSource, engine: LocalEngine, micro_batch_tokens: int
    ) -> None:
        self._policy, self._micro_batch_tokens = policy, micro_batch_tokens
        fitting = Memory.of(policy, policy.model.num_parameters()).sampling_tokens()
        self.engine = engine.use(policy, source, fitting)

    @contextmanager
    def imitating(self) -> Iterator[Imitate]:
        yield Imitation(self._policy, self._micro_batch_tokens).update
