"""A loaded model that gives log-probabilities."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any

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
