"""Validation during training, and keeping the weights of the steps that a user may want."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from divsearch.config.options import DEFAULT_KS
from divsearch.core.console import muted, warn
from divsearch.core.engine import Engine
from divsearch.core.estimator import Step
from divsearch.core.seeds import derive_seed
from divsearch.data.splits import first_problems
from divsearch.evaluation import variety
from divsearch.evaluation.failures import MOST_FAILED, first_failure, with_failures
from divsearch.runner.collect import collect
from divsearch.runner.solved import has_solved
from divsearch.search.best import best_curve
from divsearch.store.atomic import building, write_whole
from divsearch.store.run_folder import RunFolder
from divsearch.store.snapshots import BEST, WEIGHTS, Snapshots, best_step
from divsearch.training.meanings import validation_metrics
from divsearch.training.metrics import Metrics, mean, rollout_metrics
from divsearch.training.mixture import Part
from divsearch.training.plan import Plan, ask

KEPT = ("diversity", "unparsed", "truncated", "failed")


@dataclass(frozen=True)
class Validator:
    """A run that is long enough to be validated is also validated before and after training."""

    plan: Plan
    run: RunFolder
    engine: Callable[[], Engine]
    save_weights: Callable[[Path], None]

    @property
    def _is_on(self) -> bool:
        options = self.plan.train
        has_problems = any(part.validation for part in self.plan.parts)
        return has_problems and 0 < options.validate_every <= options.steps

    def before_training(self) -> None:
        """The weights after a format warm-up are kept, so that tables can show what it did."""
        if self.run.checkpoints.joinpath("step-000000").exists():
            self._keep(0, "step")
        if self._is_on and not self.run.first_validation.exists():
            line = {"step": 0, **validate(self.plan, self.engine(), self.plan.step(0))}
            write_whole(self.run.first_validation, json.dumps(line) + "\n")

    def after_step(self, line: Metrics) -> Metrics:
        """The log's last line, with any validation. That follows the save, so it loses no step."""
        options, done, began = self.plan.train, int(line["step"] or 0), time.monotonic()
        if options.snapshot_every and done % options.snapshot_every == 0:
            self._keep(done, "step")
        is_due = self._is_on and (done % options.validate_every == 0 or done == options.steps)
        if not is_due or "validation/reward" in line:
            return line
        line = line | validate(self.plan, self.engine(), self.plan.step(done - 1))
        if best_step([*self.run.history()[:-1], line], self.run.config()) == done:
            self._keep(done, BEST)
        line["seconds"] = round((line.pop("seconds") or 0) + time.monotonic() - began, 4)
        self.run.amend_log(line)
        return line

    def _keep(self, step: int, kind: str) -> None:
        snapshots = Snapshots(self.run)
        if (target := snapshots.at(step, kind)).exists():
            return
        if source := snapshots.folders().get(step):
            snapshots.link(source, target)
        else:
            with building(target, durable=True) as temporary:
                self.save_weights(temporary / WEIGHTS)


def validate(plan: Plan, engine: Engine, step: Step) -> Metrics:
    """The data sets' mean by their shares, and in a mixture each one's own figures."""
    found = {p.name: _validate(plan, p, engine, step) for p in plan.parts if p.validation}
    first, shares = next(iter(found.values())), [plan.shares[name] for name in found]
    metrics: Metrics = {}
    for key in first:
        values = [value for own in found.values() if (value := own[key]) is not None]
        is_whole = len(values) == len(found)
        metrics[f"validation/{key}"] = (
            float(np.average(values, weights=shares)) if is_whole else None
        )
        metrics |= {f"validation/task/{n}/{key}": own[key] for n, own in found.items() if n}
    return metrics


def _validate(plan: Plan, part: Part, engine: Engine, step: Step) -> Metrics:
    """Uses the same seeds every time, so that a change is the model's and not the dice's."""
    problems = first_problems(part.validation, plan.train.validate_problems)
    questions = [ask(plan.method, plan.source, problem, step) for problem in problems]
    k, draws = plan.train.validate_k, plan.sampling.draws
    of_text = validation_metrics(plan)
    most = max([k, *(metric.k for metric in of_text)])
    batch = collect(
        part.task,
        engine,
        questions,
        samples=math.ceil(most / min(question.prompting.answers for question in questions)),
        sampling=plan.sampling,
        seed=derive_seed(step.seed, "validation"),
    )
    measured = rollout_metrics(batch)
    scored = [attempts.pool() for attempts in batch]
    pools, is_judged = with_failures(batch, scored, solved=False), has_solved(part.task, scored)
    scores = [replace(p, problem=part.task.for_evaluation(p.problem)).scores_GM for p in pools]
    figures = {
        "reward": mean(pool.scores_GM.mean() for pool in pools),
        "solved": mean(pool.solved_GM.mean() for pool in pools) if is_judged else None,
    }
    for each in [*(smaller for smaller in DEFAULT_KS if smaller < k), k]:
        figures[f"best@{each}"] = mean(best_curve(own_GM, [each], draws)[0] for own_GM in scores)
    with muted():
        comparer = plan.comparers.get(part.name)
        varied = (
            variety.compare_replies(part.task, comparer, batch, of_text, draws) if of_text else []
        )
    for metric in of_text:
        values_P = variety.text_values(metric, varied, pools, draws)
        is_undefined = variety.why_no_value(metric, pools)
        figures[metric.name] = None if is_undefined else mean(values_P[~np.isnan(values_P)])
    if (measured["failed"] or 0) > MOST_FAILED:
        warn(f"too many rollouts failed for validation to have a score. {first_failure(batch)}.")
        figures = dict.fromkeys(figures)
    return figures | {key: measured[key] for key in KEPT}
