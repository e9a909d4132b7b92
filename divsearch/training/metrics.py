"""A step's line in `metrics.jsonl`, and the figures that the live display shows."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from divsearch.config.options import ResolvedTrainOptions
from divsearch.core.diversity import distinct_share, reward_diversity
from divsearch.core.errors import DivsearchError
from divsearch.core.estimator import Estimate
from divsearch.core.rollout import Rollout, Status
from divsearch.rollouts.collect import Attempts

Metrics = dict[str, float | None]

DISPLAYED = {
    "reward": "reward {:.3f}",
    "diversity": "diversity {:.2f}",
    "entropy": "entropy {:.2f}",
    "unparsed": "unparsed {:.0%}",
    "truncated": "truncated {:.0%}",
    "no_signal": "no signal {:.0%}",
}


def mean(values: Iterable[float]) -> float | None:
    """None if there are none."""
    listed = list(values)
    return float(np.mean(listed)) if listed else None


def rollout_metrics(batch: Sequence[Attempts]) -> Metrics:
    rollouts = [rollout for attempts in batch for rollout in attempts.rollouts]
    pools = [pool for attempts in batch if len(pool := attempts.pool())]
    fresh = [rollout for rollout in rollouts if not rollout.replayed]
    by_component = defaultdict(list)
    for pool in pools:
        for name, value in zip(
            pool.problem.components, pool.rewards_GMD.mean(axis=(0, 1)), strict=True
        ):
            by_component[name].append(value)
    return {
        "reward": mean(pool.scores_GM.mean() for pool in pools),
        "solved": mean(pool.solved_GM.mean() for pool in pools),
        "diversity": mean(map(reward_diversity, pools)),
        "distinct": mean(map(distinct_share, pools)),
        "entropy": mean(r.entropy for r in rollouts if r.entropy is not None),
        "truncated": mean(rollout.truncated for rollout in rollouts),
        "unparsed": mean(rollout.status is Status.UNPARSED for rollout in rollouts),
        "failed": mean(rollout.failed for rollout in rollouts),
        "rollouts": len(fresh),
        "tokens": _tokens(fresh),
        **{f"reward/{name}": mean(values) for name, values in by_component.items()},
    }


def replay_metrics(batch: Sequence[Attempts]) -> Metrics:
    """The generation that replay saved, to set beside `rollouts` and `tokens`."""
    old = [rollout for attempts in batch for rollout in attempts.rollouts if rollout.replayed]
    return {"replayed_rollouts": len(old), "replayed_tokens": _tokens(old)}


def _tokens(rollouts: Iterable[Rollout]) -> int:
    return sum(rollout.token_count or 0 for rollout in rollouts)


def estimate_metrics(estimate: Estimate) -> Metrics:
    silent = [not advantages_G.any() for advantages_G in estimate.advantages]
    return {
        "no_signal": mean(silent) if silent else 1.0,
        **{
            f"method/{name}": float(value) if math.isfinite(value) else None
            for name, value in estimate.diagnostics.items()
        },
    }


def learning_metrics(
    rate: float, updates: Sequence[Mapping[str, float]], options: ResolvedTrainOptions
) -> Metrics:
    """Means over a step's updates; None if it made none."""
    keys = ("loss", "grad_norm", "clipped", "sampler_gap", *(["kl"] if options.kl else []))
    return {"lr": rate} | {key: mean(update.get(key, 0.0) for update in updates) for key in keys}


def check_finite(loss: float, norm: float) -> None:
    if not math.isfinite(loss + norm):
        raise DivsearchError(
            f"The loss became {loss:g} and its gradient's norm {norm:g}, so the step was not kept.",
            "Train again with a lower train.lr, or with engine.precision=float32.",
        )


def figures(metrics: Mapping[str, float | None]) -> str:
    shown = [
        form.format(metrics[key]) for key, form in DISPLAYED.items() if metrics.get(key) is not None
    ]
    if metrics.get("failed"):
        shown.append(f"failed {metrics['failed']:.0%}")
    return "  ".join(shown)
