"""A LoRA folder, checked for what vLLM can apply."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, PositiveInt

from divsearch.core.errors import UsageError, describe

CONFIG = "adapter_config.json"
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
SLOT_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
"""The values that vLLM's `max_lora_rank` may take."""


class _Config(BaseModel):
    r: PositiveInt
    lora_alpha: float
    bias: str = "none"
    use_dora: bool = False
    modules_to_save: list[str] | None = None
    rank_pattern: dict[str, Any] | None = None
    alpha_pattern: dict[str, Any] | None = None


@dataclass(frozen=True)
class Adapter:
    folder: Path
    slot_rank: int

    @staticmethod
    def open(name: str) -> "Adapter":
        folder = Path(name).expanduser().resolve()
        fix = "Give engine.adapter a folder that PEFT's save_pretrained wrote for a LoRA."
        try:
            config = _Config.model_validate_json((folder / CONFIG).read_bytes())
        except (OSError, ValueError) as error:
            raise UsageError(
                f"{name} has no readable {CONFIG} ({describe(error)}).", fix
            ) from error
        if not any((folder / file).is_file() for file in WEIGHTS):
            raise UsageError(f"{name} has no {WEIGHTS[0]}.", fix)
        if config.lora_alpha == 0:
            raise UsageError(
                f"The adapter {name} has lora_alpha 0, so it would change nothing.",
                f"Write the alpha that it trained with into its {CONFIG}.",
            )
        unsupported = {
            f"a rank above {SLOT_RANKS[-1]}": config.r > SLOT_RANKS[-1],
            "trained biases": config.bias != "none",
            "DoRA": config.use_dora,
            "modules_to_save": config.modules_to_save,
            # vLLM would ignore these two, and scale those layers wrongly.
            "rank_pattern": config.rank_pattern,
            "alpha_pattern": config.alpha_pattern,
        }
        if used := [feature for feature, is_used in unsupported.items() if is_used]:
            raise UsageError(
                f"The adapter {name} uses {used[0]}, which vLLM cannot apply.",
                "Fold it into the model with PEFT's merge_and_unload, and evaluate that.",
            )
        return Adapter(folder, next(rank for rank in SLOT_RANKS if rank >= config.r))
