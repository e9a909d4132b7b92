"""A quick look at the validation split during training."""

import math
from dataclasses import replace

from divsearch.core.console import warn
from divsearch.core.engine import Engine
from divsearch.core.estimator import Step
from divsearch.core.seeds import derive_seed
from divsearch.evaluation.failures import MOST_FAILED, first_failure, with_failures
from divsearch.rollouts.collect import collect
from divsearch.search.best import best_at_k
from divsearch.store.splits import first_problems
from divsearch.training.metrics import Metrics, mean, rollout_metrics
from divsearch.training.plan import Plan, ask

KEPT = ("diversity", "unparsed", "truncated", "failed")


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
