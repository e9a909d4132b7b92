"""The scored rollouts of one problem as arrays, and how far apart they are."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from divsearch.core.arrays import Bools, Floats, Ints
from divsearch.core.problem import Problem, Prompting
from divsearch.core.rollout import Rollout
from divsearch.core.sampling import Draws


def lowest_rewards(scored: Iterable[tuple[Problem, Rollout]]) -> dict[str, float]:
    """Each component's lowest value among the answers that were given."""
    lowest: dict[str, float] = {}
    for problem, rollout in scored:
        for rewards_D in [] if rollout.failed else rollout.rewards_MD[rollout.parsed_M].tolist():
            for name, reward in zip(problem.components, rewards_D, strict=True):
                lowest[name] = min(reward, lowest.get(name, reward))
    return lowest


def missing_ranked_last(
    problem: Problem, rollouts: Sequence[Rollout], otherwise: Mapping[str, float] | None = None
) -> list[Rollout]:
    """Lowers each missing answer to the group's lowest rewards, so that no weights favour it.

    A group that gave no answer has none, and takes those of `otherwise`.
    """
    if all(None not in rollout.answers for rollout in rollouts):
        return list(rollouts)
    lowest = lowest_rewards((problem, rollout) for rollout in rollouts) or otherwise or {}
    return [missing_lowered(problem, rollout, lowest) for rollout in rollouts]


def missing_lowered(problem: Problem, rollout: Rollout, lowest: Mapping[str, float]) -> Rollout:
    lowest_D = [lowest.get(name, np.inf) for name in problem.components]
    ceiling_MD = np.where(rollout.parsed_M[:, None], np.inf, lowest_D)
    return replace(rollout, rewards_MD=np.minimum(rollout.rewards_MD, ceiling_MD))


@dataclass(frozen=True, kw_only=True)
class Pool:
    """What a search strategy chooses from. Failed rollouts are left out."""

    problem: Problem
    rewards_GMD: Floats
    """A missing answer has 0, or the pool's lowest in a component that goes below 0."""
    solved_GM: Bools
    answers: Sequence[Sequence[str | None]]
    """Canonical answers by rollout; None where one is missing."""
    texts: Sequence[str]
    log_probs: Sequence[Floats | None]
    """Each rollout's token log-probabilities, where the engine gave them."""
    prompting: Prompting
    lengths_G: Ints | None = None
    """The tokens in each reply, where the engine gave them."""
    ratings_GM: Floats | None = None
    """For a `VerifiedSearch`, its verifier's rating of each answer."""
    draws: Draws = "independent"
    """Unless they are independent, only the runs of `alike_draws` stand for a search."""

    @classmethod
    def of(cls, problem: Problem, prompting: Prompting, rollouts: Sequence[Rollout]) -> Self:
        scored = missing_ranked_last(problem, [r for r in rollouts if not r.failed])
        shape = (len(scored), prompting.answers, len(problem.components))
        lengths = [r.token_count for r in scored if r.tokens is not None]
        return cls(
            problem=problem,
            prompting=prompting,
            rewards_GMD=np.array([r.rewards_MD for r in scored], dtype=np.float64).reshape(shape),
            solved_GM=np.array([r.solved_M for r in scored], dtype=bool).reshape(shape[:2]),
            answers=[r.answers for r in scored],
            texts=[r.text for r in scored],
            log_probs=[r.log_probs_T for r in scored],
            lengths_G=np.array(lengths, dtype=np.int64) if len(lengths) == len(scored) else None,
        )

    def __len__(self) -> int:
        return len(self.rewards_GMD)

    def part(self, rollouts: slice) -> Self:
        names = (
            "rewards_GMD",
            "solved_GM",
            "answers",
            "texts",
            "log_probs",
            "lengths_G",
            "ratings_GM",
        )
        held = {name: own for name in names if (own := getattr(self, name)) is not None}
        parts: dict[str, Any] = {name: own[rollouts] for name, own in held.items()}
        return replace(self, draws="independent", **parts)

    @property
    def scores_GM(self) -> Floats:
        """w*·r for every answer."""
        return (self.rewards_GMD * self.problem.weights_D).sum(axis=-1)

    @property
    def visible_scores_GM(self) -> Floats:
        """The score that search may see. Rounded, so that the order of a sum breaks no tie."""
        return (self.rewards_GMD @ self.problem.visible_weights_D).round(12)

    @property
    def parsed_GM(self) -> Bools:
        parsed = [[answer is not None for answer in answers] for answers in self.answers]
        return np.array(parsed, dtype=bool).reshape(self.solved_GM.shape)


@dataclass(frozen=True, kw_only=True)
class Group(Pool):
    """What an estimator weighs: a pool of at least two rollouts from one training step."""

    embeddings_GE: Floats | None = None
    """Present when the estimator needs "embeddings"."""
    penalties_G: Floats | None = None
    """What the overlong penalty has taken from each of a rollout's scores, if it is on."""
    unpenalised: "Group | None" = None
    """The group before that, for a method that does not simply add up or compare scores."""
    defines_solved: bool = True
    """Whether `solved_GM` is the task's own notion, and not the default rule's guess at one."""

    def penalised(self, penalties_G: Floats) -> Self:
        """Lowers all of a rollout's components alike, so that each w*·r falls by its penalty.

        A rollout with no answer pays at least what any with one does, or it would outrank that.
        """
        answered_G = self.parsed_GM.any(axis=1)
        least_G = np.where(answered_G, 0, penalties_G[answered_G].max(initial=0))
        penalties_G = np.maximum(penalties_G, least_G)
        lowered_GMD = self.rewards_GMD - penalties_G[:, None, None] / self.problem.weights_D.sum()
        return replace(self, rewards_GMD=lowered_GMD, penalties_G=penalties_G, unpenalised=self)


def alike_draws(draws: Draws, pool: int, count: int) -> list[slice]:
    """The runs of `count` rollouts in a pool that are distributed as its first `count` are."""
    step = pool if draws == "distinct" else 1 << (count - 1).bit_length()
    return [slice(first, first + count) for first in range(0, pool - count + 1, step)]


def reward_diversity(pool: Pool) -> float:
    """The mean L1 distance between the reward vectors of two answers; 0 below two.

    Missing answers are left out, or a model that breaks the format would look diverse.
    """
    sorted_ND = np.sort(pool.rewards_GMD[pool.parsed_GM], axis=0)
    count = len(sorted_ND)
    if count < 2:
        return 0.0
    # The gap after the i-th smallest value separates i × (count − i) pairs.
    below = np.arange(1, count)
    total = (below * (count - below)) @ np.diff(sorted_ND, axis=0).sum(axis=1)
    return float(total / (count * (count - 1) / 2))


def distinct_share(pool: Pool) -> float:
    """Distinct canonical answers, as a share of the answers asked for."""
    distinct = {answer for answers in pool.answers for answer in answers if answer is not None}
    return len(distinct) / pool.solved_GM.size
