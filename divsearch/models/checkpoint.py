"""A run's weights at one step, as a model: its base with what was trained laid over it."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from divsearch.core.environment import loading_model
from divsearch.core.errors import UsageError
from divsearch.models.source import ModelSource, whole_copy
from divsearch.store.run_folder import RunFolder
from divsearch.store.snapshots import WEIGHTS, base_of

PEFT_PREFIX = "base_model.model."
"""veRL's names for adapters have it, and the local trainer's do not."""


@dataclass(frozen=True, kw_only=True)
class CheckpointSource(ModelSource):
    base: ModelSource
    lora_rank: int
    lora_alpha: int | None

    @staticmethod
    def of(run: RunFolder, folder: str, trust_code: bool) -> "CheckpointSource":
        base, train = ModelSource.open(base_of(run), trust_code=trust_code), run.config().train
        source = CheckpointSource(
            folder,
            trust_code,
            chat=base.chat,
            starter=base.starter,
            base=base,
            lora_rank=train["lora_rank"],
            lora_alpha=train["lora_alpha"],
        )
        return replace(source, make=partial(whole_copy, source))

    def locations(self) -> list[str]:
        return [*self.base.locations(), self.name]

    def load(self, dtype: torch.dtype) -> Any:
        if self.lora_rank:  # Folded in float32, as the run's own model is.
            return self.adapted().merge_and_unload().requires_grad_().to(dtype)
        model = self.base.load(dtype)
        self._lay_over(model, self._trained())
        return model

    def adapted(self) -> Any:
        """The base under its adapters, as PEFT holds them."""
        from peft import LoraConfig, get_peft_model

        trained = self._trained()
        targets = sorted({name.partition(".lora_")[0] for name in trained})
        config = LoraConfig(r=self.lora_rank, lora_alpha=self.lora_alpha, target_modules=targets)
        with torch.random.fork_rng(devices=[]):
            adapted = get_peft_model(model := self.base.load(torch.float32), config)
        self._lay_over(model, trained)
        return adapted

    def _trained(self) -> dict[str, torch.Tensor]:
        with loading_model(self.name, "--model"):
            weights = load_file(Path(self.name, WEIGHTS))
        return {name.removeprefix(PEFT_PREFIX): value for name, value in weights.items()}

    def _lay_over(self, model: Any, trained: dict[str, torch.Tensor]) -> None:
        own = dict(model.named_parameters(remove_duplicate=False))
        for name, value in trained.items():
            if name not in own or own[name].shape != value.shape:
                raise UsageError(
                    f"{self.name} has weights for {name}, which do not fit {self.base.name}.",
                    "Put back the model that the run began from.",
                )
        model.load_state_dict(trained, strict=False)
