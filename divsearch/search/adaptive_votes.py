"""adaptive-maj@k: a vote that stops once it is settled (adaptive consistency, arXiv 2305.11860).

With a and b votes for the two leading answers, it stops when P(p > ½) under Beta(a + 1, b + 1)
reaches `confidence`, or at k answers. It looks after each whole reply, since that is what is paid
for. Votes are counted as in maj@k.

Every look is a chance to stop on a lucky run, so the paper's fixed 0.95 loses more as k grows: on
yes-or-no questions, .022 of accuracy at k = 40 and .094 at 256. Our default rises with k.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from divsearch.core.arrays import Bools, Floats, Ints
from divsearch.core.group import Pool
from divsearch.core.search import Outcome, SearchStrategy
from divsearch.core.seeds import derive_rng
from divsearch.search.best import check_budgets, first_best
from divsearch.search.votes import MOST_ENUMERATED, UNPARSED, answer_classes

SAMPLED_ORDERS = 128
PAPERS_CONFIDENCE, TOTAL_DOUBT = 0.95, 0.4
"""The second is shared among the k looks. The tests work out exactly what that loses."""


class AdaptiveMajority(SearchStrategy):
    """As maj@k, but it stops drawing answers once the vote is settled."""

    name = "adaptive-maj"
    selects_on_rewards = False
    is_share = True

    confidence: float | None = Field(None, gt=0.5, lt=1)
    """Stop once the leading answer is this likely to be commoner than the runner-up. By default
    1 − 0.4/k, and at least 0.95."""

    def is_settled(self, first: ArrayLike, second: ArrayLike, k: int) -> Bools:
        from scipy.special import betainc

        confidence = self.confidence or max(PAPERS_CONFIDENCE, 1 - TOTAL_DOUBT / k)
        return np.asarray(betainc(np.add(second, 1), np.add(first, 1), 0.5) >= confidence)

    def replies_needed(self, pool: Pool, k: int) -> int:
        """The fewest further replies after which this vote could be over. 0 if it is."""
        answers = pool.prompting.answers
        more = np.arange(max(0, math.ceil(k / answers) - len(pool)))
        classes_N = answer_classes(pool).ravel() if len(pool) else np.empty(0, int)
        *_, second, first = np.sort(np.bincount(classes_N, minlength=3)[UNPARSED + 1 :])
        return int((~self.is_settled(first + more * answers, second, k)).sum())

    def search(self, pool: Pool, k: int) -> Outcome:
        expected = self.curve(pool, [k])[0]
        drawn = min(k, int(self._stops(pool, np.arange(len(pool))[None], k)[0]))
        classes_GM = answer_classes(pool)
        votes_C = np.bincount(classes_GM.ravel()[:drawn], minlength=classes_GM.max() + 1)
        pick = first_best(votes_C[classes_GM].astype(np.float64), pool, drawn)
        return Outcome(expected.value, pick, samples=expected.samples)

    def curve(self, pool: Pool, ks: Sequence[int]) -> list[Outcome]:
        check_budgets(ks, pool.solved_GM.size)
        orders_SG, outcomes = _orders(pool), []
        for k in ks:
            drawn_S = np.minimum(self._stops(pool, orders_SG, k), k)
            credit = float(_credit(pool, orders_SG, drawn_S).mean())
            outcomes.append(Outcome(credit, samples=float(drawn_S.mean())))
        return outcomes

    def _stops(self, pool: Pool, orders_SG: Ints, k: int) -> Ints:
        """The answers that each order of the rollouts draws, to the end of a reply."""
        classes_GM, answers = answer_classes(pool), pool.prompting.answers
        votes_GC = np.zeros((len(pool), max(3, classes_GM.max() + 1)), dtype=np.int64)
        np.add.at(votes_GC, (np.arange(len(pool))[:, None], classes_GM), 1)
        votes_GC[:, UNPARSED] = 0
        going, votes_SC = np.arange(len(orders_SG)), np.zeros_like(votes_GC[orders_SG[:, 0]])
        stops_S = np.zeros(len(orders_SG), dtype=np.int64)
        for reply in range(math.ceil(k / answers)):
            stops_S[going] += answers
            votes_SC += votes_GC[orders_SG[going, reply]]
            second_S, first_S = np.partition(votes_SC, -2)[:, -2:].T
            is_open_S = ~self.is_settled(first_S, second_S, k)
            going, votes_SC = going[is_open_S], votes_SC[is_open_S]
            if not going.size:
                break
        return stops_S


def _orders(pool: Pool) -> Ints:
    if math.factorial(len(pool)) <= MOST_ENUMERATED:
        return _every_order(len(pool))
    return derive_rng("orders", pool.problem.id).random((SAMPLED_ORDERS, len(pool))).argsort()


@lru_cache
def _every_order(rollouts: int) -> Ints:
    return np.array(list(permutations(range(rollouts))))


def _credit(pool: Pool, orders_SG: Ints, drawn_S: Ints) -> Floats:
    classes_SN, solved_SN = (
        each_GM[orders_SG].reshape(len(orders_SG), -1)
        for each_GM in (answer_classes(pool), pool.solved_GM)
    )
    counted_SN = (np.arange(classes_SN.shape[1]) < drawn_S[:, None]) & (classes_SN != UNPARSED)
    rows, width = len(orders_SG), classes_SN.max() + 1
    cells = (classes_SN + width * np.arange(rows)[:, None]).ravel()
    votes_SC, solved_SC = (
        np.bincount(cells, each_SN.ravel(), rows * width).reshape(rows, width)
        for each_SN in (counted_SN, counted_SN & solved_SN)
    )
    wins_SC = votes_SC == votes_SC.max(axis=1, keepdims=True)
    return (wins_SC * solved_SC).sum(axis=1) / np.maximum(1, (wins_SC * votes_SC).sum(axis=1))
