"""maj@k. Equivalent answers pool their votes, unparsed ones cast none, and ties share the credit.

A winner's credit is the share of its votes that solve the problem. That is 0 or 1 unless equal
answers differ in something else that is scored, such as their citations.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from divsearch.core.arrays import Floats, Ints
from divsearch.core.group import Pool
from divsearch.core.search import Outcome, SearchStrategy, VerifiedSearch
from divsearch.core.seeds import derive_rng
from divsearch.search.best import check_budgets, first_best

MOST_ENUMERATED = 2048
SAMPLED_ANSWERS, FEWEST_SAMPLED = 1 << 15, 128
"""A sample's size is the first over the pool's, so every pool costs about the same."""

UNPARSED = 0
TIE = 1e-9
"""Sums of ratings that differ by less are equal but for rounding."""


@lru_cache(maxsize=64)
def subsets(
    rollouts: int, answers: int, ks: tuple[int, ...]
) -> tuple[NDArray[np.float32], list[int]]:
    """A row of 0s and 1s over the pool's answers for each subset, and where each k's rows start."""
    blocks = [_of_size(rollouts, answers, k) for k in ks]
    starts = np.cumsum([0, *map(len, blocks[:-1])]).tolist()
    return np.concatenate(blocks).reshape(-1, rollouts * answers).astype(np.float32), starts


def _of_size(rollouts: int, answers: int, k: int) -> NDArray[np.bool_]:
    whole, extra = divmod(k, answers)
    if math.comb(rollouts, whole) * (rollouts - whole if extra else 1) <= MOST_ENUMERATED:
        orders = np.array(
            [
                [*chosen, part]
                for chosen in combinations(range(rollouts), whole)
                for part in (sorted(set(range(rollouts)) - set(chosen)) if extra else [0])
            ]
        )
    else:
        count = max(FEWEST_SAMPLED, SAMPLED_ANSWERS // (rollouts * answers))
        orders = derive_rng("subsets", rollouts, answers, k).random((count, rollouts)).argsort()
    drawn_SGM = np.zeros((len(orders), rollouts, answers), dtype=bool)
    rows = np.arange(len(orders))
    drawn_SGM[rows[:, None], orders[:, :whole]] = True
    if extra:
        drawn_SGM[rows, orders[:, whole], :extra] = True
    return drawn_SGM


class Majority(SearchStrategy):
    """The chance that the commonest of k answers solves the problem."""

    name = "maj"
    selects_on_rewards = False
    is_share = True

    def weights(self, pool: Pool) -> Floats | None:
        return None

    def search(self, pool: Pool, k: int) -> Outcome:
        classes_GM, weights_GM = answer_classes(pool), self.weights(pool)
        weights = None if weights_GM is None else weights_GM.ravel()[:k]
        votes_C = np.bincount(classes_GM.ravel()[:k], weights, minlength=classes_GM.max() + 1)
        pick = first_best(votes_C[classes_GM].astype(np.float64).round(9), pool, k)
        return Outcome(self.curve(pool, [k])[0].value, pick)

    def curve(self, pool: Pool, ks: Sequence[int]) -> list[Outcome]:
        check_budgets(ks, pool.solved_GM.size)
        if not pool.solved_GM.any():
            return [Outcome(0.0)] * len(ks)
        drawn_SN, starts = subsets(*pool.solved_GM.shape, tuple(ks))
        # Each problem meets the sampled subsets in an order of its own, so their errors cancel.
        order = derive_rng("subsets", pool.problem.id).permutation(len(pool))
        classes_N, solved_N = answer_classes(pool)[order].ravel(), pool.solved_GM[order].ravel()
        weights_GM = self.weights(pool)
        credit_S = (
            _plain_credit(drawn_SN, classes_N, solved_N)
            if weights_GM is None
            else _weighted_credit(drawn_SN, classes_N, solved_N, weights_GM[order].ravel())
        )
        means = np.add.reduceat(credit_S, starts) / np.diff([*starts, len(credit_S)])
        return [Outcome(value) for value in means.tolist()]


class WeightedMajority(Majority, VerifiedSearch):
    """As maj@k, with each vote weighted by a verifier's rating of its answer."""

    name = "weighted-maj"

    def weights(self, pool: Pool) -> Floats | None:
        return pool.ratings_GM


def answer_classes(pool: Pool) -> Ints:
    """A number for each answer, equal where they vote together."""
    numbers: dict[str | None, int] = {None: UNPARSED}
    flat = [numbers.setdefault(answer, len(numbers)) for own in pool.answers for answer in own]
    return np.array(flat).reshape(pool.solved_GM.shape)


def _plain_credit(drawn_SN: NDArray[Any], classes_N: Ints, solved_N: NDArray[np.bool_]) -> Floats:
    # Most wrong answers stand alone, and win only if no answer has two votes. Two rows count them
    # all, where a row for each would take most of the time.
    sizes_C = np.bincount(classes_N)
    sizes_C[UNPARSED] = 0
    alone_N, repeated = sizes_C[classes_N] == 1, np.flatnonzero(sizes_C > 1)
    members_CN = repeated[:, None] == classes_N
    right = np.flatnonzero((members_CN & solved_N).any(axis=1))
    rows = [alone_N[None], (alone_N & solved_N)[None], members_CN[right] & solved_N, members_CN]
    counts = np.concatenate(rows).astype(np.float32) @ drawn_SN.T
    (alone_S, alone_solved_S), solved_RS, votes_CS = np.split(counts, [2, 2 + len(right)])
    top_S = votes_CS.max(axis=0, initial=1).astype(np.float64)
    wins_CS = votes_CS == top_S.astype(np.float32)
    credit_S = (wins_CS[right] * solved_RS).sum(axis=0) / top_S + (top_S == 1) * alone_solved_S
    return credit_S / np.maximum(1, wins_CS.sum(axis=0) + (top_S == 1) * alone_S)


def _weighted_credit(
    drawn_SN: NDArray[Any], classes_N: Ints, solved_N: NDArray[np.bool_], weights_N: Floats
) -> Floats:
    members_CN = (np.arange(1, classes_N.max() + 1)[:, None] == classes_N).astype(np.float64)
    counts_CS, solved_CS, votes_CS = (
        (members_CN * each_N) @ drawn_SN.T for each_N in (1, solved_N, weights_N)
    )
    votes_CS[counts_CS == 0] = -np.inf
    wins_CS = (counts_CS > 0) & (votes_CS >= votes_CS.max(axis=0, initial=-np.inf) - TIE)
    credit_S = (wins_CS * solved_CS / np.maximum(1, counts_CS)).sum(axis=0)
    return credit_S / np.maximum(1, wins_CS.sum(axis=0))
