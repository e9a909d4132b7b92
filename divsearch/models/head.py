"""From reply tokens' last states to their log-probabilities, a few tokens at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from divsearch.models.matmul import product
from divsearch.models.shared_prompt.forward import PROBE, TOLERANCES, plain_reply_logits

MOST_LOGITS = {"cpu": 6 << 20, "cuda": 1 << 28}


def tempered_log_softmax(logits_NV: Tensor, temperature: float) -> Tensor:
    """The one definition of the policy, for the sampler and the trainer alike."""
    logits_NV = logits_NV.float()
    return (logits_NV if temperature in (0, 1) else logits_NV / temperature).log_softmax(dim=-1)


def separable_head(model: Any) -> nn.Linear | None:
    """The last layer, if the model returns its outputs as they are. Some scale or cap them."""
    head = model.get_output_embeddings()
    config = model.config.get_text_config()
    if not isinstance(head, nn.Linear) or getattr(config, "final_logit_softcapping", None):
        return None
    with torch.no_grad():
        logits_TV = plain_reply_logits(model, PROBE, model.device)
        with bypassed(head):
            states_TH = plain_reply_logits(model, PROBE, model.device)
        if states_TH.shape[1] != head.in_features:
            return None
        gap = (head(states_TH.to(head.weight.dtype)) - logits_TV).float().square().mean().sqrt()
    return head if gap <= TOLERANCES[model.dtype] / 10 * logits_TV.std() else None


@contextmanager
def bypassed(head: nn.Module) -> Iterator[None]:
    """The model then gives its last states in place of its logits."""
    own, head.forward = head.forward, lambda states: states
    try:
        yield
    finally:
        head.forward = own


def score_tokens(
    head: nn.Linear | None, states_TH: Tensor, targets_T: Tensor, temperature: float, entropy: bool
) -> tuple[Tensor, Tensor | None]:
    """Each target's log-probability and, if asked, the entropy. With no head, states are logits.

    The backward pass makes each chunk's logits again, except the last one's.
    """
    score = partial(_score, head, temperature, entropy)
    most = MOST_LOGITS.get(states_TH.device.type, MOST_LOGITS["cpu"])
    size = max(1, most // head.out_features) if head else len(targets_T)
    *earlier, last = zip(states_TH.split(size), targets_T.split(size), strict=True)
    again = partial(checkpoint, score, use_reentrant=False) if states_TH.requires_grad else score
    scores_2T = torch.cat([*(again(*chunk) for chunk in earlier), score(*last)], dim=1)
    return scores_2T[0], scores_2T[1] if entropy else None


def _score(
    head: nn.Linear | None, temperature: float, entropy: bool, states_TH: Tensor, targets_T: Tensor
) -> Tensor:
    logits_TV = _logits(head, states_TH.to(head.weight.dtype)) if head else states_TH
    log_probs_TV = tempered_log_softmax(logits_TV, temperature)
    scores = [log_probs_TV.gather(1, targets_T[:, None])[:, 0]]
    if entropy:
        scores.append(-(log_probs_TV.exp() * log_probs_TV).sum(dim=-1))
    return torch.stack(scores)


def _logits(head: nn.Linear, states_TH: Tensor) -> Tensor:
    is_derived = not isinstance(head.weight, nn.Parameter)  # As in the starter's warm-up.
    if is_derived or torch.is_autocast_enabled(states_TH.device.type):
        return head(states_TH)
    return product(head, states_TH, partial(head, states_TH))
