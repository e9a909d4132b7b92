"""From scored rollouts to advantages: the method's estimate, and the penalties on long replies."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from divsearch.core.arrays import Bools, Floats
from divsearch.core.embedder import Embedder, embed_each
from divsearch.core.errors import DivsearchError
from divsearch.core.estimator import Estimate, Estimator, Step
from divsearch.core.group import Group
from divsearch.core.problem import Problem
from divsearch.core.rollout import Rollout
from divsearch.core.task import Task
from divsearch.runner.collect import Attempts
from divsearch.runner.sameness import NO_CLASS, Classes, ComparedReplies, prompt_of
from divsearch.runner.scoring import read_answers
from divsearch.training.mixture import part_of

if TYPE_CHECKING:
    from divsearch.training.plan import Plan

IDLE_TAIL = 0.1
"""A reply has run on if this last share of its text changes none of its answers."""


def with_advantages(
    plan: "Plan", batch: Sequence[Attempts], step: Step
) -> tuple[list[Attempts], Estimate]:
    """A failed rollout gets 0, and its group never sees it."""
    scored = [np.array([not rollout.failed for rollout in own.rollouts]) for own in batch]
    groups = [_group(plan, attempts) for attempts in batch]
    if plan.method.compares_meanings:
        groups = list(map(by_meaning, groups, _classes(plan, batch)))
    embedder = plan.embedder if "embeddings" in plan.method.needs else None
    estimate = estimate_groups(plan.method, embedder, groups, scored, step)
    lowered = penalise_running_on(
        plan.task_of, batch, estimate.advantages, plan.train.run_on_penalty
    )
    views = estimate.views or [{}] * len(batch)
    weighed = [
        Attempts(own.question, list(_weighed(own.rollouts, advantages_G, view)))
        for own, advantages_G, view in zip(batch, lowered, views, strict=True)
    ]
    return weighed, estimate


def _weighed(
    rollouts: Sequence[Rollout], advantages_G: Floats, view: Mapping[str, Any]
) -> Iterator[Rollout]:
    """`view` has values only for those that did not fail."""
    rows = zip(*(np.asarray(values).tolist() for values in view.values()), strict=True)
    for rollout, advantage in zip(rollouts, advantages_G.tolist(), strict=True):
        own = {} if rollout.failed or not view else dict(zip(view, next(rows), strict=True))
        yield replace(rollout, advantage=advantage, view=own)


def _group(plan: "Plan", attempts: Attempts) -> Group:
    group = Group.of(attempts.question.problem, attempts.question.prompting, attempts.rollouts)
    group = replace(group, defines_solved=plan.task_of(group.problem).defines_solved)
    if not (buffer := plan.train.overlong_tokens):
        return group
    lengths = [_longest_turn(rollout) for rollout in attempts.rollouts if not rollout.failed]
    shares_G = np.array([overlong_share(n, plan.sampling.max_tokens or 0, buffer) for n in lengths])
    return group.penalised(plan.train.overlong_penalty * shares_G)


def _classes(plan: "Plan", batch: Sequence[Attempts]) -> list[Classes]:
    """Of the rollouts that did not fail, with one call to each comparer."""
    found: dict[int, Classes] = {}
    for comparer in dict.fromkeys(plan.comparers.values()):
        sets = {}
        for index, own in enumerate(batch):
            part = part_of(plan.parts, problem := own.question.problem)
            if plan.comparers[part.name] is comparer:
                texts = comparer.texts(part.task, [r for r in own.rollouts if not r.failed])
                sets[index] = ComparedReplies(prompt_of(part.task, problem), texts)
        found |= zip(sets, comparer.classes(list(sets.values())), strict=True)
    return [found[index] for index in range(len(batch))]


def by_meaning(group: Group, classes: Classes) -> Group:
    """Each answer becomes the number of its class."""
    rows: Any = classes.labels_N.reshape(group.solved_GM.shape).tolist()
    return replace(group, answers=[[None if n == NO_CLASS else str(n) for n in r] for r in rows])


def _longest_turn(rollout: Rollout) -> int:
    turns = (len(turn.tokens) for turn in rollout.turns if turn.tokens)
    return max(turns, default=rollout.token_count or 0)


def estimate_groups(
    estimator: Estimator,
    embedder: Embedder | None,
    groups: Sequence[Group],
    scored: Sequence[Bools],
    step: Step,
) -> Estimate:
    """Each group holds the rollouts that its mask in `scored` marks. A lone one gets 0."""
    advantages = [np.zeros(len(mask)) for mask in scored]
    usable = [index for index, group in enumerate(groups) if len(group) > 1]
    if not usable:
        return Estimate(advantages)
    handed = [groups[index] for index in usable]
    estimate = estimator.estimate(
        _embedded(estimator, embedder, handed) if embedder else handed, step
    )
    found = [np.asarray(values, dtype=np.float64) for values in estimate.advantages]
    shapes_fit = [values.shape for values in found] == [(len(group),) for group in handed]
    if not shapes_fit or not all(np.isfinite(values).all() for values in found):
        raise DivsearchError(
            f"The method '{estimator.name}' did not give one finite advantage for each rollout.",
            "Check the shape that it returns, and what it does when all rewards are equal.",
        )
    for index, values in zip(usable, found, strict=True):
        advantages[index][scored[index]] = values
    views: list[Mapping[str, Any]] = [{}] * len(groups)
    for index, view in zip(usable, estimate.views, strict=False):
        for name, own in view.items():
            if np.shape(own) != (len(groups[index]),) or not np.isfinite(own).all():
                raise DivsearchError(
                    f"The view '{name}' of the method '{estimator.name}' is not a finite number "
                    "for each rollout.",
                    "Check what it returns in `Estimate.views`.",
                )
        views[index] = view
    return Estimate(advantages, estimate.diagnostics, views)


def _embedded(estimator: Estimator, embedder: Embedder, groups: Sequence[Group]) -> list[Group]:
    texts = [estimator.text_to_embed(text) for group in groups for text in group.texts]
    parts = np.split(embed_each(embedder, texts), np.cumsum([len(group) for group in groups])[:-1])
    return [replace(group, embeddings_GE=own) for group, own in zip(groups, parts, strict=True)]


def overlong_share(length: int, limit: int, buffer: int) -> float:
    """DAPO's: 0 until the last `buffer` tokens before the limit, and then rising to 1 at it."""
    return max(0, length - (limit - buffer)) / buffer


def penalise_running_on(
    task_of: Callable[[Problem], Task],
    batch: Sequence[Attempts],
    advantages: Sequence[Floats],
    penalty: float,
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
        problem = attempts.question.problem
        ran_G = np.array([_ran_on(task_of(problem), problem, r) for r in attempts.rollouts])
        share = ran_G.sum() / max(1, scored_G.sum())
        lowered.append(advantages_G - cost * scored_G * (ran_G - share))
    return lowered


def _ran_on(task: Task, problem: Problem, rollout: Rollout) -> bool:
    """One answer is enough: a set's reward may lose nothing by lacking the others."""
    if rollout.failed or not rollout.truncated or all(each is None for each in rollout.stated):
        return False
    if rollout.ending:  # A turn that is cut ends its episode, which the rewards then show.
        return False
    shorter = replace(rollout, text=rollout.text[: int(len(rollout.text) * (1 - IDLE_TAIL))])
    return tuple(read_answers(task, problem, len(rollout.stated), shorter)) == rollout.stated
