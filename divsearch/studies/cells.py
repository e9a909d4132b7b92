"""A sweep's job: one run, or an untrained model, with its evaluations."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from divsearch.config.identity import differences, in_words
from divsearch.config.tree import Arguments, Spec
from divsearch.core.errors import UsageError
from divsearch.core.pins import changes
from divsearch.data.folder import DataFolder
from divsearch.evaluation import evaluate
from divsearch.evaluation.choosing import choose_on_validation, with_choice
from divsearch.evaluation.generation import open_generation
from divsearch.evaluation.plan import EvalPlan, plan_evaluation
from divsearch.evaluation.subjects import Subject, every_step
from divsearch.registry.registry import Registry
from divsearch.registry.settings import given, section
from divsearch.store.atomic import claimed
from divsearch.store.eval_folder import RESULT
from divsearch.store.model_folder import STARTER
from divsearch.store.model_pins import model_fingerprint, model_pins
from divsearch.store.run_folder import RunConfig, RunFolder
from divsearch.store.snapshots import ALL, Snapshots
from divsearch.training import train
from divsearch.training.plan import make_training_plan


@dataclass(frozen=True)
class Benchmark:
    """One evaluation of a cell."""

    data: Path
    spec: Spec
    folder: Path
    """Its name is a hash of all that the figures follow from, but the weights."""
    registry: Registry | None
    """The sweep's own, which a job does not get."""


@dataclass(frozen=True, kw_only=True)
class Cell:
    """It holds settings that are resolved already, and inputs that are pinned already."""

    title: str
    config: RunConfig
    run: RunFolder | None
    """None for the untrained model, which has a `label`."""
    label: str = ""
    data: Path
    validating: Spec
    """On the training data, where any choice is made."""
    benchmarks: Sequence[Benchmark]
    anew: bool = False

    @property
    def is_by_hand(self) -> bool:
        return bool(self.run and self.run.exists() and not self.run.config().by_sweep)

    @property
    def folder(self) -> Path:
        return self.benchmarks[0].folder

    def is_done(self) -> bool:
        is_trained = not self.run or self.run.model.is_dir()
        return is_trained and not any(
            self._missing(each, each.registry) for each in self.benchmarks
        )

    def for_a_job(self) -> "Cell":
        return replace(self, benchmarks=[replace(each, registry=None) for each in self.benchmarks])

    def carry_out(self) -> None:
        spec = self.validating
        address = given(ray_address=(self.config.cluster or {}).get("ray_address"))
        arguments = Arguments(
            files=spec.files, trust_code=spec.trust_code, flags={"cluster": address}
        )
        replaces = self.anew and not self.is_by_hand
        if self.run and (replaces or not self.run.model.is_dir()):
            self._train(arguments, self.run, resumed=self.run.exists() and not replaces)
        elif not self.run and changes(
            self.config.model_pins or {}, model_pins(self.config.model) or {}
        ):
            raise _changed_meanwhile(f"another model in {self.config.model}")
        work = self._plans(arguments)
        with ExitStack() as claims:
            for folder in work:
                claims.enter_context(claimed(folder))
            for _, failure in evaluate.run_evaluations(work.items(), arguments, claims):
                if failure:
                    raise failure

    def _plans(self, arguments: Arguments) -> dict[Path, EvalPlan]:
        own, data, chosen = self.validating.typed(), DataFolder.open(self.data), None
        work = {}
        for benchmark in self.benchmarks:
            config = benchmark.spec.typed()
            wanted = (
                self._subjects(benchmark)
                if self.anew
                else self._missing(benchmark, config.registry)
            )
            for folder, subject in wanted.items():
                if own.eval.choose and not chosen:
                    names = every_step(f"{self.run.path}@{ALL}") if self.run else ()
                    subjects = [*map(Subject.named, names)] or [subject]
                    steps = [plan_evaluation(own, each, data) for each in subjects]
                    chosen = choose_on_validation(steps, partial(evaluate.measure, arguments))
                subject = chosen[0].subject if chosen else subject
                if subject.model == STARTER and benchmark.data != self.data:
                    # Or a starter would be made anew for the benchmark.
                    made = open_generation(own, subject, data, own.eval.answers or 1).location
                    subject = replace(subject, model=made)
                plan = plan_evaluation(config, subject, DataFolder.open(benchmark.data))
                work[folder] = with_choice(plan, chosen[1]) if chosen else plan
        return work

    def _train(self, arguments: Arguments, run: RunFolder, *, resumed: bool) -> None:
        plan = make_training_plan(arguments, self.config, run if resumed else None)
        for key, pair in differences(self.config, plan.record).items():
            raise _changed_meanwhile(in_words(key, *pair, self.config))
        plan.record.by_sweep = not self.is_by_hand
        train.run_training(plan, run, resumed=resumed, overwrite=self.anew)

    def _subjects(self, benchmark: Benchmark) -> dict[Path, Subject]:
        folder = benchmark.folder
        if self.run is None:
            return {folder: Subject(self.label, self.config.model)}
        found = {folder: (subject := Subject.named(str(self.run.path)))}
        is_tuned = section(benchmark.spec.tree, "eval").get("choose")
        if not is_tuned and (start := subject.before_rl()):
            found[folder.with_name(f"{folder.name}-step-0")] = start
        return found

    def _missing(self, benchmark: Benchmark, registry: Registry | None) -> dict[Path, Subject]:
        """Those that have no figures, or have them for other weights or a reward's other data."""

        def is_current(folder: Path, model: str | None) -> bool:
            result = json.loads((folder / RESULT).read_bytes())
            if registry and registry.changed_data(result["data_files"]):
                return False
            if self.run and result["choice"]:
                model = model and str(Snapshots(self.run).folders().get(result["run"]["steps"]))
            return model == STARTER or result["fingerprint"] == model_fingerprint(model)

        return {
            folder: subject
            for folder, subject in self._subjects(benchmark).items()
            if not (evaluate.is_evaluated(folder) and is_current(folder, subject.model))
        }


def _changed_meanwhile(what: str) -> UsageError:
    return UsageError(
        f"The sweep began with {what}.", "Run it again, for the inputs as they are now."
    )
