"""What is evaluated: a run, a model, the starter, or text made elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from divsearch.core.cache import cache_folder
from divsearch.core.console import say
from divsearch.models.starter.card import STARTER
from divsearch.store.run_folder import RunConfig, RunFolder, model_location


@dataclass(frozen=True)
class Subject:
    label: str
    model: str | None = None
    completions: Path | None = None
    run: RunFolder | None = None
    config: RunConfig | None = None
    stand_in: str | None = None
    """A server's model that is asked as the run was trained, and is not seen to be the run's."""

    @staticmethod
    def named(name: str) -> "Subject":
        model, run = model_location(name), RunFolder(Path(name).expanduser())
        if name == STARTER or not run.exists():
            is_cached = Path(model).parent == (cache_folder() / "starters").resolve()
            return Subject(STARTER if is_cached else Path(model).name, model)
        return Subject(run.path.resolve().name, model, run=run, config=run.config())

    @staticmethod
    def served(name: str) -> "Subject":
        """A run, or else a server's name for a model, which may only look like a path."""
        is_run = RunFolder(Path(name).expanduser()).exists()
        return Subject.named(name) if is_run else Subject(Path(name).name or name, name)

    def own_data(self) -> Path | None:
        return self.config.data.existing_path() if self.config else None


def pick_subjects(names: Sequence[str], recipe_model: str | None) -> list[Subject]:
    """Those named, else the latest run, else the recipe's model, else the starter."""
    if names:
        return [Subject.named(name) for name in names]
    if runs := RunFolder.all():
        subject = Subject.named(str(runs[0].path))
        say(f"Run: {runs[0].path}, the latest.")
        return [subject]
    say(f"Model: {recipe_model or 'the starter'}, since there is no run yet.")
    return [Subject.named(recipe_model or STARTER)]
