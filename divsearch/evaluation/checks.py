"""Refusing metrics that the task, the draws or the pool of answers cannot give."""

import math
from collections.abc import Mapping, Sequence

from divsearch.config.metrics import (
    EMBEDDING_DIVERSITY,
    GREEDY,
    INDEPENDENT,
    UTILITY,
    Metric,
    named_diagnostics,
    resolve_metrics,
    text_metrics,
)
from divsearch.config.tree import Config
from divsearch.core.errors import UsageError
from divsearch.core.problem import Problem
from divsearch.core.rollout import Rollout
from divsearch.core.search import AdaptiveSearch
from divsearch.core.task import Task
from divsearch.core.wording import counted
from divsearch.evaluation.generation import describe_prompting
from divsearch.runner.collect import check_draws
from divsearch.search.adaptive_votes import AdaptiveMajority


def check_scores(config: Config) -> None:
    if config.task.has_scores:
        return
    metrics = config.eval.metrics
    scored = [
        each.name for each in resolve_metrics(config.eval, config.search, config.registry, None)
    ]
    scored += [each.name for each in text_metrics(metrics) if each.kind == UTILITY]
    scored += sorted(set(named_diagnostics(metrics)) - {"distinct-answers", EMBEDDING_DIVERSITY})
    if scored:
        raise UsageError(
            f"{scored[0]} needs a score, and nothing scores these prompts.",
            f"Use distinct@10, vendi@10 or self-bleu@10, which need none. "
            f"{config.task.scoring_hint}",
        )


def check_searches(
    config: Config, metrics: Sequence[Metric], problems: Sequence[Problem], *, is_stored: bool
) -> None:
    _check_metrics(metrics, config.task, problems, is_stored=is_stored)
    _check_draws(config, metrics, is_stored=is_stored)


def _check_metrics(
    metrics: Sequence[Metric], task: Task, problems: Sequence[Problem], *, is_stored: bool
) -> None:
    if task.has_episodes and is_stored:
        raise UsageError(
            f"These '{task.name}' problems are played in episodes, and --completions has no model.",
            "Name a model. The sample cache spares it any turn that it has taken before.",
        )
    for metric in metrics:
        if task.has_episodes and isinstance(metric.strategy, AdaptiveSearch):
            raise UsageError(
                f"{metric.name} rewrites answers, and an episode has to be played.",
                "Use a search over a pool, such as best@k, maj@k or rerank@k.",
            )
        if is_stored and metric.source != INDEPENDENT:
            instead = "For replies that were decoded greedily, use pass@1. "
            raise UsageError(
                f"{metric.name} calls the model, and --completions has none.",
                f"{instead * (metric.source == GREEDY)}Name a model, or another metric.",
            )
    for strategy in {metric.strategy.name: metric.strategy for metric in metrics}.values():
        for problem in problems:
            try:
                strategy.check_problem(problem)
            except UsageError as error:
                if task.visibility_hint and not problem.visible_weights_D.any():
                    raise UsageError(error.cause, f"{task.visibility_hint}. {error.fix}") from error
                raise


def _check_draws(config: Config, metrics: Sequence[Metric], *, is_stored: bool) -> None:
    if (draws := config.sampling.draws) == "independent":
        return
    fix = "Leave it out, or set sampling.draws=independent."
    if is_stored:
        raise UsageError(f"--completions has no model to make {draws} draws.", fix)
    check_draws(config.sampling, config.engine, config.task)
    for metric in metrics:
        if isinstance(metric.strategy, AdaptiveSearch | AdaptiveMajority):
            raise UsageError(f"{metric.name} decides as it goes what to draw next.", fix)
    votes = [metric.name for metric in metrics if not metric.strategy.takes_distinct_draws]
    if draws == "distinct" and (counting := [*votes, *named_diagnostics(config.eval.metrics)]):
        raise UsageError(f"{counting[0]} needs samples, and distinct draws are none.", fix)
    if (
        draws == "distinct"
        and (describe_prompting(config.method) or {}).get("eval_weights") == "sampled"
    ):
        raise UsageError("Distinct draws are replies to one prompt, and these would differ.", fix)


def beyond_the_pool(
    k: int, answers: int, pool_size: int, stored: Mapping[str, Sequence[Rollout]]
) -> UsageError:
    rollouts = math.ceil(k / answers)
    if stored:
        scarcest = min(stored, key=lambda problem_id: len(stored[problem_id]))
        pool, more = (
            f"problem '{scarcest}' has",
            f"give each problem {counted(rollouts, 'completion')}",
        )
    else:
        pool, more = "each problem would have", f"raise --n to {rollouts}"
    return UsageError(
        f"k = {k} is beyond the pool: {pool} {counted(pool_size, 'answer')} "
        f"({counted(pool_size // answers, 'rollout')} × {answers}).",
        f"Use a k of at most {pool_size}, or {more}.",
    )
