"""The variables that veRL, Ray and vLLM read when they are imported."""

from divsearch.config.options import ClusterOptions

NO_TELEMETRY = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
}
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


def worker_variables(cluster: ClusterOptions) -> dict[str, str]:
    return NO_TELEMETRY | ({} if cluster.gpus else ON_A_CPU)


def driver_variables(cluster: ClusterOptions) -> dict[str, str]:
    return worker_variables(cluster) | A_PLAIN_LOG | ({} if cluster.ray_address else A_PRIVATE_RAY)
