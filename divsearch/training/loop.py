"""The loop of both backends: sample, score, estimate, update."""

import math
import time
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from divsearch.config.defaults import default_format_lr
from divsearch.core.console import say, warn
from divsearch.core.engine import Engine
from divsearch.core.errors import describe
from divsearch.core.estimator import Step
from divsearch.core.interrupts import deferring_interrupts
from divsearch.core.seeds import derive_seed
from divsearch.data.splits import first_problems
from divsearch.evaluation.failures import MOST_FAILED, first_failure, with_failures
from divsearch.runner.collect import collect
from divsearch.search.best import best_at_k
from divsearch.store.atomic import building, clear_leftovers, flush, write_whole
from divsearch.store.run_folder import RunFolder
from divsearch.training.batches import Update, sample_batch, split_updates
from divsearch.training.checkpoints import (
    Checkpoints,
    CheckpointState,
    check_unchanged,
    starting_mark,
)
from divsearch.training.estimation import with_advantages
from divsearch.training.format_warmup import RECORD, FormatWarmup, Student
from divsearch.training.metrics import (
    Metrics,
    estimate_metrics,
    has_no_signal,
    mean,
    no_signal_error,
    rollout_metrics,
)
from divsearch.training.plan import Plan, ask
from divsearch.training.replay import Replay

KEPT = ("diversity", "unparsed", "truncated", "failed")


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


def validate(plan: Plan, engine: Engine, step: Step) -> Metrics:
    """Uses the same seeds every time, so that a change is the model's and not the dice's."""
    problems = first_problems(plan.validation_problems, plan.train.validate_problems)
    questions = [ask(plan.method, plan.source, problem, step) for problem in problems]
    k = plan.train.validate_k
    batch = collect(
        plan.task,
        engine,
        questions,
        samples=math.ceil(k / min(question.prompting.answers for question in questions)),
        sampling=plan.sampling,
        seed=derive_seed(step.seed, "validation"),
    )
    measured = rollout_metrics(batch)
    pools = with_failures(batch, [attempts.pool() for attempts in batch], solved=False)
    scores = [replace(p, problem=plan.task.for_evaluation(p.problem)).scores_GM for p in pools]
    figures = {
        "reward": mean(pool.scores_GM.mean() for pool in pools),
        "solved": mean(pool.solved_GM.mean() for pool in pools),
        f"best@{k}": mean(best_at_k(scores_GM, k) for scores_GM in scores),
    }
    if (measured["failed"] or 0) > MOST_FAILED:
        warn(f"too many rollouts failed for validation to have a score. {first_failure(batch)}.")
        figures = dict.fromkeys(figures)
    kept = figures | {key: measured[key] for key in KEPT}
    return {f"validation/{key}": value for key, value in kept.items()}


def take_steps(plan: Plan, backend: Backend, run: RunFolder) -> Generator[Metrics, None, None]:
    """Takes the run from its newest checkpoint, if any, to its model, and yields each log line.

    An empty line comes first, once any warm-up is over. Whatever stops the loop, the last step is
    saved, unless the next one's update has changed the weights.
    """
    options, mark = plan.train, starting_mark(plan)
    restored = _restore(plan, backend, run, mark)
    start = restored.step if restored else 0
    replay = Replay(options, restored.replay if restored else {})
    if not restored and _teach_format(plan, backend, run):
        taught = CheckpointState(
            step=0, estimator=plan.method.state(), replay={}, starting_weights=mark
        )
        with deferring_interrupts():
            _save(plan, backend, run, taught)
    if start:
        _validate_if_due(plan, backend, run, run.history()[-1])  # A stop may have come before it.
    yield {}
    is_silent, saved_at = has_no_signal(run.history()), time.monotonic()
    unsaved: CheckpointState | None = None
    updates = backend.updates_begun
    try:
        for index in range(start, options.steps):
            began, step, done = time.monotonic(), plan.step(index), index + 1
            batch, metrics, sample = sample_batch(plan, backend.engine, replay, step)
            batch, estimate = with_advantages(plan, batch, step)
            metrics |= estimate_metrics(estimate)
            with deferring_interrupts():
                metrics |= backend.learn(split_updates(batch, options), step)
                line = {"step": done, **metrics, "seconds": round(time.monotonic() - began, 4)}
                # Logged before it is saved: resuming can cut a line, and could not make one.
                run.log(line)
                state = CheckpointState(
                    step=done,
                    estimator=plan.method.state(),
                    replay=replay.groups,
                    starting_weights=mark,
                )
                is_overdue = time.monotonic() - saved_at >= 60 * options.save_minutes
                if is_overdue or _is_due(done, options.save_every) or done == options.steps:
                    unsaved = None
                    _save(plan, backend, run, state)
                    saved_at = time.monotonic()
                else:
                    unsaved, updates = state.model_copy(deep=True), backend.updates_begun
            yield _validate_if_due(plan, backend, run, line)
            is_silent = is_silent and has_no_signal([line])
            if is_silent and 0 < options.no_signal_steps <= done:
                raise no_signal_error(plan, run.history(), sample)
    except BaseException:
        # Once an update has begun, the weights are between two steps.
        if unsaved and backend.updates_begun == updates:
            _save_on_stopping(plan, backend, run, unsaved)
        raise
    with building(run.model, durable=True) as temporary:
        backend.export(temporary)


def _validate_if_due(plan: Plan, backend: Backend, run: RunFolder, line: Metrics) -> Metrics:
    """The log's last line, with its validation. That follows the save, so it can lose no step."""
    done, began = int(line["step"] or 0), time.monotonic()
    is_due = plan.validation_problems and _is_due(done, plan.train.validate_every)
    if not is_due or "validation/reward" in line:
        return line
    line = line | validate(plan, backend.engine, plan.step(done - 1))
    line["seconds"] = round((line.pop("seconds") or 0) + time.monotonic() - began, 4)
    run.amend_log(line)
    return line


def _teach_format(plan: Plan, backend: Backend, run: RunFolder) -> bool:
    """Whether the weights have changed."""
    options, starter = plan.train, plan.source.starter
    if not options.format_steps or (starter and plan.record.answers in starter.answers):
        return False
    record = FormatWarmup(
        task=plan.task,
        chat=plan.source.chat,
        student=backend,
        problems=plan.train_problems,
        ask=lambda problem: ask(plan.method, plan.source, problem, plan.step(0)),
        sampling=plan.sampling,
        seed=plan.record.seed,
        lr=options.format_lr or default_format_lr(plan.source.size(), lora=options.lora_rank > 0),
        most_updates=options.format_steps,
    ).run()
    write_whole(run.path / RECORD, record.model_dump_json(indent=2))
    return record.updates > 0


def _restore(
    plan: Plan, backend: Backend, run: RunFolder, mark: str | None
) -> CheckpointState | None:
    checkpoints = Checkpoints(run.checkpoints)
    clear_leftovers(run.path)
    clear_leftovers(run.checkpoints)
    state = checkpoints.newest()
    if state:
        check_unchanged(plan, state.starting_weights, mark)
        backend.load(checkpoints.at(state.step))
        plan.method.load_state(state.estimator)
    run.rewind_log(state.step if state else 0)
    checkpoints.prune(plan.train.keep_checkpoints)
    run.discard_model()  # The checkpoint that has just loaded holds the same weights.
    run.write_config(plan.record)
    return state


def _save(plan: Plan, backend: Backend, run: RunFolder, state: CheckpointState) -> None:
    flush(run.metrics)
    with Checkpoints(run.checkpoints).saving(state, plan.train.keep_checkpoints) as temporary:
        backend.save(temporary)


def _save_on_stopping(plan: Plan, backend: Backend, run: RunFolder, state: CheckpointState) -> None:
    """A failure here must not hide why the run stopped."""
    with deferring_interrupts():
        try:
            _save(plan, backend, run, state)
        except Exception as error:
            warn(f"step {state.step} could not be saved ({describe(error)}).")
        else:
            say(f"Saved step {state.step}.")


def _is_due(done: int, interval: int) -> bool:
    return interval > 0 and done % interval == 0
