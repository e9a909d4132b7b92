"""rerank@k: a verifier picks, and gold scores the pick. It is an exact expectation, like best@k."""

from collections.abc import Sequence

import numpy as np

from divsearch.core.arrays import Floats, Ints
from divsearch.core.group import Pool
from divsearch.core.search import Outcome, VerifiedSearch
from divsearch.search.best import chance_all_within, check_budgets, first_best


class Rerank(VerifiedSearch):
    """The score w*·r of the answer that a verifier rates highest among k. Ties go to the first."""

    name = "rerank"
    takes_distinct_draws = True

    def search(self, pool: Pool, k: int) -> Outcome:
        assert pool.ratings_GM is not None
        expected = self.curve(pool, [k])[0]
        return Outcome(expected.value, first_best(pool.ratings_GM, pool, k), expected.solved)

    def curve(self, pool: Pool, ks: Sequence[int]) -> list[Outcome]:
        assert pool.ratings_GM is not None
        check_budgets(ks, pool.solved_GM.size)
        ratings_GM = np.where(pool.parsed_GM, pool.ratings_GM, -np.inf)
        ranks_GM = np.unique(ratings_GM.ravel(), return_inverse=True)[1].reshape(ratings_GM.shape)
        values_GM2 = np.stack([pool.scores_GM, pool.solved_GM], axis=-1)
        expected = [_expected_pick(ranks_GM, values_GM2, k).tolist() for k in ks]
        return [Outcome(score, solved=solved) for score, solved in expected]


def _expected_pick(ranks_GM: Ints, values_GM2: Floats, k: int) -> Floats:
    rollouts = np.arange(len(ranks_GM))

    def best_within(answers: int | None) -> tuple[Ints, Floats]:
        best_G = ranks_GM[:, :answers].argmax(axis=1)
        return ranks_GM[rollouts, best_G], values_GM2[rollouts, best_G]

    whole, extra = divmod(k, ranks_GM.shape[1])
    ranks_G, values_G2 = best_within(None)
    if not extra:
        return _chance_of_winning(ranks_G, whole) @ values_G2
    # Each rollout in turn is the one that is drawn in part. It comes last, and so loses ties.
    total = np.zeros(2)
    for part, rank, value in zip(rollouts, *best_within(extra), strict=True):
        others = rollouts != part
        chances = _chance_of_winning(ranks_G[others], whole) * (ranks_G[others] >= rank)
        total += chances @ values_G2[others] + (1 - chances.sum()) * value
    return total / len(rollouts)


def _chance_of_winning(ranks_G: Ints, draws: int) -> Floats:
    """For each rollout. Those of equal rank are equally likely to be drawn first."""
    ordered = np.sort(ranks_G)
    below, within = ordered.searchsorted(ranks_G), ordered.searchsorted(ranks_G, side="right")
    chance = chance_all_within(len(ranks_G), draws)
    return (chance[within] - chance[below]) / (within - below)
