"""What a result is shown beside: the task's model-free baseline, and its ceiling."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from divsearch.config.metrics import REWARD_DIVERSITY, Metric
from divsearch.core.diversity import reward_diversity
from divsearch.core.problem import Problem, Prompting
from divsearch.core.rollout import Rollout
from divsearch.core.seeds import derive_rng
from divsearch.core.task import Task
from divsearch.evaluation.measuring import search_values
from divsearch.rollouts.collect import Question, score_attempts
from divsearch.rollouts.judging import imposed_rubric
from divsearch.search.best import Best, Pass

BASELINE_DRAWS = 120


def references(
    task: Task, problems: Sequence[Problem], metrics: Sequence[Metric]
) -> dict[str, Any]:
    if imposed_rubric(task):  # The task's references are for its own scorer.
        return {"baseline": None, "ceiling": None}
    ceilings = [task.ceiling(problem) for problem in problems]
    return {
        "baseline": _baseline(task, problems, metrics),
        "ceiling": None if None in ceilings else float(np.mean(np.array(ceilings))),
    }


def _baseline(
    task: Task, problems: Sequence[Problem], metrics: Sequence[Metric]
) -> dict[str, float] | None:
    # Other strategies may read what only a model's rollouts have.
    metrics = [metric for metric in metrics if type(metric.strategy) in (Best, Pass)]
    draws = max([BASELINE_DRAWS, *(metric.k for metric in metrics)])
    pools = []
    for problem in problems:
        rng = derive_rng("baseline", problem.id)
        answers = [task.baseline(problem, rng) for _ in range(draws)]
        replies = [Rollout(text=task.format_reply([a])) for a in answers if a is not None]
        pool = score_attempts(task, [Question(problem, Prompting())], [replies])[0].pool()
        if len(pool) < draws:
            return None
        pools.append(pool)
    values = {m.name: float(search_values(pools, m.strategy, [m.k])[0].mean()) for m in metrics}
    return values | {REWARD_DIVERSITY: float(np.mean([reward_diversity(pool) for pool in pools]))}
