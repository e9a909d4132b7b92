"""A quick look at the validation split during training."""

import math
from dataclasses import replace

from divsearch.core.estimator import Step
from divsearch.core.seeds import derive_seed
from divsearch.engines.engine import Engine
from divsearch.rollouts.collect import collect
from divsearch.search.best import best_at_k
from divsearch.store.splits import first_problems
from divsearch.training.metrics import Metrics, mean, rollout_metrics
from divsearch.training.plan import Plan, ask

KEPT = ("reward", "solved", "diversity", "unparsed", "truncated", "failed")


def validate(plan: Plan, engine: Engine, step: Step) -> Metrics:
    """Uses the same seeds every time, so that a change is the model's and not the dice's."""
    problems = first_problems(plan.validation_problems, plan.train.validate_problems)
    questions = [ask(plan.estimator, plan.source, problem, step) for problem in problems]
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
    pools = [attempts.pool() for attempts in batch]
    scores = [replace(p, problem=plan.task.for_evaluation(p.problem)).scores_GM for p in pools]
    defined = all(scores_GM.size >= k for scores_GM in scores)
    return {
        **{f"validation/{key}": measured[key] for key in KEPT},
        f"validation/best@{k}": mean(best_at_k(s, k) for s in scores) if defined else None,
    }
