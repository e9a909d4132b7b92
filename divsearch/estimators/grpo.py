from divsearch.core.arrays import Floats
from divsearch.core.estimator import Step
from divsearch.core.group import Group
from divsearch.estimators.base import ZScored


class GRPO(ZScored):
    """Group relative policy optimisation: one answer, judged by its fixed-weight score.

    A = z-score of w*·r within the group. Equal scores give exactly 0.
    """

    name = "grpo"
    rewards_each_alone = True

    def rollout_rewards(self, group: Group, step: Step) -> Floats:
        return group.scores_GM[:, 0]
