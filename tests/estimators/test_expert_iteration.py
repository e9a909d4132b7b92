import numpy as np
import pytest

import divsearch
from divsearch.estimators.expert_iteration import ExpertIteration
from divsearch.weights.fixed import Fixed
from tests.estimators.plain import plain_scores, random_group
from tests.support.fixtures import FIRST_STEP


@pytest.mark.parametrize("seed", range(10))
def test_under_each_weighting_the_best_rollouts_share_the_groups_weight(seed):
    group = random_group(np.random.default_rng(seed), components=2)
    weightings, expected = [(1, 0), (0.5, 0.5), (0.25, 0.75)], np.zeros(len(group))
    for weights in weightings:
        scores = plain_scores(group, weights)
        winners = [place for place, score in enumerate(scores) if score == max(scores)]
        if len(winners) < len(group):
            expected[winners] += len(group) / len(winners) / len(weightings)
    found = ExpertIteration(sampler=Fixed(weights=weightings)).estimate([group], FIRST_STEP)
    np.testing.assert_allclose(found.advantages[0], expected)


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        ([1, 0, 0, 0], [4, 0, 0, 0]),
        ([1, 0, 1, 0], [2, 0, 2, 0]),
        ([-3, -1, -2, -9], [0, 4, 0, 0]),
        ([0, 0, 0, 0], [0, 0, 0, 0]),
        ([0.1 + 0.2, 0.3, 0.3, 0.3], [0, 0, 0, 0]),
    ],
)
def test_a_rarely_solved_problem_weighs_as_much_as_any_and_a_tie_weighs_nothing(rewards, expected):
    assert divsearch.advantages("expert-iteration", rewards).tolist() == expected
