"""The local backend: one model that samples and learns, and its checkpoints as safetensors."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.optim import Optimizer

from divsearch.core.console import say
from divsearch.core.errors import as_fault
from divsearch.core.estimator import Step
from divsearch.engines.local.engine import LocalEngine
from divsearch.models.devices import cpu_threads
from divsearch.models.memory import Memory
from divsearch.models.policy import Policy
from divsearch.models.source import ModelSource
from divsearch.models.supervised import SupervisedTrainer
from divsearch.store.run_folder import RunFolder
from divsearch.store.snapshots import WEIGHTS, Snapshots
from divsearch.training.checkpoints import unloadable
from divsearch.training.format_warmup import SupervisedUpdate
from divsearch.training.local.actor import Actor
from divsearch.training.local.learner import Learner
from divsearch.training.loop import take_steps
from divsearch.training.metrics import Metrics
from divsearch.training.pacing import Pace, Update
from divsearch.training.plan import Plan

OPTIMISER = "optimiser.safetensors"


def save_state(folder: Path, parameters: Mapping[str, Tensor], optimiser: Optimizer) -> None:
    moments = {
        f"{name}/{kind}": value
        for name, parameter in parameters.items()
        for kind, value in optimiser.state[parameter].items()
    }
    for file, tensors in ((WEIGHTS, parameters), (OPTIMISER, moments)):
        save_tensors(tensors, folder / file)


def save_tensors(tensors: Mapping[str, Tensor], file: Path) -> None:
    save_file({name: value.detach().contiguous() for name, value in tensors.items()}, file)


def load_state(folder: Path, parameters: Mapping[str, Tensor], optimiser: Optimizer) -> None:
    """`parameters` are the trained ones, in the optimiser's order."""
    try:
        weights, moments = load_file(folder / WEIGHTS), load_file(folder / OPTIMISER)
        with torch.no_grad():
            for name, parameter in parameters.items():
                parameter.copy_(weights[name])
    except (OSError, SafetensorError, KeyError, RuntimeError) as error:
        raise as_fault(error) or unloadable(folder, error) from error
    positions = {name: position for position, name in enumerate(parameters)}
    restored: dict[int, dict[str, Tensor]] = {}
    for key, value in moments.items():
        name, _, kind = key.rpartition("/")
        restored.setdefault(positions[name], {})[kind] = value.clone()
    optimiser.load_state_dict(optimiser.state_dict() | {"state": restored})


class LocalFineTuner:
    def __init__(
        self, policy: Policy, source: ModelSource, engine: LocalEngine, micro_batch_tokens: int
    ) -> None:
        self._policy, self._micro_batch_tokens = policy, micro_batch_tokens
        fitting = Memory.of(policy, policy.model.num_parameters()).sampling_tokens()
        self.engine = engine.use(policy, source, fitting)

    @contextmanager
    def fine_tuning(self) -> Iterator[SupervisedUpdate]:
        yield SupervisedTrainer(self._policy, self._micro_batch_tokens).update


class LocalTrainer:
    def __init__(self, plan: Plan) -> None:
        for part in plan.parts:
            part.task.load(trust_code=plan.trust_code)
        if plan.embedder:
            plan.embedder.load(trust_code=plan.trust_code)
        for comparer in plan.comparers.values():
            comparer.load(trust_code=plan.trust_code)
        self._plan = plan
        self._actor = actor = Actor(plan)
        self._learner = Learner(actor, plan.train, plan.sampling.temperature)
        held = (actor.policy, plan.source, actor.memory.sampling_tokens())
        self.engine = plan.engine.use(*held, actor.activations)
        self.validation_engine = plan.engine.model_copy().use(*held)
        say(f"Device: {self._actor.policy}.")

    def steps(self, run: RunFolder) -> Generator[Metrics, None, None]:
        lines = take_steps(self._plan, self, run)
        with cpu_threads(self._plan.engine.threads), closing(lines):
            yield next(lines)  # Any format warm-up is then over. A blend must not undo it.
            if (warmed_up := Snapshots(run).at(0) / WEIGHTS).exists():
                self._actor.search.start_from(warmed_up)
            yield from lines

    @contextmanager
    def fine_tuning(self) -> Iterator[SupervisedUpdate]:
        recording, self.engine = self.engine, self.validation_engine
        try:
            yield SupervisedTrainer(self._actor.policy, self._learner.micro_batch_tokens).update
        finally:
            self.engine = recording

    @property
    def updates_begun(self) -> int:
        return self._learner.updates_begun

    def searching(self) -> AbstractContextManager[None]:
        return self._actor.search.blending()

    def learn(self, updates: Sequence[Update], step: Step, pace: Pace) -> Metrics:
        return self._learner.learn(updates, pace)

    def save(self, folder: Path) -> None:
        self._actor.search.restore()
        save_state(folder, self._actor.parameters, self._learner.optimiser)

    def save_weights(self, file: Path) -> None:
        save_tensors(self._actor.parameters, file)

    def load(self, folder: Path) -> None:
        load_state(folder, self._actor.parameters, self._learner.optimiser)

    def export(self, folder: Path) -> None:
        self._actor.export(folder)
