"""veRL's processes: their environment, their errors as messages, and ending them all.

The driver leads a session of its own, which Ray's daemons and workers inherit even when their
parent has died. So every process that it started can be ended, and no other.
"""

import os
from contextlib import suppress

import psutil

from divsearch.config.options import ClusterOptions
from divsearch.core.errors import DivsearchError, UsageError, as_fault, describe

NO_TELEMETRY = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
}
# vLLM's warm-up would compile FlashInfer's sampler, which no seeded request uses.
ON_GPUS = {"VLLM_USE_FLASHINFER_SAMPLER": "0"}
SOCKET_BASE = "VERL_ZMQ_BASE_TRAINER_RANK"
"""veRL names the sockets that carry weights by the job and the rank, and every private Ray gives
its job the same number. Its vLLM workers add this to the rank."""
ON_A_CPU = {
    "VERL_PLATFORM": "cpu",
    "VERL_ENGINE_DEVICE": "cuda",  # The stock FSDP engine is registered under this name.
    # Unlike an entry point, a module named here cannot fail to import in silence.
    "VERL_USE_EXTERNAL_MODULES": "divsearch.training.verl.cpu.plugin",
}
A_PRIVATE_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this keeps Linux on loopback.
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_HOST_IP": "127.0.0.1",
    "RAY_worker_niceness": "0",  # At Ray's 15, workers starve beside any other job.
    # Ours all need a runtime environment, so workers started ahead would never be used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
A_PLAIN_LOG = {"PYTHONUNBUFFERED": "1", "RAY_COLOR_PREFIX": "0", "RAY_DEDUP_LOGS": "0"}

GRACE_SECONDS = 5


def worker_variables(cluster: ClusterOptions) -> dict[str, str]:
    return NO_TELEMETRY | (ON_GPUS if cluster.gpus else ON_A_CPU)


def driver_variables(cluster: ClusterOptions) -> dict[str, str]:
    return worker_variables(cluster) | A_PLAIN_LOG | ({} if cluster.ray_address else A_PRIVATE_RAY)


def end_session(leader: int) -> None:
    """Spares the process that calls it."""
    for end in (psutil.Process.terminate, psutil.Process.kill, psutil.Process.kill):
        members = _members(leader)
        for member in members:
            with suppress(psutil.Error):
                end(member)
        psutil.wait_procs(members, GRACE_SECONDS)


def _members(leader: int) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            is_ours = os.getsid(process.pid) == leader and process.pid != os.getpid()
            if is_ours and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def root_cause(error: BaseException) -> BaseException:
    """Ray wraps a worker's exception, once for each call that it came through."""
    while isinstance(inner := getattr(error, "cause", None), BaseException):
        error = inner
    return error


def as_message(error: BaseException) -> DivsearchError:
    """A plain one of our errors, which the user's process can rebuild."""
    cause = root_cause(error)
    if isinstance(cause, DivsearchError):
        kind = UsageError if isinstance(cause, UsageError) else DivsearchError
        return kind(cause.cause, cause.fix)
    return as_fault(cause) or DivsearchError(f"Training on veRL failed ({describe(cause)}).")
