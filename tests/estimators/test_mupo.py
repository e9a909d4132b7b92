import itertools
import math
import statistics
from dataclasses import replace

import numpy as np
import pytest

import divsearch
from divsearch.estimators.clustering import cosine_distances
from divsearch.estimators.mupo import MUPO, distance_to_other_clusters, gate
from tests.estimators.plain import plain_z_scores
from tests.support.fixtures import FIRST_STEP, make_group


def at_angles(*degrees):
    return np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


EMBEDDINGS = at_angles(0, 10, 20, 60, 70, 80, 90)
CORRECT = np.array([1, 1, 1, 1, 0, 0, 1])
UNWEIGHTED = np.array([1.0133, -0.0272, -0.9861, 0.7320, -0.8612, -0.8612, 0.9904])


def check_vector(**options):
    rewards = np.column_stack([CORRECT, np.ones(7)])[:, None]
    return divsearch.advantages(
        "mupo", rewards, weights=[1, 1], embeddings=EMBEDDINGS, solved=CORRECT, k=2, **options
    )


def test_the_check_vector():
    distances = distance_to_other_clusters(
        cosine_distances(EMBEDDINGS), np.array([0] * 3 + [1] * 4)
    )
    expected = [0.7461, 0.5854, 0.4373, 0.3637, 0.5051, 0.6614, 0.8281]
    np.testing.assert_allclose(distances, expected, atol=1e-4)
    np.testing.assert_allclose(check_vector(beta=0), UNWEIGHTED, atol=1e-4)
    np.testing.assert_allclose(check_vector(), UNWEIGHTED * ([7 / 6] * 3 + [7 / 8] * 4), atol=1e-4)


def test_lambda_falls_along_a_cosine():
    def bonus(index):
        return MUPO().bonus_weight(divsearch.Step(index=index, total=12, seed=0))

    assert [bonus(0), bonus(4), bonus(6), bonus(12)] == pytest.approx([0.4, 0.325, 0.25, 0.1])
    at_the_end = check_vector(step=12, total_steps=12)
    np.testing.assert_allclose(at_the_end, check_vector(lambda_max=0.1))
    assert not np.allclose(at_the_end, check_vector())


@pytest.mark.parametrize(
    ("reading", "beta", "shares"),
    [
        ("A", 0, [1 / 3, 1 / 3, 1 / 3]),
        ("A", 1, [0.429, 0.429, 0.143]),
        ("A", 2, [0.474, 0.474, 0.053]),
        ("B", 0, [0.2, 0.2, 0.6]),
        ("B", 1, [1 / 3, 1 / 3, 1 / 3]),
        ("B", 2, [0.429, 0.429, 0.143]),
    ],
)
def test_each_cluster_gets_its_published_share_of_the_loss(reading, beta, shares):
    labels = np.repeat([0, 1, 2], [3, 3, 9])
    given = {"rewards": np.arange(15.0) ** 2, "embeddings": np.eye(3)[labels], "solved": [0] * 15}
    weights = divsearch.advantages("mupo", **given, reading=reading, beta=beta)
    weights /= divsearch.advantages("mupo", **given, beta=0)
    np.testing.assert_allclose(np.bincount(labels, weights) / weights.sum(), shares, atol=1e-3)


def test_one_cluster_is_grpo():
    rewards = np.random.default_rng(0).random((8, 1, 2))
    assert (
        divsearch.advantages("mupo", rewards, k=1) == divsearch.advantages("grpo", rewards)
    ).all()


@pytest.mark.parametrize("seed", range(10))
def test_the_order_of_rollouts_cannot_matter(seed):
    rng = np.random.default_rng(seed)
    # Few distinct vectors, so that the clustering meets ties.
    rewards, embeddings = rng.random(15), rng.normal(size=(4, 6))[rng.integers(4, size=15)]

    def advantages(order):
        return divsearch.advantages(
            "mupo", rewards[order], embeddings=embeddings[order], solved=rewards[order] > 0.5
        )

    order = rng.permutation(15)
    np.testing.assert_allclose(advantages(order), advantages(np.arange(15))[order], atol=1e-9)


def test_a_collapsed_group_gives_exactly_zero():
    found = divsearch.advantages("mupo", [0.7] * 15, texts=["a b c"] * 15, solved=[1] * 15)
    assert not found.any()


def test_a_zero_vector_is_at_distance_zero():
    assert not cosine_distances(np.array([[0.0, 0.0], [3.0, 4.0]])).any()


def test_a_group_shrunk_by_failures_gets_the_clusters_that_fit():
    group = make_group(np.arange(7.0).reshape(7, 1, 1), embeddings=EMBEDDINGS)
    diagnostics = MUPO(k=3).estimate([group], FIRST_STEP).diagnostics
    assert (diagnostics["smallest_cluster"], diagnostics["largest_cluster"]) == (3, 4)


@pytest.mark.parametrize(
    ("reply", "embedded"),
    [
        ("So <think>a</think> <think>b</think> \\boxed{1}", "<think>a</think>"),
        ("Add them: \\boxed{1} or \\boxed{2}", "Add them: "),
        ("<think>unclosed", "<think>unclosed"),
    ],
)
def test_only_the_reasoning_is_embedded(reply, embedded):
    assert MUPO().text_to_embed(reply) == embedded


def plain_mupo(scores, solved, vectors, clusters, options):
    """At the first step, from the labels of the best of all partitions."""
    everyone = range(len(scores))
    unit = [vector / math.hypot(*vector) for vector in vectors]

    def inertia(parts):
        centres = [sum(unit[i] for i in part) / len(part) for part in parts]
        return sum(
            math.dist(unit[i], c) ** 2 for part, c in zip(parts, centres, strict=True) for i in part
        )

    labellings = itertools.product([0], *[range(clusters)] * (len(scores) - 1))
    partitions = (
        [[i for i in everyone if labels[i] == k] for k in range(clusters)] for labels in labellings
    )
    best = min((p for p in partitions if min(map(len, p)) >= 2), key=inertia)
    rewards, found = [0.0] * len(scores), [0.0] * len(scores)
    for part in best:
        for i in part:
            far = statistics.fmean(1 - unit[i] @ unit[j] for j in everyone if j not in part)
            rewards[i] = scores[i] + options.get("lambda_max", 0.4) * solved[i] * far

    def deviation(values):
        return max(statistics.stdev(values), options.get("min_deviation", 0))

    overall, blend = plain_z_scores(rewards, deviation), options.get("group_blend", 0)
    for part in best:
        weight = (len(scores) / (clusters * len(part))) ** options.get("beta", 1)
        weight *= len(scores) / len(part) if options.get("reading") == "A" else 1
        for i, z in zip(part, plain_z_scores([rewards[i] for i in part], deviation), strict=True):
            found[i] = weight * ((1 - blend) * z + blend * overall[i])
    return found


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"beta": 0.5, "reading": "A", "lambda_max": 2},
        {"group_blend": 0.3, "min_deviation": 0.3},
    ],
    ids=str,
)
def test_mupo_agrees_with_trying_every_partition(seed, options):
    rng, clusters = np.random.default_rng(seed), 2 + seed % 2
    scores, solved = rng.random(7), rng.random(7) < 0.7
    # Loose bunches of any size, so that the minimum size often binds.
    vectors = np.eye(4)[rng.integers(clusters, size=7)] + rng.normal(0, 0.15, (7, 4))
    vectors *= rng.uniform(1, 5, (7, 1))
    found = divsearch.advantages(
        "mupo", scores, embeddings=vectors, solved=solved, k=clusters, min_size=2, **options
    )
    np.testing.assert_allclose(found, plain_mupo(scores, solved, vectors, clusters, options))


@pytest.mark.parametrize(
    ("angles", "clusters"),
    [([0, 1, 2] * 3, 1), ([0, 1, 2] * 2 + [90, 91, 92], 2), ([0, 60, 120] * 3, 3)],
)
def test_adaptive_k_does_not_split_near_duplicates(angles, clusters):
    group = make_group(np.zeros((9, 1, 1)), embeddings=at_angles(*angles))
    assert MUPO().estimate([group], FIRST_STEP).diagnostics["clusters"] == 3
    assert MUPO(adaptive_k=True).estimate([group], FIRST_STEP).diagnostics["clusters"] == clusters


def test_only_the_blend_penalises_a_cluster_of_wrong_answers():
    given = {"rewards": [0, 0, 0, 1, 1, 1], "embeddings": at_angles(0, 0, 0, 90, 90, 90), "k": 2}
    assert not divsearch.advantages("mupo", **given).any()
    blended = divsearch.advantages("mupo", **given, group_blend=0.5)
    np.testing.assert_allclose(blended, divsearch.advantages("grpo", given["rewards"]) / 2, 1e-5)


def test_only_the_floor_lets_lambda_scale_a_cluster_of_right_answers():
    def first(**options):
        return check_vector(lambda_max=0.1, **options)[0] / check_vector(**options)[0]

    assert first() == pytest.approx(1, abs=1e-3)
    assert first(min_deviation=0.5) == pytest.approx(0.1 / 0.4)


def test_what_is_logged():
    group = make_group(
        np.ones((7, 1, 1)), embeddings=np.eye(2)[[0] * 3 + [1] * 4], solved_G=CORRECT
    )
    assert MUPO(k=2).estimate([group], FIRST_STEP).diagnostics == pytest.approx(
        {
            "objective": 1 + 0.4 * 5 / 7,
            "bonus": 0.4 * 5 / 7,
            "lambda": 0.4,
            "clusters": 2,
            "smallest_cluster": 3,
            "largest_cluster": 4,
            "embedding_distance": 12 / 21,
        }
    )


@pytest.mark.parametrize(
    ("rewards", "parsed", "expected"),
    [
        ([[0.2, 0.2], [0.9, 0.1], [0.3, 0.7], [0.8, 0.6]], [1, 1, 1, 1], [0, 1, 1, 1]),
        ([[-3, -1], [-2, 0], [0, 0], [-5, 0]], [1, 1, 1, 1], [0, 1, 1, 0]),
        ([[0, 0], [0, 0], [0, 0], [0.1, 0]], [0, 0, 1, 1], [0, 0, 0, 1]),
        ([[1, 0], [0, 1], [0, 0], [0, 1]], [1, 1, 1, 1], [1, 1, 0, 1]),
        ([[1, 1], [0, 1], [0, 1], [0, 1]], [1, 1, 1, 1], [1, 0, 0, 0]),
        ([[0], [0], [0], [0]], [1, 1, 1, 1], [0, 0, 0, 0]),
    ],
    ids=["graded", "negative", "mostly-nothing", "exclusive", "right-or-wrong", "all-wrong"],
)
def test_without_a_notion_of_solved_the_gate_opens_at_the_median(rewards, parsed, expected):
    rewards_GD = np.array(rewards)
    group = make_group(
        rewards_GD[:, None], solved_G=rewards_GD.min(axis=1) >= 1, parsed_GM=np.c_[parsed] > 0
    )
    assert gate(replace(group, defines_solved=False)).tolist() == list(map(bool, expected))
    assert gate(group).tolist() == group.solved_GM[:, 0].tolist()


def test_a_length_penalty_does_not_move_the_gate():
    group = replace(make_group([[[0.9]], [[0.8]], [[0.2]], [[0.1]]]), defines_solved=False)
    assert gate(group.penalised(np.array([1.0, 0, 0, 0]))).tolist() == [True, True, False, False]
