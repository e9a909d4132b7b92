from collections.abc import Sequence
from typing import Literal

import numpy as np

from divsearch.core.arrays import Floats
from divsearch.core.estimator import Deviation, Estimate, Estimator, Step, z_score
from divsearch.core.group import Group

VARIANCE_EPSILON = 1e-8


class GDPO(Estimator):
    """One answer, with each reward component normalised on its own before they are added.

    x = Σ_c z-score of r_c within the group, and A = (x − mean) / √(variance + 1e-8) over every
    token of the batch (arXiv 2601.05242). A constant component adds nothing. A group of equal
    rewards has x = 0, and whitening then shifts it with the rest of the batch. The overlong
    penalty is one more component, of weight 1.
    """

    name = "gdpo"

    weighted: bool = False
    """Multiplies each component's z-score by its w*, in place of 1."""
    whiten: Literal["token", "rollout", "none"] = "token"
    """What counts once in the batch's mean and variance. Under `token`, long replies weigh more."""
    deviation: Deviation = "sample"
    """What each centred component is divided by."""

    def estimate(self, groups: Sequence[Group], step: Step) -> Estimate:
        sums, means = [], []
        for group in groups:
            rewards_DG = (group.unpenalised or group).rewards_GMD[:, 0].T
            weights_D = group.problem.weights_D if self.weighted else np.ones(len(rewards_DG))
            sums.append(weights_D @ [z_score(r_G, self.deviation) for r_G in rewards_DG])
            if group.penalties_G is not None:
                sums[-1] -= z_score(group.penalties_G, self.deviation)
            means.append(np.average(rewards_DG.mean(axis=1), weights=weights_D))
        advantages = sums if self.whiten == "none" else self._whitened(sums, groups)
        return Estimate(advantages, {"objective": float(np.mean(means))})

    def _whitened(self, sums: Sequence[Floats], groups: Sequence[Group]) -> list[Floats]:
        sums_N = np.concatenate(sums)
        counts_N = np.ones(len(sums_N))
        lengths = [group.lengths_G for group in groups if group.lengths_G is not None]
        if self.whiten == "token" and len(lengths) == len(groups):
            counts_N = np.maximum(counts_N, np.concatenate(lengths))
        mean = np.average(sums_N, weights=counts_N)
        variance = counts_N @ (sums_N - mean) ** 2 / (counts_N.sum() - 1)
        return [(sums_G - mean) / np.sqrt(variance + VARIANCE_EPSILON) for sums_G in sums]
