"""Changing the length of an update that Adam has made, with no copy of the weights."""

import torch
from torch import Tensor
from torch.optim import Optimizer


@torch.no_grad()
def extend_update(optimiser: Optimizer, lr: float) -> None:
    """Goes on along the last update at this further rate. Adam's state still has its direction."""
    for group in optimiser.param_groups:
        for parameter in group["params"]:
            if "exp_avg_sq" in (state := optimiser.state.get(parameter, {})):
                first, second = (1 - beta ** float(state["step"]) for beta in group["betas"])
                mean, square = _shard(state["exp_avg"]), _shard(state["exp_avg_sq"])
                direction = mean / (square / second).sqrt_().add_(group["eps"])
                own = _shard(parameter).mul_(1 - lr * group["weight_decay"])
                own.sub_(direction.to(own.device), alpha=lr / first)


def kl_between(before_T: Tensor, after_T: Tensor) -> float:
    """The mean of ρ − 1 − log ρ, which estimates KL(before‖after) from the former's samples."""
    log_ratio_T = after_T.cpu().double() - before_T.cpu().double()
    return (log_ratio_T.expm1() - log_ratio_T).mean().item()


def rounding_noise(gaps_T: Tensor) -> float:
    """The KL that two passes through the same weights show, from the gaps between them."""
    return gaps_T.cpu().double().var(correction=0).item() / 2 if len(gaps_T) else 0.0


def _shard(tensor: Tensor) -> Tensor:
    """This rank's part, under FSDP."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor
