"""best@k for a user whose weights on the reward components are not known."""

from collections.abc import Sequence

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from divsearch.core.group import Pool
from divsearch.core.plugin import plugin_option
from divsearch.core.problem import Problem
from divsearch.core.search import Outcome, SearchStrategy
from divsearch.core.seeds import derive_rng
from divsearch.core.weight_sampler import WeightSampler
from divsearch.search.best import best_curve


class ExpectedBest(SearchStrategy):
    """The expected best w·r among k answers, averaged over w ~ Dirichlet(α)."""

    name = "expected-best"
    takes_distinct_draws = True
    makes_a_pick = False

    weightings: PositiveInt = 128
    """Draws of w. A problem has the same ones for every model."""
    alpha: PositiveFloat = 1.0
    """α, the Dirichlet concentration."""
    sampler: WeightSampler = plugin_option("sobol")
    """The weight sampler plugin."""

    def check_problem(self, problem: Problem) -> None:
        self.sampler.check_problem(problem)

    def search(self, pool: Pool, k: int) -> Outcome:
        return self.curve(pool, [k])[0]

    def curve(self, pool: Pool, ks: Sequence[int]) -> list[Outcome]:
        alpha_D = np.full(len(pool.problem.components), self.alpha)
        rng = derive_rng(self.name, pool.problem.id)
        weights_KD = self.sampler.sample(self.weightings, alpha_D, rng)
        if unscored := pool.problem.unscored:  # The rest of a Dirichlet draw, rescaled, is one too.
            scored_D = [name not in unscored for name in pool.problem.components]
            weights_KD = np.maximum(weights_KD, np.finfo(float).tiny) * scored_D
            weights_KD /= weights_KD.sum(axis=1, keepdims=True)
        scores_KGM = np.tensordot(weights_KD, pool.rewards_GMD, (1, 2))
        return [Outcome(value) for value in best_curve(scores_KGM, ks).mean(axis=0).tolist()]
