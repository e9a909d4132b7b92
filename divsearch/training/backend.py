"""What the local trainer and veRL both offer."""

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Protocol

from divsearch.core.estimator import Step
from divsearch.store.run_folder import RunFolder
from divsearch.training.batches import Update
from divsearch.training.format_warmup import Student
from divsearch.training.metrics import Metrics


class Trainer(Protocol):
    def steps(self, run: RunFolder) -> Generator[Metrics, None, None]:
        """Runs the loop, here or in another process, and yields what `take_steps` does."""


class Backend(Student, Protocol):
    """What the loop calls."""

    @property
    def updates_begun(self) -> int:
        """It rises before the weights change."""

    def learn(self, updates: Sequence[Update], step: Step) -> Metrics:
        """Makes a step's updates, and returns `learning_metrics`."""

    def save(self, folder: Path) -> None:
        """Writes the weights and the optimiser's state into a checkpoint's folder."""

    def load(self, folder: Path) -> None:
        """Reads what `save` wrote, and runs no code from it."""

    def export(self, folder: Path) -> None:
        """Writes a plain Hugging Face model. Training cannot go on afterwards."""
