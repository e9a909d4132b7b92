"""The `train.*` defaults that depend on the loss, the method, the data or the hardware."""

import math
from typing import Any

from divsearch.config.options import ClusterOptions, ResolvedTrainOptions, TrainOptions
from divsearch.core.console import say, warn
from divsearch.core.errors import UsageError
from divsearch.core.estimator import Estimator
from divsearch.core.wording import counted
from divsearch.registry.settings import build_options, given

# What `--loss` chooses: each loss is a set of defaults for `train.*`.
PPO: dict[str, Any] = {
    "ratio": "token",
    "clip_low": 0.2,
    "clip_high": 0.2,
    "dual_clip": 3.0,
    "kl": 1e-3,
    "dynamic_sampling": False,
}
LOSSES = {
    "ppo": PPO,
    "dapo": PPO
    | {
        "clip_high": 0.28,
        "dual_clip": 10.0,
        "kl": 0.0,
        "loss_average": "token",
        "dynamic_sampling": True,
    },
    "gspo": PPO
    | {
        "ratio": "sequence",
        "clip_low": 3e-4,
        "clip_high": 4e-4,
        "kl": 0.0,
        "loss_average": "sequence",
    },
}
DAPO_OVERLONG_SHARE = 4096 / 20480
"""Of the reply limit, as in DAPO's own recipe."""
CPU_RANK_DEFAULTS = {"micro_batch_tokens": 2048}
GPU_RANK_DEFAULTS = {"micro_batch_tokens": 8192, "gradient_checkpointing": True}
# Each of these options acts only while the other is on.
SWITCHES = {
    "sampling_retries": "dynamic_sampling",
    "overlong_penalty": "overlong_tokens",
    "replay_max_age": "replay_share",
}
CLIPS = ("ratio", "clip_low", "clip_high")
FEWEST_DEFAULT_STEPS = 24
FORMAT_LR_TIMES_WEIGHTS, LEAST_FORMAT_LR, MOST_FORMAT_LR, LORA_FACTOR = 17550, 2e-5, 6.5e-4, 10


def default_format_lr(weights: int, *, lora: bool) -> float:
    """Inversely as the model's size."""
    rate = min(MOST_FORMAT_LR, max(LEAST_FORMAT_LR, FORMAT_LR_TIMES_WEIGHTS / weights))
    return float(f"{rate * (LORA_FACTOR if lora else 1):.1e}")


def resolve_train(
    options: TrainOptions,
    loss: str,
    estimator: Estimator,
    problems: int,
    batches: int,
    cluster: ClusterOptions | None = None,
) -> ResolvedTrainOptions:
    """An epoch has `problems` in `batches`."""
    group_size = options.group_size or estimator.default_group_size
    estimator.check(group_size)
    batch_size = min(options.batch_size, problems)
    if batch_size < options.batch_size:
        say(
            f"The train split has only {counted(problems, 'problem')}, so each step takes them all."
        )
    epoch = batches * options.steps_per_batch
    defaults = {
        "steps": (options.epochs or math.ceil(FEWEST_DEFAULT_STEPS / epoch)) * epoch,
        "group_size": group_size,
        "step_kl": estimator.default_step_kl,
        "entropy_floor": estimator.default_entropy_floor,
        "loss_average": estimator.default_loss_average,
        "lora_alpha": 2 * options.lora_rank or None,
        **LOSSES[loss],
    }
    if (options.ratio or defaults["ratio"]) == "sequence":
        defaults["dual_clip"] = None
    if cluster:
        defaults |= GPU_RANK_DEFAULTS if cluster.gpus else CPU_RANK_DEFAULTS
    asked = options.model_dump(exclude_unset=True)
    # Null is the default for the others, each of which needs some value.
    off = {"dual_clip": None} if asked.get("dual_clip", True) is None else {}
    off |= {"step_kl": None} if options.lr else {}
    resolved = defaults | given(**asked) | off | {"epochs": None, "batch_size": batch_size}
    return build_options(ResolvedTrainOptions, resolved, "train")


def fit_overlong(options: ResolvedTrainOptions, loss: str, limit: int) -> ResolvedTrainOptions:
    """With `overlong_tokens` settled, which needs the limit on a reply."""
    buffer = options.overlong_tokens
    if buffer is None:
        buffer = round(DAPO_OVERLONG_SHARE * limit) if loss == "dapo" else 0
    if buffer > limit:
        raise UsageError(
            f"train.overlong_tokens is {buffer}, and a whole reply has at most {limit}.",
            "Lower it, or raise sampling.max_tokens.",
        )
    options = options.model_copy(update={"overlong_tokens": buffer})
    _flag_idle_settings(options, loss)
    return options


def _flag_idle_settings(options: ResolvedTrainOptions, loss: str) -> None:
    for key, switch in SWITCHES.items():
        is_changed = getattr(options, key) != TrainOptions.model_fields[key].default
        if is_changed and not getattr(options, switch):
            warn(f"train.{key} changes nothing here, because train.{switch} is off.")
    has_own_clips = any(getattr(options, key) != PPO[key] for key in CLIPS)
    if has_own_clips and options.updates == 1 and not options.replay_share:
        warn(
            f"with one update for each batch every probability ratio is 1, so the clips of {loss} "
            "never act. Raise train.updates to use them."
        )
