"""From rollouts and their advantages to new weights: the clipped losses, and the update."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, compress, groupby, islice

import numpy as np
import torch
from torch import Tensor

from divsearch.config.options import ResolvedTrainOptions
from divsearch.core.arrays import Floats, Ints
from divsearch.core.console import say
from divsearch.core.estimator import LossAverage
from divsearch.core.rollout import Rollout
from divsearch.models.memory import FEWEST_TOKENS
from divsearch.models.token_groups import TokenGroup, micro_batches
from divsearch.training.adam import extend_update, kl_between, rounding_noise
from divsearch.training.local.actor import Actor
from divsearch.training.metrics import Metrics, check_finite, learning_metrics
from divsearch.training.pacing import Pace, Update

# The bounds that veRL uses to keep an exponential finite.
LOG_RATIO_BOUND, SEQUENCE_LOG_RATIO_BOUND, KL_BOUND = 20.0, 10.0, 10.0

ENOUGH_FOR_A_CPU = 1024
"""Tokens. More in one pass is no faster there, and takes more memory."""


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


def _token_groups(rollouts: Iterable[Rollout]) -> Iterator[TokenGroup]:
    """An environment may open its episodes in several ways."""
    for _, run in groupby(rollouts, key=lambda rollout: rollout.opening):
        own = list(run)
        yield TokenGroup(own[0].prompt, [r.tokens or () for r in own], [r.mask_T for r in own])


@dataclass
class _MicroBatch:
    """Its tensors have a value for each sampled token."""

    groups: list[TokenGroup]
    rollouts: list[Rollout]
    advantages_T: Tensor
    weights_T: Tensor
    replayed_T: Tensor
    sampled_log_probs_T: Tensor
    starting_log_probs_T: Tensor | None = None
    """Under the weights that the step began with."""
    log_probs_T: Tensor = field(init=False)
    """Under those that its own update began with."""

    @property
    def old_log_probs_T(self) -> Tensor:
        """A replayed reply keeps those of the policy that sampled it."""
        starting_T = (
            self.log_probs_T if self.starting_log_probs_T is None else self.starting_log_probs_T
        )
        return torch.where(self.replayed_T > 0, self.sampled_log_probs_T, starting_T)

    @property
    def lengths(self) -> list[int]:
        return [rollout.token_count or 0 for rollout in self.rollouts]


class Learner:
    def __init__(self, actor: Actor, options: ResolvedTrainOptions, temperature: float) -> None:
        self._actor, self._options, self._temperature = actor, options, temperature
        self._parameters = list(actor.parameters.values())
        self.optimiser = torch.optim.AdamW(
            self._parameters, weight_decay=options.weight_decay, fused=True
        )
        fitting = actor.memory.learning_tokens(checkpointing=options.gradient_checkpointing)
        self._budget = options.micro_batch_tokens or fitting
        is_cpu = actor.policy.placement.device.type == "cpu"
        self._enough = ENOUGH_FOR_A_CPU if is_cpu and not options.micro_batch_tokens else None
        self._pace, self.updates_begun = Pace(options), 0

    @property
    def micro_batch_tokens(self) -> int:
        return self._budget

    def learn(self, updates: Sequence[Update], pace: Pace) -> Metrics:
        self._pace = pace
        while True:
            made = self.updates_begun
            try:
                return learning_metrics(pace, self._make_updates(updates), self._options)
            except torch.OutOfMemoryError:
                is_fixed = self._options.micro_batch_tokens or self._budget <= FEWEST_TOKENS
                if is_fixed or self.updates_begun > made:
                    raise
            self.optimiser.zero_grad()
            self._budget //= 2
            say(f"Memory ran out, so micro-batches now have {self._budget:,} tokens.")

    def _make_updates(self, updates: Sequence[Update]) -> list[dict[str, float]]:
        cut = list(map(self._cut, updates))
        # The first update is made by the very policy that sampled, so it needs no extra pass.
        with torch.no_grad():
            for micro in chain(*cut[1:]):
                policy = self._actor.policy
                micro.starting_log_probs_T = policy.log_probs(micro.groups, self._temperature)
        return list(map(self._update, updates, cut))

    def _cut(self, update: Update) -> list[_MicroBatch]:
        options, policy = self._options, self._actor.policy

        def is_needed(rollout: Rollout) -> bool:
            """One that has no gradient counts in the mean, and need not be computed."""
            return any((rollout.advantage, options.kl, self._pace.entropy_bonus))

        rollouts = list(chain(*update))
        lengths_N = np.array([rollout.token_count for rollout in rollouts])
        weights_N = token_weights(lengths_N, options.loss_average)
        needed_N = np.array(list(map(is_needed, rollouts)))
        if not (computed := list(compress(rollouts, needed_N))):
            return []
        per_rollout = [[r.advantage for r in computed], weights_N[needed_N]]
        per_rollout.append([r.replayed for r in computed])
        per_token = np.column_stack(
            [
                np.column_stack(per_rollout).repeat(lengths_N[needed_N], axis=0),
                np.concatenate([np.asarray(rollout.log_probs_T) for rollout in computed]),
            ]
        )
        columns = torch.tensor(per_token, dtype=torch.float32, device=policy.placement.device)

        groups = [each for group in update for each in _token_groups(filter(is_needed, group))]
        activations = self._actor.activations
        enough = None if activations and activations.holds(groups) else self._enough
        pieces = list(
            micro_batches(groups, self._budget, shared=policy.shares_prompt, enough=enough)
        )
        in_turn = iter(computed)
        owned = [list(islice(in_turn, sum(len(g.replies) for g in piece))) for piece in pieces]
        parts = columns.split([sum(r.token_count or 0 for r in own) for own in owned])
        return [
            _MicroBatch(piece, own, *part.unbind(dim=1))
            for piece, own, part in zip(pieces, owned, parts, strict=True)
        ]

    def _update(self, update: Update, cut: Sequence[_MicroBatch]) -> dict[str, float]:
        totals: Counter[str] = Counter()
        for micro in cut:
            totals.update(self._backward(micro))
        self._actor.forget_products()
        for parameter in self._parameters:  # With no signal the gradient is zero, not absent.
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, self._options.max_grad_norm).item()
        check_finite(totals["loss"], norm)
        self.updates_begun += 1
        self.optimiser.param_groups[0]["lr"] = lr = self._pace.lr
        self.optimiser.step()
        self.optimiser.zero_grad()
        gap = totals["gap"] / max(1, totals["fresh"])
        return {**totals, "grad_norm": norm, "sampler_gap": gap, "lr": lr} | self._size(update, cut)

    @torch.no_grad()
    def _size(self, update: Update, cut: Sequence[_MicroBatch]) -> dict[str, float]:
        """The backward pass has already given the log-probabilities from before the update."""
        if not (probe := self._pace.probe(update)):
            return {}
        before = {
            id(rollout): own_T
            for micro in cut
            for rollout, own_T in zip(
                micro.rollouts, micro.log_probs_T.split(micro.lengths), strict=True
            )
        }
        before_T = torch.cat([before[id(rollout)] for rollout in chain(*probe)])
        policy, groups = self._actor.policy, [g for own in probe for g in _token_groups(own)]
        pieces = list(micro_batches(groups, self._budget, shared=policy.shares_prompt))

        def moved() -> float:
            after = [policy.log_probs(piece, self._temperature) for piece in pieces]
            return kl_between(before_T, torch.cat(after))

        if self._actor.search.share < 1:  # The gaps are then between two models.
            return self._pace.settle(moved, partial(extend_update, self.optimiser))
        gaps = [m.old_log_probs_T - m.sampled_log_probs_T for m in cut]
        noise = rounding_noise(torch.cat(gaps))
        return self._pace.settle(moved, partial(extend_update, self.optimiser), noise)

    def _backward(self, micro: _MicroBatch) -> dict[str, float]:
        actor, reference_T = self._actor, None
        if self._options.kl:
            reference_T = actor.reference_log_probs(micro.groups, self._temperature)
        activations = actor.activations
        with activations.playing(micro.groups) if activations else nullcontext():
            loss, measured = self._loss(micro, reference_T)
            loss.backward()
        return measured

    def _loss(
        self, micro: _MicroBatch, reference_T: Tensor | None
    ) -> tuple[Tensor, dict[str, float]]:
        options = self._options
        log_probs_T, entropy_T = self._actor.policy.assess(
            micro.groups, self._temperature, entropy=self._pace.entropy_bonus > 0
        )
        micro.log_probs_T = log_probs_T.detach()
        old_T = micro.old_log_probs_T
        loss_T, clipped_T = policy_loss(
            log_probs_T, old_T, micro.advantages_T, micro.lengths, options
        )
        kl_T = torch.zeros_like(loss_T)
        if reference_T is not None:
            kl_T = kl_estimate(log_probs_T, reference_T)
        if entropy_T is not None:
            loss_T = loss_T - self._pace.entropy_bonus * entropy_T
        loss = ((loss_T + options.kl * kl_T) * micro.weights_T).sum()
        return loss, {
            "loss": loss.item(),
            "kl": (kl_T * micro.weights_T).sum().item(),
            "clipped": (clipped_T * micro.weights_T).sum().item(),
            "gap": (old_T - micro.sampled_log_probs_T).abs().sum().item(),
            "fresh": (1 - micro.replayed_T).sum().item(),
        }
