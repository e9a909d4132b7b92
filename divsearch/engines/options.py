"""`engine.*` for each engine. Reading these imports neither torch nor a client."""

from typing import Any, Literal

from pydantic import Field, PositiveInt, field_validator

from divsearch.core.endpoint_options import ChatOptions
from divsearch.core.options import Options
from divsearch.core.secrets import hide_in_fields
from divsearch.models.options import EngineOptions


class VllmOptions(Options):
    tensor_parallel_size: PositiveInt = 1
    """The GPUs that the model is split over."""
    gpu_memory_utilization: float = Field(0.9, gt=0, le=1)
    """The share of each GPU's memory that vLLM takes."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is the checkpoint's own, except that float32 weights run in 16 bits."""
    share_prompt: bool = True
    """Compute a prompt once, by prefix caching, where the architecture allows."""
    adapter: str | None = None
    """A PEFT LoRA folder to apply to the model."""
    extra_args: dict[str, Any] = Field(default_factory=dict)
    """More of vLLM's engine arguments, such as `enforce_eager` or `max_num_seqs`."""

    @field_validator("extra_args")
    @classmethod
    def _holds_no_key(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        return hide_in_fields(arguments)


class OpenAIOptions(ChatOptions):
    section = "engine"


ENGINES: dict[str, type[Options]] = {
    "local": EngineOptions,
    "vllm": VllmOptions,
    "openai": OpenAIOptions,
}
