"""The built-in estimators: NumPy over groups, with no knowledge of any backend."""

from divsearch.core.estimator import Estimator
from divsearch.core.plugin import hookimpl
from divsearch.estimators.expert_iteration import ExpertIteration
from divsearch.estimators.gdpo import GDPO
from divsearch.estimators.goal_conditioned import GoalConditioned
from divsearch.estimators.group_vpo import GroupVPO
from divsearch.estimators.grpo import GRPO
from divsearch.estimators.max_at_k import MaxAtK
from divsearch.estimators.maxrl import MaxRL
from divsearch.estimators.multi_rlvr import MultiRLVR
from divsearch.estimators.mupo import MUPO
from divsearch.estimators.novelty import Novelty
from divsearch.estimators.random_w import RandomW
from divsearch.estimators.vpo import VPO


@hookimpl
def divsearch_estimators() -> list[type[Estimator]]:
    return [
        *(GRPO, VPO, GroupVPO, MUPO, Novelty, ExpertIteration),
        *(MultiRLVR, MaxAtK, MaxRL, GDPO, RandomW, GoalConditioned),
    ]
