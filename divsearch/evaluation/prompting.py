"""Asking a model as the method that trained it wants, such as with weights for a goal."""

from collections.abc import Mapping, Sequence
from typing import Any

from divsearch.core.estimator import Estimator
from divsearch.core.problem import Problem, Prompting
from divsearch.core.seeds import derive_rng


def promptings_of(
    method: Estimator | None, problem: Problem, *, answers: int, samples: int, seed: int
) -> Sequence[Prompting]:
    """One for each rollout. A larger `samples` leaves the first ones as they were."""
    if method is None:
        return [Prompting(answers=answers)] * samples
    rng = derive_rng(seed, problem.id, "prompting")
    return [method.evaluation_prompting(problem, answers, rng) for _ in range(samples)]


def describe_prompting(method: Estimator | None) -> Mapping[str, Any] | None:
    """None where the method has no say in it."""
    if method is None or type(method).evaluation_prompting is Estimator.evaluation_prompting:
        return None
    return {k: v for k, v in method.spec().items() if k in ("name", *method.evaluation_options)}
