"""From reply tokens' last states to their log-probabilities, a few tokens at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from divsearch.core.arrays import Ints
from divsearch.models.cpu.matmul import product
from divsearch.models.shared_prompt.forward import PROBE, TOLERANCES, overridden, plain_reply_logits

MOST_LOGITS = {"cpu": 6 << 20, "cuda": 1 << 28}
FEWEST_ROWS = 96
"""With fewer, a large vocabulary's product waits for its weights to be read."""
SOFTCAP = "final_logit_softcapping"


def tempered_log_softmax(logits_NV: Tensor, temperature: float) -> Tensor:
    """The one definition of the policy, for the sampler and the trainer alike."""
    logits_NV = logits_NV.float()
    return (logits_NV if temperature in (0, 1) else logits_NV / temperature).log_softmax(dim=-1)


@dataclass(frozen=True)
class Head:
    """The last layer, with the cap that some models put on its outputs."""

    linear: nn.Linear
    config: Any

    def __call__(self, states_TH: Tensor) -> Tensor:
        linear, cap = self.linear, getattr(self.config, SOFTCAP, None)
        states_TH = states_TH.to(linear.weight.dtype)
        is_derived = not isinstance(linear.weight, nn.Parameter)  # As in the starter's warm-up.
        if is_derived or torch.is_autocast_enabled(states_TH.device.type):
            logits_TV = linear(states_TH)
        else:
            logits_TV = product(linear, states_TH, partial(linear, states_TH))
        return (logits_TV / cap).tanh() * cap if cap else logits_TV

    @contextmanager
    def bypassed(self) -> Iterator[None]:
        """The model then gives its last states in place of its logits."""
        layer: nn.Module = self.linear
        own, layer.forward = layer.forward, lambda states: states
        try:
            with overridden(self.config, SOFTCAP, None):
                yield
        finally:
            layer.forward = own


@torch.no_grad()
def separable_head(model: Any) -> Head | None:
    """None if the model does more to its logits, as some do."""
    if not isinstance(linear := model.get_output_embeddings(), nn.Linear):
        return None
    head = Head(linear, model.config.get_text_config())
    logits_TV, _ = plain_reply_logits(model, PROBE, model.device)
    with head.bypassed():
        states_TH, _ = plain_reply_logits(model, PROBE, model.device)
    if states_TH.shape[1] != linear.in_features:
        return None
    gap = (head(states_TH) - logits_TV).float().square().mean().sqrt()
    return head if gap <= TOLERANCES[model.dtype] / 10 * logits_TV.std() else None


def score_tokens(
    head: Head | None,
    states_UH: Tensor,
    rows_T: Ints,
    targets_T: Ints,
    temperature: float,
    entropy: bool,
) -> tuple[Tensor, Tensor | None]:
    """Each target's log-probability in its row and, if asked, that row's entropy.

    With no head, states are logits. The backward pass makes each chunk's logits again, except the
    last one's.
    """
    device, size = states_UH.device, len(states_UH)
    if head:
        most = MOST_LOGITS.get(device.type, MOST_LOGITS["cpu"])
        size = max(FEWEST_ROWS, most // head.linear.out_features)
    order_T, chunks = rows_T.argsort(kind="stable"), states_UH.split(size)
    picks_2T = torch.as_tensor(np.stack([rows_T % size, targets_T])[:, order_T], device=device)
    counts = np.bincount(rows_T // size, minlength=len(chunks)).tolist()
    *earlier, last = zip(chunks, picks_2T.split(counts, dim=1), strict=True)
    score = partial(_score, head, temperature, entropy)
    again = partial(checkpoint, score, use_reentrant=False) if states_UH.requires_grad else score
    scores_2T = torch.cat([*(again(*chunk) for chunk in earlier), score(*last)], dim=1)
    scores_2T = scores_2T.index_select(1, torch.as_tensor(order_T.argsort(), device=device))
    return scores_2T[0], scores_2T[1] if entropy else None


def _score(
    head: Head | None, temperature: float, entropy: bool, states_UH: Tensor, picks_2T: Tensor
) -> Tensor:
    log_probs_UV = tempered_log_softmax(head(states_UH) if head else states_UH, temperature)
    rows_T, targets_T = picks_2T
    scores = [log_probs_UV.flatten().gather(0, rows_T * log_probs_UV.shape[1] + targets_T)]
    if entropy:
        scores.append(-(log_probs_UV.exp() * log_probs_UV).sum(dim=-1).gather(0, rows_T))
    return torch.stack(scores)
