"""A sweep's job: one run, or an untrained model, with its evaluation."""

import json
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from divsearch.config.identity import differences, in_words
from divsearch.config.tree import Arguments, Spec
from divsearch.core.errors import UsageError
from divsearch.core.pins import changes
from divsearch.data.folder import DataFolder
from divsearch.evaluation import evaluate
from divsearch.evaluation.choosing import chosen_plan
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
from divsearch.training.plan import make_plan


@dataclass(frozen=True, kw_only=True)
class Cell:
    """It holds settings that are resolved already, and inputs that are pinned already."""

    title: str
    config: RunConfig
    run: RunFolder | None
    """None for the untrained model, which has a `label`."""
    label: str = ""
    evaluating: Spec
    data: Path
    folder: Path
    """The evaluation's. Its name is a hash of all that the figures follow from, but the weights."""
    registry: Registry | None
    """The sweep's own, which a job does not get."""
    anew: bool = False

    @property
    def is_by_hand(self) -> bool:
        return bool(self.run and self.run.exists() and not self.run.config().by_sweep)

    def is_done(self) -> bool:
        return not (self.run and not self.run.model.is_dir()) and not self._missing(self.registry)

    def carry_out(self) -> None:
        spec = self.evaluating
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
        config, data = spec.typed(), DataFolder.open(self.data)
        subjects = self._subjects() if self.anew else self._missing(config.registry)

        def plan(subject: Subject) -> EvalPlan:
            if not config.eval.choose:
                return plan_evaluation(config, subject, data)
            names = every_step(f"{self.run.path}@{ALL}") if self.run else ()
            steps = [
                plan_evaluation(config, s, data) for s in [*map(Subject.named, names)] or [subject]
            ]
            return chosen_plan(steps, partial(evaluate.measure, arguments))

        work = {folder: plan(subject) for folder, subject in subjects.items()}
        with ExitStack() as claims:
            for folder in work:
                claims.enter_context(claimed(folder))
            for _, failure in evaluate.carry_out(work.items(), arguments, claims):
                if failure:
                    raise failure

    def _train(self, arguments: Arguments, run: RunFolder, *, resumed: bool) -> None:
        plan = make_plan(arguments, self.config, run if resumed else None)
        for key, pair in differences(self.config, plan.record).items():
            raise _changed_meanwhile(in_words(key, *pair, self.config))
        plan.record.by_sweep = not self.is_by_hand
        train.carry_out(plan, run, resumed=resumed, overwrite=self.anew)

    def _subjects(self) -> dict[Path, Subject]:
        if self.run is None:
            return {self.folder: Subject(self.label, self.config.model)}
        found = {self.folder: (subject := Subject.named(str(self.run.path)))}
        is_tuned = section(self.evaluating.tree, "eval").get("choose")
        if not is_tuned and (start := subject.before_rl()):
            found[self.folder.with_name(f"{self.folder.name}-step-0")] = start
        return found

    def _missing(self, registry: Registry | None) -> dict[Path, Subject]:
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
            for folder, subject in self._subjects().items()
            if not (evaluate.is_evaluated(folder) and is_current(folder, subject.model))
        }


def _changed_meanwhile(what: str) -> UsageError:
    return UsageError(
        f"The sweep began with {what}.", "Run it again, for the inputs as they are now."
    )
