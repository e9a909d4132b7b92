"""How many tokens fit on a device beside a model.

Sizes come from a device's whole memory and not from what is free, so a resumed run cuts the same
batches.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from divsearch.models.footprint import FULL, Footprint
from divsearch.models.policy import Policy

GIB = 2**30
USABLE_SHARE, USABLE_SHARE_OF_A_GPU = 0.8, 0.9
WORKING_SHARE = 0.5
"""Of what the weights leave. The rest is for the estimates' error, and for logits."""
SAMPLING_SHARE_ON_A_GPU = 0.7
"""A cache's size is known exactly, and a GPU keeps no products beside it."""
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


def rounded_bytes(footprint: Footprint, trained: int) -> int:
    """Autocast's copies of the trained weights."""
    is_rounded = footprint.value_bytes < FULL
    return is_rounded * footprint.value_bytes * min(trained, footprint.matrix_weights)


@dataclass(frozen=True)
class Memory:
    footprint: Footprint
    device: torch.device
    working_bytes: int
    sampling_bytes: int

    @staticmethod
    def of(
        policy: Policy, trained: int = 0, copies: int = 1, others: int = 0, total: int | None = None
    ) -> "Memory":
        """`others` is the bytes of other models on the device, and `total` stands for its size."""
        placement, parameters = policy.placement, policy.model.parameters()
        held = others + copies * sum(p.numel() * p.element_size() for p in parameters)
        footprint = Footprint.of(policy.model, placement.dtype.itemsize)
        total = total or device_bytes(placement.device)
        return Memory.beside(held, trained, footprint, placement.device, total)

    @staticmethod
    def beside(
        held: int, trained: int, footprint: Footprint, device: torch.device, total: int
    ) -> "Memory":
        """Each of `trained` weights also has two moments and, except in sampling, a gradient."""
        is_gpu = device.type == "cuda"
        usable = (USABLE_SHARE_OF_A_GPU if is_gpu else USABLE_SHARE) * total
        spare = usable - held - 2 * FULL * trained - rounded_bytes(footprint, trained)
        working = WORKING_SHARE * max(0.0, spare - FULL * trained)
        sampling = (SAMPLING_SHARE_ON_A_GPU if is_gpu else WORKING_SHARE) * max(0.0, spare)
        return Memory(footprint, device, int(working), int(sampling))

    def learning_tokens(self, *, checkpointing: bool) -> int:
        each = self.footprint.text.learning_bytes(checkpointing=checkpointing)
        each += self.footprint.image_bytes(checkpointing=checkpointing, frozen=False)
        return max(FEWEST_TOKENS, min(MOST_LEARNED, self.working_bytes // each))

    def sampling_tokens(self) -> int:
        most = MOST_SAMPLED_ON_A_CPU if self.device.type == "cpu" else MOST_SAMPLED
        return max(FEWEST_TOKENS, min(most, self.sampling_bytes // self._sampled_bytes))

    def reply_tokens(self) -> int:
        """What each reply's logits and recurrent states take out of `sampling_tokens`."""
        return math.ceil(self.footprint.reply_bytes / self._sampled_bytes)

    @property
    def _sampled_bytes(self) -> int:
        return self.footprint.cache_bytes + self.footprint.reading_bytes
