import subprocess
import sys

import numpy as np
import pytest

import divsearch
from divsearch.training.estimation import estimate_groups
from tests.support.fixtures import FIRST_STEP, make_group


def test_an_unscored_rollout_moves_no_baseline():
    """User report 4."""
    assert divsearch.advantages("grpo", [-1, -0.5, np.nan], deviation="none").tolist() == [
        -0.25,
        0.25,
        0,
    ]


@pytest.mark.parametrize("method", ["grpo", "vpo"])
def test_one_rollout_is_refused_and_one_survivor_gets_zero(method):
    """User report 3."""
    with pytest.raises(divsearch.UsageError, match="one rollout"):
        divsearch.advantages(method, [0.7])
    assert divsearch.advantages(method, [0.7, np.nan, None]).tolist() == [0, 0, 0]


def test_mupo_embeds_texts_and_reads_solved_from_binary_rewards():
    texts = [f"{topic} {topic} {i}" for topic in ("cats", "dogs") for i in range(3)]
    found = divsearch.advantages(
        "mupo", [1, 0, 0, 1, 1, 1], texts=texts, k=2, lambda_max=0, lambda_min=0
    )
    np.testing.assert_allclose(found, [*divsearch.advantages("grpo", [1, 0, 0]), 0, 0, 0])


def test_every_method_is_served_without_torch():
    script = """
import sys
import divsearch
from divsearch.estimators import divsearch_estimators

for method in divsearch_estimators():
    texts = [f"way {i // 3}" for i in range(9)]
    found = divsearch.advantages(method.name, [1, 0, 0] * 3, texts=texts, problem_id=7)
    assert found[0] > 0 >= found[1], method.name
    assert (found[1] == 0) == (method.name == "expert-iteration"), method.name
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_random_w_gives_each_group_its_own_weights_even_without_its_id():
    groups = [[[[size, 0]], [[0, size]]] for size in range(1, 21)]
    favoured = {divsearch.advantages("random-w", group).argmax() for group in groups}
    assert favoured == {0, 1}


@pytest.mark.parametrize(
    ("method", "rewards", "arguments", "message"),
    [
        ("gpro", [0, 1], {}, "Did you mean 'grpo'"),
        ("grpo", [[0, 1], [1, 0]], {}, "more than one way"),
        ("grpo", [[[0, 1]], [[1]]], {}, "not an array"),
        ("grpo", np.zeros((2, 3, 1)), {}, "one answer"),
        ("grpo", [0, np.inf], {}, "infinite"),
        ("grpo", [0, 1], {"weights": [1, 1]}, "2 weights"),
        ("vpo", [0, 1], {"alpha": 0}, "alpha"),
        ("vpo", [0, 1], {"alfa": 1}, "Did you mean"),
        ("grpo", [0, 1], {"weights": 1}, "Bad weights"),
        ("grpo", [0, 1], {"weights": ["heavy"]}, "not an array"),
        ("vpo", np.zeros((2, 3, 1)), {"answers": 2}, "hold 3"),
        ("vpo", np.zeros((2, 3, 2)), {"alpha": [1, 1, 1]}, "3 values"),
        ("max-at-k", [0, 1], {"k": 2}, "needs 3 rollouts"),
        ("goal-conditioned", np.zeros((2, 3, 1)), {}, "one answer"),
        ("multi-rlvr", np.zeros((2, 3, 1)), {"parsed": [["a"], ["b"]]}, "2 lists of 3"),
        ("gdpo", [0, 1], {"lengths": [3]}, "2 numbers"),
        ("mupo", [0, 1] * 5, {"texts": "ten chars."}, "list of 10"),
        ("mupo", [0, 1] * 4, {}, "need 9 rollouts"),
        ("mupo", [0, 1] * 5, {}, "embeddings or texts"),
        ("mupo", [0, 1] * 5, {"texts": ["a"] * 10, "step": 3}, "total_steps"),
    ],
)
def test_what_cannot_be_right_is_refused(method, rewards, arguments, message):
    with pytest.raises(divsearch.UsageError, match=message):
        divsearch.advantages(method, rewards, **arguments)


@pytest.mark.parametrize("returned", [[0.0], [0.0, np.nan], [[0.0], [1.0]]])
def test_an_estimators_bad_output_never_reaches_the_loss(returned):
    class Careless(divsearch.Estimator):
        name = "careless"

        def advantages(self, group, step):
            return returned

    with pytest.raises(divsearch.DivsearchError, match="careless"):
        estimate_groups(
            Careless(), None, [make_group(np.zeros((2, 1, 1)))], [np.ones(2, bool)], FIRST_STEP
        )


def test_on_graded_rewards_mupo_gives_its_bonus_from_the_median_up():
    rewards = np.linspace(0.1, 0.9, 9)
    embeddings = np.random.default_rng(0).normal(size=(9, 4))

    def found(**solved):
        return divsearch.advantages("mupo", rewards, embeddings=embeddings, **solved).tolist()

    assert found() == found(solved=rewards >= np.median(rewards)) != found(solved=rewards > 1)
