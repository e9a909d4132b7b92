"""The loop of both backends: sample, score, estimate, update."""

import shutil
import time
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from divsearch.config.defaults import default_format_lr
from divsearch.core.console import say, warn
from divsearch.core.engine import Engine
from divsearch.core.errors import describe
from divsearch.core.estimator import Step
from divsearch.core.interrupts import deferring_interrupts
from divsearch.runner.collect import Attempts
from divsearch.store.atomic import building, clear_leftovers, flush, write_whole
from divsearch.store.edited_files import remember
from divsearch.store.model_folder import STARTER
from divsearch.store.run_folder import RunConfig, RunFolder
from divsearch.store.snapshots import Snapshots
from divsearch.training.batches import sample_batch, split_updates
from divsearch.training.checkpoints import Checkpoints, CheckpointState
from divsearch.training.estimation import with_advantages
from divsearch.training.format_warmup import RECORD, FineTunable, FormatRecord, FormatWarmup
from divsearch.training.metrics import (
    Metrics,
    estimate_metrics,
    has_no_signal,
    no_signal_error,
    stored_groups,
)
from divsearch.training.mixture import Part
from divsearch.training.pacing import Pace, Update
from divsearch.training.plan import Plan, ask
from divsearch.training.replay import Replay
from divsearch.training.validation import Validator

VALIDATION = ("validate_k", "validate_problems")


class Trainer(Protocol):
    def steps(self, run: RunFolder) -> Generator[Metrics, None, None]:
        """Runs the loop, here or in another process, and yields what `take_steps` does."""


class Backend(FineTunable, Protocol):
    """What the loop calls."""

    @property
    def validation_engine(self) -> Engine:
        """It keeps nothing for an update."""

    @property
    def updates_begun(self) -> int:
        """It rises before the weights change."""

    def searching(self) -> AbstractContextManager[None]:
        """Within it, `engine` has the weights that the method draws its groups from."""

    def learn(self, updates: Sequence[Update], step: Step, pace: Pace) -> Metrics:
        """Makes a step's updates, and returns `learning_metrics`."""

    def save(self, folder: Path) -> None:
        """Writes the weights and the optimiser's state into a checkpoint's folder."""

    def save_weights(self, file: Path) -> None:
        """Writes the trained weights alone, as safetensors under the model's own names."""

    def load(self, folder: Path) -> None:
        """Reads what `save` wrote, and runs no code from it."""

    def export(self, folder: Path) -> None:
        """Writes a plain Hugging Face model. Training cannot go on afterwards."""


def take_steps(plan: Plan, backend: Backend, run: RunFolder) -> Generator[Metrics, None, None]:
    """Takes the run from its newest checkpoint, if any, to its model, and yields each log line.

    An empty line comes first, once any warm-up is over. Whatever stops the loop, the last step is
    saved, unless the next one's update has changed the weights.
    """
    options, restored = plan.train, _restore(plan, backend, run)
    start = restored.step if restored else 0
    replay = Replay(options, restored.replay if restored else {})
    pace = Pace(options, restored.pace if restored else None)
    if not restored and _teach_format(plan, backend, run):
        taught = CheckpointState(step=0, estimator=plan.method.state(), replay={})
        with deferring_interrupts():
            _save(plan, backend, run, taught)
    validator = Validator(plan, run, lambda: backend.validation_engine, backend.save_weights)
    if start:
        validator.after_step(run.history()[-1])  # A stop may have come before it.
    else:
        validator.before_training()
    Snapshots(run).prune_best(start)
    yield {}
    is_silent, saved_at = has_no_signal(run.history()), time.monotonic()
    unsaved: CheckpointState | None = None
    updates, saved = backend.updates_begun, start
    try:
        for index in range(start, options.steps):
            began, step, done = time.monotonic(), plan.step(index), index + 1
            with backend.searching():
                batch, dropped, metrics = sample_batch(plan, backend.engine, replay, step)
            batch, estimate = with_advantages(plan, batch, step)
            metrics |= estimate_metrics(estimate)
            with deferring_interrupts():
                pace.begin(parts := split_updates(batch, options), step)
                metrics |= backend.learn(parts, step, pace)
                line = {"step": done, **metrics, "seconds": round(time.monotonic() - began, 4)}
                # Logged before it is saved: resuming can cut a line, and could not make one.
                _log_rollouts(plan, run, [*batch, *dropped], done)
                run.log(line)
                state = CheckpointState(
                    step=done, estimator=plan.method.state(), replay=replay.groups, pace=pace.state
                )
                is_overdue = time.monotonic() - saved_at >= 60 * options.save_minutes
                if is_overdue or done % options.save_every == 0 or done == options.steps:
                    unsaved = None
                    _save(plan, backend, run, state)
                    saved_at, saved = time.monotonic(), done
                else:
                    unsaved, updates = state.model_copy(deep=True), backend.updates_begun
            line = validator.after_step(line)
            if "validation/reward" in line or saved == done:
                Snapshots(run).prune_best(saved)
            yield line
            is_silent = is_silent and has_no_signal([line])
            if is_silent and 0 < options.no_signal_steps <= done:
                raise no_signal_error(plan, run.history(), [*batch, *dropped][0].rollouts[-1])
    except BaseException:
        # Once an update has begun, the weights are between two steps.
        if unsaved and backend.updates_begun == updates:
            _save_on_stopping(plan, backend, run, unsaved)
        raise
    _pin_data(plan, run)
    with building(run.model, durable=True) as temporary:
        backend.export(temporary)
        remember(temporary / file.name for file in run.editable_files)


def _log_rollouts(plan: Plan, run: RunFolder, batch: Sequence[Attempts], step: int) -> None:
    groups = stored_groups(plan, batch, step)
    if plan.train.keep_rollouts == "all":
        run.rollouts.add(groups)
    elif plan.train.keep_rollouts == "sample":
        run.rollouts.add_sample(groups)


def _teach_format(plan: Plan, backend: Backend, run: RunFolder) -> bool:
    """Whether the weights have changed."""
    options, starter = plan.train, plan.source.starter
    if not options.format_steps or (starter and plan.record.answers in starter.answers):
        return False
    records = [_taught(plan, backend, part) for part in plan.parts if not part.task.has_episodes]
    if record := max(records, key=lambda each: each.updates, default=None):
        write_whole(run.path / RECORD, record.model_dump_json(indent=2))
    return record is not None and record.updates > 0


def _taught(plan: Plan, backend: Backend, part: Part) -> FormatRecord:
    options = plan.train
    return FormatWarmup(
        task=part.task,
        chat=plan.source.chat,
        trainee=backend,
        problems=part.train,
        ask=lambda problem: ask(plan.method, plan.source, problem, plan.step(0)),
        sampling=plan.sampling,
        seed=plan.record.seed,
        lr=options.format_lr or default_format_lr(plan.source.size(), lora=options.lora_rank > 0),
        most_updates=options.format_steps,
    ).run()


def _restore(plan: Plan, backend: Backend, run: RunFolder) -> CheckpointState | None:
    checkpoints = Checkpoints(run.checkpoints)
    clear_leftovers(run.path)
    clear_leftovers(run.checkpoints)
    state = checkpoints.newest()
    if state:
        backend.load(checkpoints.at(state.step))
        plan.method.load_state(state.estimator)
    clear_leftovers(run.snapshots)
    run.rewind_log(state.step if state else 0)
    Snapshots(run).rewind(state.step if state else 0)
    if plan.record.model == STARTER and not run.starter.exists():  # The cache may be emptied.
        with building(run.starter, durable=True) as temporary:
            shutil.copytree(plan.source.locate(), temporary, dirs_exist_ok=True)
    checkpoints.prune(plan.train.keep_checkpoints)
    record = _with_history(plan.record, run, state.step if state else 0)
    run.discard_model()  # The checkpoint that has just loaded holds the same weights.
    run.write_config(record)
    return state


def _with_history(record: RunConfig, run: RunFolder, step: int) -> RunConfig:
    """With what the folder has been through. Other validation begins a new contest for the best."""
    stored = run.config()
    after = min(step, stored.validated_after)
    if step and any(stored.train.get(key) != record.train[key] for key in VALIDATION):
        after = step
        if kept := Snapshots(run).keep_best():
            say(f"Validation has changed, so the best step until now stays, as {run.path}@{kept}.")
    had_a_model = stored.had_a_model or run.model.exists()
    history = {"validated_after": after, "had_a_model": had_a_model}
    return record.model_copy(update=history | {"data_files": record.data_files | stored.data_files})


def _pin_data(plan: Plan, run: RunFolder) -> None:
    """What the user's code reads shows only as it runs."""
    config = run.config()
    if (pins := plan.registry.data_pins(config.data_files)) != config.data_files:
        run.write_config(config.model_copy(update={"data_files": pins}))


def _save(plan: Plan, backend: Backend, run: RunFolder, state: CheckpointState) -> None:
    _pin_data(plan, run)
    for log in (run.metrics, run.rollouts.path):
        if log.exists():
            flush(log)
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
