"""Whether "solved" means anything. Without that, a rollout's `solved_M` is only a guess."""

from collections.abc import Sequence

import numpy as np

from divsearch.core.group import Pool
from divsearch.core.rollout import Status
from divsearch.core.task import Task
from divsearch.runner.scoring import grade

JUDGED = (Status.SOLVED, Status.WRONG)
WRONG_ANSWER = "An answer."


def has_solved(task: Task, pools: Sequence[Pool]) -> bool:
    """Whether the task defines it, or every reward is 0 or 1."""
    if task.defines_solved:
        return True
    if not all(map(_is_right_or_wrong, pools)):
        return False
    answered = [pool for pool in pools if pool.parsed_GM.any()]
    if task.has_episodes or not answered:
        return True
    if not all(pool.solved_GM[pool.parsed_GM].all() for pool in answered):
        return True
    # Nothing but 1s: full marks, or the bottom of a scale from 1 to 5. A wrong answer tells which.
    problem = answered[0].problem
    (rewards,) = grade(task, [(problem, WRONG_ANSWER)])
    return isinstance(rewards, Exception) or not task.solved(problem, rewards)


def _is_right_or_wrong(pool: Pool) -> bool:
    """A component with no weight may be anything, so long as it decides nothing."""
    is_binary_GMD, counts_D = np.isin(pool.rewards_GMD, (0, 1)), pool.problem.weights_D > 0
    agrees = np.array_equal(pool.solved_GM, pool.rewards_GMD[..., counts_D].all(axis=-1))
    return bool(is_binary_GMD.all() or (agrees and is_binary_GMD[..., counts_D].all()))


def unjudged(status: str) -> str:
    return Status.SCORED.value if status in JUDGED else status


def why_undefined(task: Task) -> str:
    how = (
        "--set task.solved_at=SCORE"
        if "solved_at" in type(task).model_fields
        else f"a `solved` method on the task '{task.name}'"
    )
    return (
        "nothing says what solves a problem, and the reward is not simply 0 for wrong and 1 for "
        f"right. Define it with {how}"
    )
