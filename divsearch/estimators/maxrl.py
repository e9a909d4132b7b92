from collections.abc import Sequence

import numpy as np

from divsearch.core.estimator import EPSILON, Estimate, Estimator, Step, z_score
from divsearch.core.group import Group


class MaxRL(Estimator):
    """Maximum-likelihood RL: one answer, with more weight on problems whose mean score is low.

    A = (s − μ) / (μ + 1e-6) for s = w*·r (arXiv 2602.02710), which follows the gradient of log μ.
    Equal scores give exactly 0. The divisor is really the mean of |s|: the same for the scores that
    the paper allows, and with negative ones it can neither vanish nor reverse the sign.
    """

    name = "maxrl"

    def estimate(self, groups: Sequence[Group], step: Step) -> Estimate:
        scores = [group.scores_GM[:, 0] for group in groups]
        log_means = [np.log(max(scores_G.mean(), 0) + EPSILON) for scores_G in scores]
        return Estimate(
            [z_score(s_G, "none") / (np.abs(s_G).mean() + EPSILON) for s_G in scores],
            {"objective": float(np.mean(log_means))},
        )
