"""DAPO's filter, and the penalties on long replies. They serve every estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from divsearch.core.arrays import Floats
from divsearch.core.problem import Problem
from divsearch.core.rollout import Rollout
from divsearch.core.task import Task
from divsearch.rollouts.collect import Attempts
from divsearch.rollouts.scoring import read_answers

FORMAT = "format"
IDLE_TAIL = 0.1
"""A reply has run on if this last share of its text changes none of its answers."""


def is_informative(attempts: Attempts) -> bool:
    """Whether two of the group's reward matrices differ in more than their format."""
    pool = attempts.pool()
    judged_D = np.array([name != FORMAT for name in pool.problem.components])
    rewards_GMD = pool.rewards_GMD[..., judged_D] if judged_D.any() else pool.rewards_GMD
    return bool((rewards_GMD != rewards_GMD[:1]).any())


def overlong_penalty(length: int, limit: int, buffer: int) -> float:
    """0 until the last `buffer` tokens before the limit, and then rising to 1 at the limit."""
    return max(0, length - (limit - buffer)) / buffer


@dataclass(frozen=True, kw_only=True)
class PenalisedAttempts(Attempts):
    penalties_G: Floats
    """For every rollout. Their rewards stay as the task gave them, until a group is made."""


def penalise_overlong(attempts: Attempts, limit: int, buffer: int, factor: float) -> Attempts:
    lengths = [len(rollout.completion.tokens or ()) for rollout in attempts.rollouts]
    penalties_G = factor * np.array([overlong_penalty(length, limit, buffer) for length in lengths])
    return PenalisedAttempts(**vars(attempts), penalties_G=penalties_G)


def ran_on(task: Task, problem: Problem, rollout: Rollout) -> bool:
    """Whether the reply gave its last answer, and then went on until the limit cut it off."""
    completion, stated = rollout.completion, rollout.stated
    if rollout.failed or not completion.truncated or stated[-1] is None:
        return False
    shorter = replace(
        completion, text=completion.text[: int(len(completion.text) * (1 - IDLE_TAIL))]
    )
    return tuple(read_answers(task, problem, len(stated), shorter)) == stated


def penalise_running_on(
    task: Task, batch: Sequence[Attempts], advantages: Sequence[Floats], penalty: float
) -> list[Floats]:
    """No reward reads past the last answer, so nothing else keeps a model ending its replies.

    The unit is the root mean square of the step's advantages, so no reward's scale matters.
    """
    if not penalty or not batch:
        return list(advantages)
    cost = penalty * np.sqrt(np.mean(np.concatenate(advantages) ** 2))
    lowered = []
    for attempts, advantages_G in zip(batch, advantages, strict=True):
        scored_G = np.array([not rollout.failed for rollout in attempts.rollouts])
        ran_G = np.array([ran_on(task, attempts.question.problem, r) for r in attempts.rollouts])
        share = ran_G.sum() / max(1, scored_G.sum())
        lowered.append(advantages_G - cost * scored_G * (ran_G - share))
    return lowered
