"""A loaded model that gives log-probabilities, and how many tokens fit beside it at once.

Sizes come from a device's whole memory and not from what is free, so a resumed run cuts the same
batches.
"""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor

from divsearch.models.devices import Placement
from divsearch.models.head import bypassed, score_tokens, separable_head
from divsearch.models.matmul import PackedWeights
from divsearch.models.shared_prompt.forward import (
    enable_sharing,
    plain_reply_logits,
    shared_reply_logits,
)
from divsearch.models.token_groups import TokenGroup
from divsearch.models.vision.families import placeholder_ids

USABLE_SHARE = 0.8
WORKING_SHARE = 0.5
"""Of what the weights leave. The rest is for the estimates' error, and for logits."""
FEWEST_TOKENS = 256
MOST_LEARNED, MOST_SAMPLED, MOST_SAMPLED_ON_A_CPU = 1 << 15, 1 << 20, 1 << 15
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Policy:
    model: Any
    placement: Placement
    plain_reason: str | None
    """Why each reply computes its own copy of the prompt, if it does."""
    head: torch.nn.Linear | None
    """The last layer, if it can be applied to a few tokens at a time."""
    packed: PackedWeights | None

    @staticmethod
    def of(model: Any, placement: Placement, *, share_prompt: bool = True) -> "Policy":
        # Always in evaluation mode: dropout would make the sampler and the trainer disagree.
        model = model.to(placement.device).eval()
        head = separable_head(model)
        reason = enable_sharing(model) if share_prompt else "engine.share_prompt is off"
        packed = PackedWeights(model) if placement.is_plain_cpu else None
        return Policy(model, placement, reason, head, packed)

    @property
    def shares_prompt(self) -> bool:
        return self.plain_reason is None

    def log_probs(self, groups: Sequence[TokenGroup], temperature: float = 1.0) -> Tensor:
        """Of every reply's tokens, in order, as one float32 vector."""
        return self.assess(groups, temperature, entropy=False)[0]

    def assess(
        self, groups: Sequence[TokenGroup], temperature: float, *, entropy: bool
    ) -> tuple[Tensor, Tensor | None]:
        """`log_probs`, and if asked for, the entropy over the vocabulary at each token."""
        device = self.placement.device
        reply_logits = shared_reply_logits if self.shares_prompt else plain_reply_logits
        replies = (reply for group in groups for reply in group.replies)
        targets_T = torch.tensor(list(chain.from_iterable(replies)), device=device)
        with self.placement.autocast():
            with bypassed(self.head) if self.head else nullcontext():
                states_TH = reply_logits(self.model, self._readable(groups), device)
            return score_tokens(self.head, states_TH, targets_T, temperature, entropy)

    def _readable(self, groups: Sequence[TokenGroup]) -> Sequence[TokenGroup]:
        """No engine of ours writes an image's placeholder, but a demonstration might."""
        if not (placeholders := placeholder_ids(self.model.config)):
            return groups
        return [
            TokenGroup(g.prompt, [[0 if t in placeholders else t for t in r] for r in g.replies])
            for g in groups
        ]

    def __str__(self) -> str:
        if self.shares_prompt:
            return f"{self.placement}; a group's prompt is computed once"
        return f"{self.placement}; on the plain path, because {self.plain_reason}"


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
