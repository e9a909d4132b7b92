"""A rugged problem, with plateaus: a rule for packing items into bins as they come."""

import random
import runpy

RNG = random.Random(0)
LOADS = {
    name: [RNG.uniform(low, high) for _ in range(60)]
    for name, (low, high) in {"small": (0.1, 0.4), "mixed": (0.1, 0.7), "large": (0.2, 0.8)}.items()
}


def fullness(priority, items):
    rooms = []
    for item in items:
        fits = [(priority(r - item, n / 60), n) for n, r in enumerate(rooms) if r >= item]
        best, place = max(fits, default=(-1, None))
        if best < 0:
            rooms.append(1 - item)
        else:
            rooms[place] -= item
    return sum((1 - room) ** 2 for room in rooms) / len(rooms)


def evaluate(path):
    priority = runpy.run_path(path)["priority"]
    metrics = {name: fullness(priority, items) for name, items in LOADS.items()}
    return metrics | {"combined_score": sum(metrics.values()) / len(metrics)}
