"""What must hold for every built-in method."""

from dataclasses import replace

import numpy as np
import pytest

import divsearch
from divsearch.estimators import divsearch_estimators
from divsearch.registry.registry import Registry
from tests.estimators.plain import random_group
from tests.support.fixtures import FIRST_STEP

SIZE, SEEDS = 10, range(8)
METHODS = [
    *({"name": estimator.name} for estimator in divsearch_estimators()),
    {"name": "vpo", "answers": 1, "sampler": "sobol-seq"},
    {"name": "vpo", "alpha": 0.5, "centred": True, "k": 20},
    {"name": "group-vpo", "k": 1, "sampler": "dirichlet"},
    {"name": "multi-rlvr", "set_reward": "component-max"},
    {"name": "multi-rlvr", "set_reward": "subsets"},
    {"name": "mupo", "adaptive_k": True, "group_blend": 0.5, "min_deviation": 0.1, "reading": "A"},
    {"name": "gdpo", "whiten": "none", "weighted": True},
]


@pytest.fixture(scope="module", params=METHODS, ids=lambda spec: "-".join(map(str, spec.values())))
def method(request):
    return Registry().build(divsearch.Estimator, request.param, "method")


@pytest.fixture
def groups(method):
    answers = method.answers_per_rollout
    return [
        random_group(np.random.default_rng(seed), answers, size=SIZE, problem_id=str(seed))
        for seed in SEEDS
    ]


def public_advantages(method, group, rows=slice(None), **changes):
    options = method.spec()
    arrays = {
        "rewards": group.rewards_GMD,
        "embeddings": group.embeddings_GE,
        "solved": group.solved_GM,
        "parsed": np.array(group.answers, dtype=object),
        "lengths": group.lengths_G,
    }
    return divsearch.advantages(
        options.pop("name"),
        weights=group.problem.weights,
        problem_id=group.problem.id,
        total_steps=FIRST_STEP.total,
        **{name: array[rows] for name, array in (arrays | changes).items()},
        **options,
    )


def test_the_public_function_is_the_estimator(method, groups):
    for group in groups:
        (expected,) = method.estimate([group], FIRST_STEP).advantages
        np.testing.assert_allclose(public_advantages(method, group), expected, atol=1e-12)


def test_the_order_of_rollouts_cannot_matter(method, groups):
    rng = np.random.default_rng(0)
    found = np.array([public_advantages(method, group) for group in groups])
    assert found.any()
    for group, expected in zip(groups, found, strict=True):
        order = rng.permutation(SIZE)
        shuffled = public_advantages(method, group, order)
        np.testing.assert_allclose(shuffled, expected[order], atol=1e-9)


def test_the_order_of_a_rollouts_answers_cannot_matter(method, groups):
    for group in groups:
        turned = public_advantages(method, group, rewards=group.rewards_GMD[:, ::-1])
        np.testing.assert_allclose(turned, public_advantages(method, group), atol=1e-9)


def test_equal_rewards_give_exactly_zero(method, groups):
    for group in groups:
        thirds = replace(group, rewards_GMD=(group.rewards_GMD + 0.1) / 3)
        assert not public_advantages(method, thirds, [0] * SIZE).any()


def test_a_rollout_with_no_answer_never_beats_a_like_one_that_has_some(method, groups):
    for group in groups:
        rewards, parsed = group.rewards_GMD.copy(), np.array(group.answers, dtype=object)
        rewards[0], parsed[0], rewards[1] = 0, None, 1
        alike = np.ones((SIZE, 3))  # So that MUPO has nothing but the scores to go by.
        found = public_advantages(method, group, rewards=rewards, parsed=parsed, embeddings=alike)
        assert found[0] <= 0 <= found[1]


def test_a_failed_rollout_is_as_if_it_had_never_been(method, groups):
    for failed, group in enumerate(groups):
        rewards = group.rewards_GMD.copy()
        rewards[failed, -1, -1] = np.nan
        without = public_advantages(method, group, np.arange(SIZE) != failed)
        found = public_advantages(method, group, rewards=rewards)
        np.testing.assert_allclose(found, np.insert(without, failed, 0), atol=1e-12)


@pytest.mark.parametrize("survivors", [0, 1, 2, 3])
def test_the_fewest_survivors_are_still_served(method, groups, survivors):
    rewards = np.full_like(groups[0].rewards_GMD, np.nan)
    rewards[:survivors] = np.linspace(0, 1, survivors)[:, None, None]
    found = public_advantages(method, groups[0], rewards=rewards)
    assert not found[survivors:].any()
    loser = 0 if method.name == "expert-iteration" else -1  # It only imitates.
    signs = np.sign([found[0], found[survivors - 1]]).tolist()
    assert signs == [loser, 1] if survivors > 1 else not found.any()


def test_groups_with_different_numbers_of_components_share_a_batch(method, groups):
    assert len({group.rewards_GMD.shape[-1] for group in groups}) > 2
    if method.name == "gdpo":  # Its whitening joins the groups on purpose.
        method = method.model_copy(update={"whiten": "none"})
    together = method.estimate(groups[::-1], FIRST_STEP).advantages[::-1]
    for group, found in zip(groups, together, strict=True):
        assert (found == method.estimate([group], FIRST_STEP).advantages[0]).all()


@pytest.mark.parametrize("earned", [0, 0.7])
def test_of_equal_rollouts_the_penalised_one_loses_and_by_a_bounded_amount(method, groups, earned):
    for group in groups:
        equal = replace(
            group,
            rewards_GMD=np.full_like(group.rewards_GMD, earned),
            solved_GM=np.zeros_like(group.solved_GM),
        )
        estimate = method.estimate([equal.penalised(np.eye(SIZE)[0])], FIRST_STEP)
        (found,) = estimate.advantages
        assert -SIZE < found[0] == found.min() <= 0 <= found[1:].min()
        # The best of a subset is the same with or without one bad rollout.
        assert (found[0] < 0) == (method.name not in ("max-at-k", "expert-iteration"))
        assert (found[0] < found[1:].min()) == (method.name != "max-at-k")
        assert np.isfinite(list(estimate.diagnostics.values())).all()
