"""The clipped policy-gradient losses and the KL term, token by token."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from divsearch.config.options import ResolvedTrainOptions
from divsearch.core.arrays import Floats, Ints
from divsearch.core.estimator import LossAverage

# The bounds that veRL uses to keep an exponential finite.
LOG_RATIO_BOUND, SEQUENCE_LOG_RATIO_BOUND, KL_BOUND = 20.0, 10.0, 10.0


def policy_loss(
    log_probs_T: Tensor,
    old_log_probs_T: Tensor,
    advantages_T: Tensor,
    lengths: Sequence[int],
    options: ResolvedTrainOptions,
) -> tuple[Tensor, Tensor]:
    """Each token's loss, and whether a clip has cut off its gradient. Replies lie end to end."""
    log_ratio_T = log_probs_T - old_log_probs_T
    if options.ratio == "token":
        ratio_T = log_ratio_T.clamp(-LOG_RATIO_BOUND, LOG_RATIO_BOUND).exp()
    else:  # The value of the reply's mean log-ratio, with the gradient of the token's own.
        means_T = torch.cat([r.mean().expand_as(r) for r in log_ratio_T.detach().split([*lengths])])
        log_ratio_T = log_probs_T - log_probs_T.detach() + means_T
        ratio_T = log_ratio_T.clamp(max=SEQUENCE_LOG_RATIO_BOUND).exp()
    bounded_T = torch.where(
        advantages_T >= 0,
        ratio_T.clamp(max=1 + options.clip_high),
        ratio_T.clamp(1 - options.clip_low, options.dual_clip),
    )
    return -advantages_T * bounded_T, (bounded_T != ratio_T) & (advantages_T != 0)


def kl_estimate(log_probs_T: Tensor, reference_log_probs_T: Tensor) -> Tensor:
    """e^δ − δ − 1 with δ = log π_ref − log π: unbiased for KL(π‖π_ref), and never negative."""
    delta_T = (reference_log_probs_T - log_probs_T).clamp(-LOG_RATIO_BOUND, LOG_RATIO_BOUND)
    return (delta_T.expm1() - delta_T).clamp(max=KL_BOUND)


def token_weights(lengths_N: Ints, average: LossAverage) -> Floats:
    """For each reply, the weight of one of its tokens in the mean over a whole update.

    The weights are fixed before micro-batches are cut, so no cut can change the gradient.
    """
    if average == "token":
        return np.ones(len(lengths_N)) / lengths_N.sum()
    return 1 / (len(lengths_N) * lengths_N)
