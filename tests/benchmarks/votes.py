"""adaptive-maj@40 beside maj@40, on simulated pools of 40 answers, and exactly on yes or no.

python -m tests.benchmarks.votes
"""

import numpy as np

from divsearch.search.adaptive_votes import AdaptiveMajority
from divsearch.search.votes import Majority
from tests.support.pools import pool_of, yes_or_no_loss

PROBLEMS, K = 1000, 40
ACCURACIES = (0.6, 0.7, 0.8, 0.9)
# Each gives one problem's chance of a right answer, and its wrong answers.
WORLDS = {
    "problems differ, errors scatter": lambda rng, p: (
        rng.beta(2 * p, 2 * (1 - p)),
        rng.zipf(1.5, K),
    ),
    "problems alike, errors scatter": lambda rng, p: (p, rng.zipf(1.5, K)),
    "problems alike, one wrong answer": lambda rng, p: (p, np.ones(K, int)),
}


def main():
    for world, draw in WORLDS.items():
        for accuracy in ACCURACIES:
            rng, found = np.random.default_rng(0), []
            for number in range(PROBLEMS):
                chance, wrong = draw(rng, accuracy)
                solved = rng.random(K) < chance
                answers = [str(answer) for answer in np.where(solved, 0, wrong)]
                pool = pool_of(answers, solved, problem_id=str(number))
                (early,), (full,) = (s.curve(pool, [K]) for s in (AdaptiveMajority(), Majority()))
                found.append((full.value, early.value - full.value, early.samples))
            full, gap, samples = np.mean(found, axis=0)
            margin = 1.96 * np.std(found, axis=0)[1] / PROBLEMS**0.5
            print(
                f"{world}, {accuracy:.0%}: maj {full:.4f}, adaptive {gap:+.4f} ± {margin:.4f}, "
                f"with {samples:.1f} samples"
            )
    for strategy in (AdaptiveMajority(), AdaptiveMajority(confidence=0.95)):
        losses = (f"{yes_or_no_loss(strategy, k):.4f} at {k}" for k in (16, 40, 64, 256, 1024))
        print(f"The most that confidence={strategy.confidence} loses: {', '.join(losses)}")


if __name__ == "__main__":
    main()
