from dataclasses import replace

import numpy as np

from divsearch.core.arrays import Floats
from divsearch.core.estimator import Step
from divsearch.core.group import Group
from divsearch.core.plugin import plugin_option
from divsearch.core.problem import Problem
from divsearch.core.weight_sampler import WeightSampler
from divsearch.estimators.base import DrawnWeights, ZScored


class RandomW(DrawnWeights, ZScored):
    """VPO's random weights without its set: one answer, judged under one hidden weighting.

    A = z-score of w·r, where the group shares one w ~ Dirichlet(α). With d = 1 this is GRPO. The
    VPO paper draws w afresh each time, and its code keeps one for each problem.
    """

    name = "random-w"
    rewards_each_alone = True

    sampler: WeightSampler = plugin_option("dirichlet")
    """The weight sampler plugin."""
    resample: bool = True
    """Draws new weights whenever a problem comes up. Otherwise it keeps its first ones."""

    def rollout_rewards(self, group: Group, step: Step) -> Floats:
        return group.rewards_GMD[:, 0] @ self.training_weights(group.problem, step)

    def training_weights(self, problem: Problem, step: Step) -> Floats:
        when = step if self.resample else replace(step, index=0)
        return self.draw_one(problem, when.rng(problem, "weights"))

    def draw_one(self, problem: Problem, rng: np.random.Generator) -> Floats:
        # A sampler with a list of its own returns all of it.
        return rng.choice(self.draw_weights(problem, 1, rng))
