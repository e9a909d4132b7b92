"""Rollouts that could not be scored, which must never raise a figure.

Leaving them out would: a reward that raises on wrong answers keeps only the right ones. So a figure
is measured with each at its worst, and its interval reaches up to what it is with each at its best.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from divsearch.core.group import Pool
from divsearch.runner.collect import Attempts

MOST_FAILED = 0.01
"""The share of rollouts past which no figure is given."""
UNKNOWN_ANSWER = "(not scored)"


def too_many_failed(counts: Mapping[str, int]) -> str | None:
    """Why these rollouts give no figure, from their counts by status."""
    failed, total = counts["failed"], sum(counts.values())
    if failed <= MOST_FAILED * total:
        return None
    return f"{failed:,} of {total:,} rollouts could not be scored, which is over {MOST_FAILED:.0%}"


def first_failure(batch: Sequence[Attempts]) -> str:
    own, rollout = next((own, r) for own in batch for r in own.rollouts if r.failed)
    answers = ", ".join(f"{answer!r:.120}" for answer in rollout.stated if answer is not None)
    place = f"problem '{own.question.problem.id}'" + f", answered {answers}" * bool(answers)
    return f"The first is of {place}: {rollout.failure}"


def with_failures(batch: Sequence[Attempts], pools: Sequence[Pool], *, solved: bool) -> list[Pool]:
    """The pools with their failed rollouts in place, as the best or the worst that they could be.

    Rewards are taken to run from 0 to 1, or as far beyond as any was seen to.
    """
    if not any(rollout.failed for own in batch for rollout in own.rollouts):
        return list(pools)
    extreme, usual = (max, 1.0) if solved else (min, 0.0)
    rewards: dict[str, float] = {}
    for pool in pools:
        for name, seen_GM in zip(pool.problem.components, pool.rewards_GMD.T, strict=True):
            rewards[name] = extreme([rewards.get(name, usual), *seen_GM.ravel().tolist()])
    return [_filled(own, pool, rewards, solved) for own, pool in zip(batch, pools, strict=True)]


def _filled(attempts: Attempts, pool: Pool, rewards: Mapping[str, float], solved: bool) -> Pool:
    """They sway a choice all that they can: they join their side's leading vote, and rate best."""
    failed_G = np.array([rollout.failed for rollout in attempts.rollouts])
    if not failed_G.any():
        return pool
    sources_G = np.where(failed_G, len(pool), np.cumsum(~failed_G) - 1)

    def rows(scored: Any, value: Any) -> Any:
        return np.concatenate([scored, np.broadcast_to(value, (1, *scored.shape[1:]))])[sources_G]

    def items(scored: Sequence[Any], value: Any) -> list[Any]:
        every = [*scored, value]
        return [every[source] for source in sources_G]

    given = zip((a for own in pool.answers for a in own), pool.solved_GM.ravel(), strict=True)
    votes = Counter(answer for answer, right in given if answer is not None and right == solved)
    leader = votes.most_common(1)[0][0] if votes else UNKNOWN_ANSWER
    ratings_GM, lengths_G = pool.ratings_GM, pool.lengths_G
    return replace(
        pool,
        rewards_GMD=rows(pool.rewards_GMD, [rewards[name] for name in pool.problem.components]),
        solved_GM=rows(pool.solved_GM, solved),
        answers=items(pool.answers, (leader,) * pool.prompting.answers),
        texts=[rollout.text for rollout in attempts.rollouts],
        log_probs=[rollout.log_probs_T for rollout in attempts.rollouts],
        lengths_G=None if lengths_G is None else rows(lengths_G, lengths_G.max(initial=0)),
        ratings_GM=None if ratings_GM is None else rows(ratings_GM, _above(ratings_GM)),
    )


def _above(ratings_GM: Any) -> float:
    return float(np.nextafter(ratings_GM.max(initial=1.0), np.inf))


def covering(figures: Any, at_best: Any) -> Any:
    """`figures`, with each interval in it stretched over its twin in `at_best`."""
    if not isinstance(figures, dict) or not isinstance(at_best, dict):
        return figures
    if isinstance(figures.get("low"), float) and isinstance(at_best.get("low"), float):
        low, high = min(figures["low"], at_best["low"]), max(figures["high"], at_best["high"])
        return figures | {"low": low, "high": high}
    return {key: covering(value, at_best.get(key)) for key, value in figures.items()}
