"""Imported by veRL itself, in the driver and in every worker."""

from typing import Any

from verl.plugin.platform import PlatformRegistry

from divsearch.training.verl import CPU_ROLLOUT
from divsearch.training.verl.cpu.platform import CpuPlatform

# First, because the imports below ask which platform this is.
PlatformRegistry.register(platform="cpu")(CpuPlatform)

from verl.workers.rollout import base, replica  # noqa: E402


def _replica_class() -> Any:
    from divsearch.training.verl.cpu.rollout import CpuReplica

    return CpuReplica


replica.RolloutReplicaRegistry.register(CPU_ROLLOUT, _replica_class)
# veRL has no public way to register the workers' half.
base._ROLLOUT_REGISTRY[CPU_ROLLOUT, "async"] = "divsearch.training.verl.cpu.rollout.WeightSender"
