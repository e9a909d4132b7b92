from collections import Counter
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from divsearch.core.arrays import Bools, Floats
from divsearch.core.estimator import Step
from divsearch.core.group import Group
from divsearch.estimators.base import ZScored

PASS_MARK = 0.5


class MultiRLVR(ZScored):
    """VPO's format without its reward: m answers, judged by the sum of their scores.

    R = Σ_i w*·r_i over the distinct answers, and A = z-score of R. Answers are the same when they
    parse to the same thing. The VPO authors compare reward vectors on some tasks, which pays only
    once for several different perfect answers. The overlong penalty is taken from R, once: taken
    from each answer, it would pay a long reply to repeat its answers or to leave them out.
    """

    name = "multi-rlvr"
    rewards_each_alone = True

    answers: PositiveInt = 3
    """m, the answers in each rollout."""
    set_reward: Literal["sum", "component-max", "subsets"] = "sum"
    """The sum of the scores, the sum of each component's best value, or the number of sets of
    components that some answer passes in full."""

    @property
    def answers_per_rollout(self) -> int:
        return self.answers

    def rollout_rewards(self, group: Group, step: Step) -> Floats:
        set_rewards_G = self._set_rewards(group.unpenalised or group)
        return set_rewards_G if group.penalties_G is None else set_rewards_G - group.penalties_G

    def _set_rewards(self, group: Group) -> Floats:
        if self.set_reward == "component-max":
            return group.rewards_GMD.max(axis=1).sum(axis=1)
        if self.set_reward == "subsets":
            return np.array([_subsets(passed_MD) for passed_MD in group.rewards_GMD >= PASS_MARK])
        first_GM = [[a not in row[:i] for i, a in enumerate(row)] for row in group.answers]
        # Every missing answer counts, or under negative rewards a blank reply would lose the least.
        return (group.scores_GM * (first_GM | ~group.parsed_GM)).sum(axis=1)


def _subsets(passed_MD: Bools) -> float:
    """Counts by inclusion and exclusion over the answers, since 2^d sets are too many to list."""
    signs: Counter[frozenset[int]] = Counter()
    for passed_D in passed_MD:
        passed = frozenset(np.flatnonzero(passed_D).tolist())
        for earlier, sign in list(signs.items()):
            signs[earlier & passed] -= sign
        signs[passed] += 1
    return float(sum(sign * (2 ** len(shared) - 1) for shared, sign in signs.items()))
