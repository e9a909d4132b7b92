"""Small random pools, and the draws from them listed by brute force."""

import itertools

import numpy as np
from scipy import stats

from divsearch import Pool, Problem, Prompting


def pool_of(answers, solved, *, rewards=None, ratings=None, problem_id="p"):
    solved_GM = np.array(solved, dtype=bool).reshape(len(answers), -1)
    rewards_GMD = solved_GM[..., None] * 1.0 if rewards is None else np.array(rewards, dtype=float)
    components = [f"c{i}" for i in range(rewards_GMD.shape[-1])]
    return Pool(
        problem=Problem(id=problem_id, data={}, components=components),
        prompting=Prompting(answers=solved_GM.shape[1]),
        rewards_GMD=rewards_GMD,
        solved_GM=solved_GM,
        answers=[own if isinstance(own, list) else [own] for own in answers],
        texts=[""] * len(answers),
        log_probs=[None] * len(answers),
        ratings_GM=None
        if ratings is None
        else np.array(ratings, dtype=float).reshape(solved_GM.shape),
    )


def random_pool(seed):
    """With missing answers, ties, and equal answers of which only some solve the problem."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 6), rng.integers(1, 4)
    answers = rng.choice(np.array([None, *"aabcdef"]), size=shape)
    parsed = np.vectorize(bool)(answers)
    return pool_of(
        answers.tolist(),
        np.isin(answers, ["a", "d"]) & (rng.random(shape) < 0.8),
        rewards=rng.integers(3, size=(*shape, 3)) / 2 * parsed[..., None],
        ratings=rng.choice([0, 0.1, 0.2, 0.3], size=shape),
    )


def every_draw(pool, k):
    """The first k (rollout, answer) places, for each order of the rollouts."""
    for order in itertools.permutations(range(len(pool))):
        yield [(g, m) for g in order for m in range(pool.prompting.answers)][:k]


def yes_or_no_loss(strategy, k):
    """The most accuracy that an adaptive vote loses against maj@k, by following every path."""
    right_A = 0.5 + np.geomspace(0.002, 0.499, 100)[:, None]
    open_AR, accuracy_A = np.ones_like(right_A), 0
    for drawn in range(1, k + 1):
        padded = np.pad(open_AR, ((0, 0), (1, 1)))
        open_AR = padded[:, :-1] * right_A + padded[:, 1:] * (1 - right_A)
        yes, no = np.arange(drawn + 1), np.arange(drawn, -1, -1)
        stops_R = strategy.is_settled(np.maximum(yes, no), np.minimum(yes, no), k) | (drawn == k)
        credit_R = (np.sign(yes - no) + 1) / 2
        accuracy_A, open_AR = accuracy_A + open_AR @ (stops_R * credit_R), open_AR * ~stops_R
    return (stats.binom.pmf(yes, k, right_A) @ credit_R - accuracy_A).max()
