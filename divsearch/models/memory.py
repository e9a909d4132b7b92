"""How many tokens fit on a device beside a model.

Sizes come from a device's whole memory and not from what is free, so a resumed run cuts the same
batches.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch

from divsearch.models.policy import Policy

USABLE_SHARE = 0.8
WORKING_SHARE = 0.5
"""Of what the weights leave. The rest is for the estimates' error, and for logits."""
FEWEST_TOKENS = 256
MOST_LEARNED, MOST_SAMPLED, MOST_SAMPLED_ON_A_CPU = 1 << 15, 1 << 20, 1 << 15
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def device_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        total = min(total, int(CONTAINER_LIMIT.read_text()))
    return total


@dataclass(frozen=True)
class Memory:
    config: Any
    device: torch.device
    value_bytes: int
    working_bytes: int

    @staticmethod
    def of(policy: Policy, trained: int = 0, copies: int = 1) -> "Memory":
        """Each of `trained` weights also has a gradient, two moments and a copy for products."""
        placement, parameters = policy.placement, policy.model.parameters()
        held = copies * sum(p.numel() * p.element_size() for p in parameters) + 14 * trained
        spare = max(0.0, USABLE_SHARE * device_bytes(placement.device) - held)
        config = policy.model.config.get_text_config()
        return Memory(
            config, placement.device, placement.dtype.itemsize, int(WORKING_SHARE * spare)
        )

    def learning_tokens(self, *, checkpointing: bool) -> int:
        layers, kept = self.config.num_hidden_layers, self._layer_bytes
        each = layers * 4 * self.config.hidden_size + kept if checkpointing else layers * kept
        return max(FEWEST_TOKENS, min(MOST_LEARNED, self.working_bytes // each))

    def sampling_tokens(self) -> int:
        config = self.config
        heads = getattr(config, "num_attention_heads", None) or 1
        width = getattr(config, "head_dim", None) or config.hidden_size // heads
        cached = 2 * (getattr(config, "num_key_value_heads", None) or heads) * width
        each = config.num_hidden_layers * cached * self.value_bytes + self._layer_bytes
        most = MOST_SAMPLED_ON_A_CPU if self.device.type == "cpu" else MOST_SAMPLED
        return max(FEWEST_TOKENS, min(most, self.working_bytes // each))

    @property
    def _layer_bytes(self) -> int:
        """What one layer keeps of one token for the backward pass. Norms stay in float32."""
        hidden = self.config.hidden_size
        inner = getattr(self.config, "intermediate_size", None) or 4 * hidden
        return 4 * 6 * hidden + self.value_bytes * (8 * hidden + 4 * inner)
