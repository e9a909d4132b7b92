"""best@k, pass@k and maj@k with their intervals, over 10,000 problems × 256 scored answers.

python -m tests.benchmarks.search
"""

import resource
import time

import numpy as np

from divsearch.config.metrics import INDEPENDENT, Metric
from divsearch.evaluation.batches import Batch
from divsearch.evaluation.measuring import measure
from divsearch.search.best import Best, Pass
from divsearch.search.votes import Majority
from tests.support.pools import pool_of

PROBLEMS, ANSWERS = 10_000, 256
KS = [2**power for power in range(9)]


def pools():
    """Each has its own chance of the right answer, and a long tail of wrong ones."""
    rng, names = np.random.default_rng(0), np.array([str(n) for n in range(1000)], dtype=object)
    for number in range(PROBLEMS):
        solved = rng.random(ANSWERS) < rng.beta(1, 1)
        answers = names[np.where(solved, 0, rng.zipf(1.3, ANSWERS) % 999 + 1)]
        rewards = np.stack([solved, rng.random(ANSWERS)], axis=-1)[:, None]
        yield pool_of(answers.tolist(), solved, rewards=rewards, problem_id=str(number))


def main():
    batch = Batch([])
    batch.pools, batch.tokens_for = list(pools()), lambda k: None
    distinct = np.mean([len({own[0] for own in pool.answers}) for pool in batch.pools])
    print(f"{distinct:.0f} distinct answers to a problem, on average; k = {KS}")
    total = 0
    for strategy in (Best(), Pass(), Majority()):
        started = time.perf_counter()
        measured = measure({INDEPENDENT: batch}, [Metric(strategy, k) for k in KS])
        total += (seconds := time.perf_counter() - started)
        value = measured[f"{strategy.name}@16"].figures["value"]
        print(f"{strategy.name}: {seconds:.1f} s ({strategy.name}@16 = {value:.3f})")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{total:.1f} s in all (target 10), and {peak:.2f} GiB with the pools (target 2)")


if __name__ == "__main__":
    main()
