"""Sampling and scoring the groups of one step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from divsearch.core.errors import DivsearchError
from divsearch.core.estimator import Step
from divsearch.core.problem import Problem
from divsearch.core.seeds import derive_seed
from divsearch.engines.engine import Engine
from divsearch.rollouts.collect import Attempts, collect
from divsearch.training.dapo import is_informative
from divsearch.training.metrics import Metrics
from divsearch.training.plan import Plan, ask
from divsearch.training.replay import Replay
from divsearch.training.schedule import batch_for, reserves_for


@dataclass(frozen=True)
class Gathered:
    sampled: Sequence[Attempts]
    """Everything, which the step's reward and diversity describe."""
    kept: Sequence[Attempts]
    """What the estimator sees."""
    metrics: Metrics


def gather(plan: Plan, engine: Engine, replay: Replay, step: Step) -> Gathered:
    options = plan.train
    problems = batch_for(plan.train_problems, options, step)
    sampled = _attempt(plan, engine, replay, problems, step)
    _check_failures(plan, sampled, step)
    replay.keep(sampled, step)
    if not options.dynamic_sampling:
        return Gathered(sampled, sampled, {})

    kept, retries = list(filter(is_informative, sampled)), 0
    reserves = reserves_for(plan.train_problems, problems, step)
    while (missing := options.batch_size - len(kept)) > 0 and reserves:
        if retries == options.sampling_retries:
            break
        expected_need = math.ceil(missing * len(sampled) / max(1, len(kept)))
        count = min(options.batch_size, expected_need)
        more = _attempt(plan, engine, replay, reserves[:count], step)
        sampled += more
        _check_failures(plan, sampled, step)
        kept += filter(is_informative, more)
        reserves, retries = reserves[count:], retries + 1
    metrics: Metrics = {
        "filtered": 1 - len(kept) / len(sampled),
        "sampling_retries": retries,
        "groups": min(len(kept), options.batch_size),
    }
    return Gathered(sampled, kept[: options.batch_size], metrics)


def _attempt(
    plan: Plan, engine: Engine, replay: Replay, problems: Sequence[Problem], step: Step
) -> list[Attempts]:
    # A batch keeps its first wording while it stays, or its replies could not be replayed.
    first = replace(step, index=step.index - step.index % plan.train.steps_per_batch)
    questions = [ask(plan.estimator, plan.source, problem, first) for problem in problems]
    return collect(
        plan.task,
        engine,
        questions,
        samples=plan.train.group_size,
        sampling=plan.sampling,
        seed=derive_seed(step.seed, "train", step.index),
        earlier=[replay.draw(plan, question, step) for question in questions],
    )


def _check_failures(plan: Plan, sampled: Sequence[Attempts], step: Step) -> None:
    """Over the whole step so far: one failure would be a large share of a small last round."""
    rollouts = [rollout for attempts in sampled for rollout in attempts.rollouts]
    errors = [rollout.error for rollout in rollouts if rollout.failed]
    if len(errors) > plan.train.max_failed_share * len(rollouts):
        raise DivsearchError(
            f"At step {step.index + 1}, {len(errors)} of {len(rollouts)} rollouts could not be "
            f"scored ({errors[0]}).",
            "Mend that or raise train.max_failed_share, then go on with --resume.",
        )
