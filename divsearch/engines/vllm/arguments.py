"""Our settings as vLLM's arguments."""

from typing import Any

from divsearch.core.errors import UsageError
from divsearch.core.sampling import Sampling
from divsearch.core.secrets import reveal
from divsearch.engines.options import VllmOptions
from divsearch.engines.vllm.adapter import Adapter
from divsearch.models.chat import NEVER, Chat

RAW, PROCESSED = "raw_logprobs", "processed_logprobs"
LONGEST_THAT_FITS = -1


def logprobs_mode(sampling: Sampling) -> str | None:
    """The mode, if any, whose figures are after temperature and before top-k and top-p.

    vLLM's raw ones are before all three, and its processed ones after all three.
    """
    if sampling.temperature in (0, 1):
        return RAW
    return PROCESSED if sampling.top_k is None and sampling.top_p == 1 else None


def engine_arguments(
    model: str,
    options: VllmOptions,
    sampling: Sampling,
    adapter: Adapter | None,
    *,
    trust_code: bool,
) -> dict[str, Any]:
    ours: dict[str, Any] = {
        "model": model,
        "trust_remote_code": trust_code,
        "dtype": options.precision,
        "tensor_parallel_size": options.tensor_parallel_size,
        "gpu_memory_utilization": options.gpu_memory_utilization,
        # None is on, except for an architecture that vLLM cannot cache.
        "enable_prefix_caching": None if options.share_prompt else False,
        "generation_config": "vllm",
        "logprobs_mode": logprobs_mode(sampling) or RAW,
        "enable_lora": adapter is not None,
    }
    if adapter:
        ours["max_lora_rank"] = adapter.slot_rank
    if clashes := [name for name in options.extra_args if name in ours]:
        raise UsageError(
            f"engine.extra_args sets '{clashes[0]}', which divsearch decides.",
            "Leave it out. docs/engines.md lists the options that take its place.",
        )
    # vLLM would not start on a GPU that cannot hold one reply of the model's whole context.
    return (
        {"max_model_len": LONGEST_THAT_FITS}
        | reveal(options.extra_args, "engine.extra_args")
        | ours
    )


def sampling_arguments(sampling: Sampling, chat: Chat) -> dict[str, Any]:
    return {
        "logit_bias": dict.fromkeys(chat.banned_ids, NEVER) or None,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k or 0,
        "max_tokens": sampling.max_tokens,
        "stop_token_ids": list(chat.stop_ids),
        "stop": list(sampling.stop),
        "skip_special_tokens": False,  # A stop string may be one.
        "spaces_between_special_tokens": False,
        "detokenize": bool(sampling.stop),  # We decode; vLLM needs text only to see a stop string.
    }
