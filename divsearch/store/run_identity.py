"""Which settings make a run the run that it is: for its folder's name, and for `--resume`."""

from typing import Any

from divsearch.core.seeds import content_hash
from divsearch.registry.settings import flatten
from divsearch.store.folders import home
from divsearch.store.run_folder import RunConfig, RunFolder

LENGTH = "train.steps"
SEEDS = {"seed", "warmup.seed"}
# These fit a run to a machine or keep watch on it, and leave the experiment as it is.
INCIDENTAL = (
    "cluster",
    "data.held_out_by_id",
    "data.path",
    "data.too_long",
    "engine.batch_tokens",
    "engine.cuda_graphs",
    "engine.device",
    "engine.share_prompt",
    "engine.threads",
    "eval.",
    "format",
    "train.gradient_checkpointing",
    "train.keep_checkpoints",
    "train.max_failed_share",
    "train.micro_batch_tokens",
    "train.no_signal_steps",
    "train.save_",
    "train.trackers",
    "train.validate_",
    "versions.",
)
# Of veRL's settings, only these are known to leave the experiment alone.
INCIDENTAL_IN_VERL = (
    "_offload",
    "attn_implementation",
    "enforce_eager",
    "gpu_memory_utilization",
    "max_model_len",
    "max_num_",
    "max_token_len",
    "nccl_timeout",
    "offload_policy",
    "ray_kwargs.",
    "tensor_model_parallel_size",
    "use_remove_padding",
)


def _experiment(config: RunConfig) -> dict[str, Any]:
    settings = flatten(config.model_dump())
    return {key: value for key, value in settings.items() if not _is_incidental(key)}


def _is_incidental(key: str) -> bool:
    if key.startswith("verl."):
        return any(part in key for part in INCIDENTAL_IN_VERL)
    return key.startswith(INCIDENTAL)


def default_folder(config: RunConfig) -> RunFolder:
    name = f"{config.task['name']}-{config.method['name']}-s{config.seed}"
    return RunFolder(home() / "runs" / f"{name}-{content_hash(_experiment(config))[:8]}")


def experiment_hash(config: RunConfig) -> str:
    """Equal for runs that differ only in their seeds."""
    settings = _experiment(config)
    return content_hash({key: settings[key] for key in settings.keys() - SEEDS})[:16]


def differences(stored: RunConfig, asked: RunConfig) -> dict[str, tuple[Any, Any]]:
    """(stored, asked) for each setting of the experiment that differs."""
    old, new = _experiment(stored), _experiment(asked)
    return {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}
