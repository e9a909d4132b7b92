"""A cascade: a quick check that the function is right, and then its speed beside a plain one's.

Inputs are new each time and timed once, so remembering answers does not pay. The function runs in
this process, so read the best program before you trust its score.
"""

import random
import runpy
import statistics
import time
from itertools import combinations

from openevolve.evaluation_result import EvaluationResult

EDGES = [([], 0), ([7], 3), ([2, 2, 2], 0), ([-5, 5], 10), ([-5, 5], 9), ([10**30, 10**30 + 1], 1)]
SIZES = {"small": 30, "large": 600}
REPEATS = 5


def reference(values, distance):
    return sum(abs(a - b) <= distance for a, b in combinations(values, 2))


def case(size):
    return [random.randrange(-size * 5, size * 5) for _ in range(size)], random.randrange(size + 1)


def timed(function, values, distance):
    values, started = list(values), time.perf_counter()
    return function(values, distance), time.perf_counter() - started


def wrong(values, distance, found):
    call = f"count_close_pairs({values!r:.300}, {distance})"
    told = f"{call} gave {found!r:.100}, and should give {reference(values, distance)}."
    return EvaluationResult({"combined_score": 0.0}, {"wrong answer": told})


def evaluate_stage1(path):
    function = runpy.run_path(path)["count_close_pairs"]
    for values, distance in [*EDGES, *map(case, range(20))]:
        if (found := function(list(values), distance)) != reference(values, distance):
            return wrong(values, distance, found)
    return EvaluationResult({"combined_score": 1.0})


def evaluate_stage2(path):
    function, metrics = runpy.run_path(path)["count_close_pairs"], {}
    for name, size in SIZES.items():
        ratios = []
        for _ in range(REPEATS):
            values, distance = case(size)
            expected, plain_seconds = timed(reference, values, distance)
            found, seconds = timed(function, values, distance)
            if found != expected:
                return wrong(values, distance, found)
            ratios.append(plain_seconds / seconds)
        metrics[f"speedup_{name}"] = statistics.median(ratios)
    score = statistics.geometric_mean(metrics.values())
    return EvaluationResult(metrics | {"combined_score": score})


def evaluate(path):
    first = evaluate_stage1(path)
    return evaluate_stage2(path) if first.metrics["combined_score"] else first
