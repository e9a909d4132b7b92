"""Handing groups to an estimator, and checking what comes back."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from divsearch.core.arrays import Bools
from divsearch.core.embedder import Embedder, embed_each
from divsearch.core.errors import DivsearchError
from divsearch.core.estimator import Estimate, Estimator, Step
from divsearch.core.group import Group
from divsearch.rollouts.collect import Attempts
from divsearch.training.dapo import PenalisedAttempts


def estimate_attempts(
    estimator: Estimator,
    embedder: Embedder | None,
    batch: Sequence[Attempts],
    step: Step,
    *,
    defines_solved: bool = True,
) -> Estimate:
    """An advantage for every rollout. A failed one gets 0, and its group never sees it."""
    scored = [np.array([not rollout.failed for rollout in a.rollouts]) for a in batch]
    groups = [
        _group(attempts, scored_G, defines_solved)
        for attempts, scored_G in zip(batch, scored, strict=True)
    ]
    return estimate_groups(estimator, embedder, groups, scored, step)


def _group(attempts: Attempts, scored_G: Bools, defines_solved: bool) -> Group:
    group = Group.of(attempts.question.problem, attempts.question.prompting, attempts.rollouts)
    group = replace(group, defines_solved=defines_solved)
    if isinstance(attempts, PenalisedAttempts):
        return group.penalised(attempts.penalties_G[scored_G])
    return group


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
    return Estimate(advantages, estimate.diagnostics)


def _embedded(estimator: Estimator, embedder: Embedder, groups: Sequence[Group]) -> list[Group]:
    texts = [estimator.text_to_embed(text) for group in groups for text in group.texts]
    parts = np.split(embed_each(embedder, texts), np.cumsum([len(group) for group in groups])[:-1])
    return [replace(group, embeddings_GE=own) for group, own in zip(groups, parts, strict=True)]
