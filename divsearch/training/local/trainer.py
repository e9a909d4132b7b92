"""The backend in which one model, on one device, both samples and learns."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from divsearch.core.console import say
from divsearch.core.estimator import Step
from divsearch.models.devices import cpu_threads
from divsearch.models.supervised import Imitation
from divsearch.models.tape import Tape
from divsearch.store.run_folder import RunFolder
from divsearch.training.batches import Update
from divsearch.training.format_warmup import Imitate
from divsearch.training.local.learner import Learner
from divsearch.training.local.state_files import load_state, save_state
from divsearch.training.local.trainee import Trainee
from divsearch.training.loop import take_steps
from divsearch.training.metrics import Metrics
from divsearch.training.plan import Plan


class LocalTrainer:
    def __init__(self, plan: Plan) -> None:
        plan.task.load(trust_code=plan.trust_code)
        if plan.embedder:
            plan.embedder.load(trust_code=plan.trust_code)
        self._plan = plan
        self._trainee = Trainee(plan)
        self._learner = Learner(self._trainee, plan.train, plan.sampling.temperature)
        self._use(self._trainee.tape)
        say(f"Device: {self._trainee.policy}.")

    def steps(self, run: RunFolder) -> Generator[Metrics, None, None]:
        with cpu_threads(self._plan.engine.threads):
            for line in take_steps(self._plan, self, run):
                self._trainee.forget_products()  # Those of validation.
                yield line

    @contextmanager
    def imitating(self) -> Iterator[Imitate]:
        self._use(tape=None)
        try:
            yield Imitation(self._trainee.policy, self._learner.micro_batch_tokens).update
        finally:
            self._use(self._trainee.tape)

    def _use(self, tape: Tape | None) -> None:
        plan, trainee = self._plan, self._trainee
        self.engine = plan.engine.use(
            trainee.policy, plan.source, trainee.memory.sampling_tokens(), tape
        )

    @property
    def updates_begun(self) -> int:
        return self._learner.updates_begun

    def learn(self, updates: Sequence[Update], step: Step) -> Metrics:
        return self._learner.learn(updates, step)

    def save(self, folder: Path) -> None:
        save_state(folder, self._trainee.parameters, self._learner.optimiser)

    def load(self, folder: Path) -> None:
        load_state(folder, self._trainee.parameters, self._learner.optimiser)

    def export(self, folder: Path) -> None:
        self._trainee.export(folder)
