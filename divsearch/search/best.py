"""best@k and pass@k: the exact expected maximum over k answers drawn without replacement."""

import math
from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from divsearch.core.arrays import Floats
from divsearch.core.errors import UsageError
from divsearch.core.group import Pool, alike_draws
from divsearch.core.problem import Problem
from divsearch.core.sampling import Draws
from divsearch.core.search import Outcome, SearchStrategy


def best_at_k(scores: ArrayLike, k: int) -> float:
    """The expected best of k answers, from scores of shape (n,) or (n, m).

    With m answers in a rollout, k answers are ⌊k/m⌋ whole rollouts and the first k mod m answers
    of another. A k beyond the n × m answers is refused.
    """
    scores_GM = np.asarray(scores, dtype=np.float64)
    if scores_GM.ndim == 1:
        scores_GM = scores_GM[:, None]
    if scores_GM.ndim != 2 or not np.isfinite(scores_GM).all():
        raise UsageError(
            "Scores must be finite numbers of shape (n,) or (n, m).",
            "Pass one problem's scores, and leave out rollouts that were not scored.",
        )
    return float(best_curve(scores_GM, [k])[0])


def check_budgets(ks: Sequence[int], answers: int) -> None:
    for k in ks:
        if not isinstance(k, Integral) or not 1 <= k <= answers:
            raise UsageError(
                f"k = {k} is undefined on a pool of {answers} answers.",
                "Use a whole k from 1 to the pool's size, or sample more.",
            )


def best_curve(scores_GM: Floats, ks: Sequence[int], draws: Draws = "independent") -> Floats:
    """best@k for each k, along the last axis. Axes before G and M are kept."""
    *others, rollouts, answers = scores_GM.shape
    check_budgets(ks, rollouts * answers)
    curve = np.empty((*others, len(ks)))
    if draws != "independent":
        for index, k in enumerate(ks):
            runs = alike_draws(draws, rollouts, math.ceil(k / answers))
            firsts = (scores_GM[..., run, :].reshape(*others, -1)[..., :k] for run in runs)
            curve[..., index] = np.mean([own.max(axis=-1) for own in firsts], axis=0)
        return curve
    best_G = scores_GM.max(axis=-1)
    levels = np.sort(best_G)
    gaps = levels[..., 1:] - levels[..., :-1]
    for index, k in enumerate(ks):
        whole, extra = divmod(k, answers)
        # The top score, less each gap below it times the chance that no draw is above that gap.
        curve[..., index] = (
            _with_a_part(best_G, scores_GM[..., :extra].max(axis=-1), whole)
            if extra
            else levels[..., -1] - gaps @ chance_all_within(rollouts, whole)[1:-1]
        )
    return curve


def _with_a_part(best_G: Floats, part_G: Floats, whole: int) -> Floats:
    """One of the rollouts left over must also have the best of its first answers below the gap."""
    rollouts = best_G.shape[-1]
    both = np.concatenate([part_G, best_G], axis=-1)
    order = both.argsort()
    levels, is_whole = np.take_along_axis(both, order, -1), order >= rollouts
    chance = chance_all_within(rollouts, whole)[is_whole.cumsum(axis=-1)]
    chance *= ((~is_whole).cumsum(axis=-1) - whole) / (rollouts - whole)
    return levels[..., -1] - (np.diff(levels) * chance[..., :-1]).sum(axis=-1)


@lru_cache(maxsize=1024)
def chance_all_within(pool: int, draws: int) -> Floats:
    """C(b, draws) / C(pool, draws) for b = 0 … pool, as a running product that cannot overflow."""
    sizes = np.arange(pool, 0, -1)
    return np.append(np.cumprod(np.maximum(sizes - draws, 0) / sizes)[::-1], 1.0)


def first_best(values_GM: Floats, pool: Pool, k: int) -> tuple[int, int] | None:
    """The earliest of the highest among the first k answers, if any of them was read."""
    values_N = np.where(pool.parsed_GM, values_GM, -np.inf).ravel()[:k]
    best = int(values_N.argmax())
    return None if values_N[best] == -np.inf else divmod(best, values_GM.shape[1])


class Best(SearchStrategy):
    """The expected best score w*·r among k answers."""

    name = "best"
    takes_distinct_draws = True

    def values(self, pool: Pool) -> Floats:
        return pool.scores_GM

    def search(self, pool: Pool, k: int) -> Outcome:
        return Outcome(self.curve(pool, [k])[0].value, first_best(self.values(pool), pool, k))

    def curve(self, pool: Pool, ks: Sequence[int]) -> list[Outcome]:
        return [Outcome(value) for value in best_curve(self.values(pool), ks, pool.draws).tolist()]


class Pass(Best):
    """The chance that at least one of k answers solves the problem."""

    name = "pass"
    is_share = True

    def values(self, pool: Pool) -> Floats:
        return pool.solved_GM.astype(np.float64)


class Accuracy(Pass):
    """The MUPO paper's name for `greedy` at k = 1, and for pass@k above it."""

    name = "acc"

    def is_greedy(self, k: int) -> bool:
        return k == 1

    def is_oracle(self, problem: Problem, k: int) -> bool:
        return k > 1 and super().is_oracle(problem, k)


class Greedy(Accuracy):
    """The share of problems solved by the first answer at temperature 0."""

    name = "greedy"
    takes_k = False
