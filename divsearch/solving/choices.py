"""One line of what `solve` writes."""

from typing import Any

import numpy as np

from divsearch.config.metrics import Metric
from divsearch.core.group import Pool
from divsearch.evaluation.measuring import shortfall
from divsearch.rollouts.collect import Attempts
from divsearch.store.formats import FORMAT


def choice_line(metric: Metric, attempts: Attempts, pool: Pool, *, graded: bool) -> dict[str, Any]:
    """The pick, and each other distinct answer among the first k, the most promising first."""
    line = {"format": FORMAT, "id": pool.problem.id, "search": metric.name}
    error = shortfall([pool], metric.k, metric.strategy)
    pick = None if error else metric.strategy.search(pool, metric.k).pick
    if pick is None:
        failure = next((rollout.failure for rollout in attempts.rollouts if rollout.failed), None)
        reason = (failure or error) if error else "no reply held an answer"
        return line | {"answer": None, "error": reason, "alternatives": []}

    rollouts = [rollout for rollout in attempts.rollouts if not rollout.failed]
    places: dict[str | None, list[tuple[int, int]]] = {}
    for number in range(metric.k):
        rollout, place = divmod(number, pool.prompting.answers)
        places.setdefault(pool.answers[rollout][place], []).append((rollout, place))
    places.pop(None, None)
    merit_GM = pool.visible_scores_GM if pool.ratings_GM is None else pool.ratings_GM
    hidden = set(pool.problem.hidden_components)

    def entry(at: tuple[int, int]) -> dict[str, Any]:
        rollout, form = rollouts[at[0]], pool.answers[at[0]][at[1]]
        found: dict[str, Any] = {"answer": form, "text": rollout.stated[at[1]]}
        found["votes"] = len(places[form])
        if pool.ratings_GM is not None:
            found["rating"] = float(pool.ratings_GM[at])
        if graded:
            pairs = zip(pool.problem.components, pool.rewards_GMD[at].tolist(), strict=True)
            found["rewards"] = {name: reward for name, reward in pairs if name not in hidden}
        return found

    others = [own for own in places.values() if pick not in own]
    leaders = [(own[int(np.argmax([merit_GM[at] for at in own]))], len(own)) for own in others]
    leaders.sort(key=lambda leader: (-merit_GM[leader[0]], -leader[1]))
    return line | entry(pick) | {"alternatives": [entry(at) for at, _ in leaders]}
