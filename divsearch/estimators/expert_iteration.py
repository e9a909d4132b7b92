from collections.abc import Sequence

import numpy as np
from pydantic import Field, PositiveInt

from divsearch.core.arrays import Floats
from divsearch.core.estimator import ROUNDING, Estimate, Step
from divsearch.core.group import Group
from divsearch.estimators.base import DrawnWeights


class ExpertIteration(DrawnWeights):
    """Searches more widely than the model would, and makes the best replies found more likely.

    For each w ~ Dirichlet(α), the rollouts with the highest w·r share a weight of G equally, and A
    is the mean over w. No advantage is negative, so the loss is a likelihood, which needs no
    samples of the model and bears far larger steps than a policy gradient does.
    """

    name = "expert-iteration"
    default_group_size = 32
    default_step_kl = 0.1

    blend: float = Field(0.3, ge=0, le=1)
    """The share of the trained weights in the model that searches. The rest are the starting
    weights. At 1 the search soon finds only what it has found before."""
    draws: PositiveInt = 128
    """The weight vectors drawn for each group."""

    @property
    def search_blend(self) -> float:
        return self.blend

    def estimate(self, groups: Sequence[Group], step: Step) -> Estimate:
        advantages, bests = [], []
        for group in groups:
            weights_KD = self.draw_weights(group.problem, self.draws, step.rng(group.problem))
            scores_GK = group.rewards_GMD[:, 0] @ weights_KD.T
            advantages.append(len(group) * winning_shares(scores_GK).mean(axis=1))
            bests.append(scores_GK.max(axis=0).mean())
        return Estimate(advantages, {"objective": float(np.mean(bests))})


def winning_shares(scores_GK: Floats) -> Floats:
    """Each column's best scores share 1. Where all are equal there is nothing to imitate."""
    wins_GK = scores_GK >= scores_GK.max(axis=0) - ROUNDING * np.abs(scores_GK).max()
    return wins_GK * ~wins_GK.all(axis=0) / wins_GK.sum(axis=0)
