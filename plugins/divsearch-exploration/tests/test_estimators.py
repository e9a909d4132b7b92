from itertools import combinations

import numpy as np
import pytest

import divsearch
from divsearch import advantages
from divsearch_exploration import divsearch_estimators

SEEDS = range(30)


@pytest.mark.parametrize("plugin", divsearch_estimators())
def test_it_keeps_its_contract(plugin):
    divsearch.assert_contract(plugin)


def test_the_published_examples():
    assert advantages("pkpo", [0, 0.2, 0.5, 1], k=2) == pytest.approx([0, 1 / 30, 2 / 15, 23 / 60])
    assert advantages("passk-training", [1, 0, 0, 0], k=2) == pytest.approx(
        [1, *[-1 / 3] * 3], abs=1e-5
    )
    assert not advantages("passk-training", [1, 1, 1, 0], k=2).any()


@pytest.mark.parametrize("seed", SEEDS)
def test_pkpo_agrees_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    rewards = rng.normal(size=rng.integers(2, 9)).round(rng.integers(2))
    n, k = len(rewards), int(rng.integers(2, len(rewards) + 1))
    subsets, expected = list(combinations(range(n), k)), np.zeros(n)
    for subset in subsets:
        for i in subset:
            expected[i] += max(rewards[list(subset)]) - max(rewards[j] for j in subset if j != i)
    assert advantages("pkpo", rewards, k=k) == pytest.approx(expected / len(subsets))


def test_pkpos_k_can_move_over_the_run():
    rewards = [0, 0.2, 0.5, 1]
    halfway = advantages("pkpo", rewards, k=4, final_k=2, step=5, total_steps=10, per_rollout=True)
    assert halfway == pytest.approx(4 * advantages("pkpo", rewards, k=3))


@pytest.mark.parametrize("seed", SEEDS)
def test_passk_training_agrees_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    solved, k = rng.random(7) < rng.random() / 2, int(rng.integers(1, 7))
    subsets = list(combinations(range(7), k))
    passed = np.array([solved[list(subset)].any() for subset in subsets], dtype=float)
    scores = (passed - passed.mean()) / (passed.std() + 1e-6)
    expected = [scores[[i in subset for subset in subsets]].mean() for i in range(7)]
    assert advantages("passk-training", solved, k=k) == pytest.approx(expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_unlikeliness_agrees_with_sorting(seed):
    rng = np.random.default_rng(seed)
    rewards, log_probs = rng.random(6), [-rng.random(rng.integers(1, 9)) for _ in range(6)]
    order = sorted(range(6), key=lambda i: np.mean(log_probs[i]))
    shaped = np.array([rewards[i] * (1 - 0.25 * order.index(i) / 6) for i in range(6)])
    expected = (shaped - shaped.mean()) / (shaped.std(ddof=1) + 1e-6)
    assert advantages("unlikeliness", rewards, log_probs=log_probs) == pytest.approx(expected)


def test_unlikeliness_ranks_an_all_correct_group_only_if_asked():
    arguments = {"rewards": [1, 1, 1], "log_probs": [[-3], [-1], [-1]]}
    assert not advantages("unlikeliness", **arguments).any()
    rare, common, its_twin = advantages("unlikeliness", filter_equal=False, **arguments)
    assert rare > 0 > common == its_twin


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("classes", ["answer", "embedding"])
def test_darling_agrees_with_counting(seed, classes):
    rng = np.random.default_rng(seed)
    rewards, solved, kinds = rng.random(6), rng.random(6) < rng.random(), rng.integers(3, size=6)
    shaped = []
    for reward, is_solved, kind in zip(rewards, solved, kinds, strict=True):
        correct, alike = solved.sum(), (solved & (kinds == kind)).sum()
        is_rated = is_solved and correct > 1
        shaped.append(reward * (max(0.1, (correct - alike) / (correct - 1)) if is_rated else 0.1))
    given = (
        {"parsed": kinds.astype(str)[:, None]}
        if classes == "answer"
        else {"embeddings": np.eye(3)[kinds]}
    )
    found = advantages("darling", rewards, solved=solved, classes=classes, **given)
    assert found == pytest.approx(shaped - np.mean(shaped))


@pytest.fixture(scope="module")
def mazes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("DIVSEARCH_HOME", "DIVSEARCH_CACHE"):
            patch.setenv(name, str(folder))
        yield divsearch.preprocess(
            "maze",
            options={
                "task.size": 5,
                "task.train_size": 60,
                "task.validation_size": 5,
                "task.test_size": 5,
            },
        )


@pytest.mark.usefixtures("mazes")
@pytest.mark.parametrize("method", ["pkpo", "passk-training", "unlikeliness", "darling"])
def test_it_trains_the_starter_on_the_maze(method):
    warmup, on = {"warmup.steps": 50}, {"metrics": "best@3", "n": 12, "split": "train"}
    options = warmup | {"train.validate_every": 0, "train.lr_schedule": "constant"}
    run = divsearch.train(method, steps=30, options=options)
    results = (
        divsearch.evaluate("starter", options=warmup, **on),
        divsearch.evaluate(run["path"], **on),
    )
    before, after = (result["metrics"]["best@3"]["value"] for result in results)
    print(method, before, after)
    assert after > before + 0.01


@pytest.mark.parametrize("plugin", divsearch_estimators(), ids=lambda plugin: plugin.name)
def test_which_are_grpo_on_one_right_answer(plugin):
    """As the README says. GRPO may be with or without its division by the deviation."""
    groups = [np.arange(8) < right for right in (1, 3)]
    log_probs = [[-1.0 - rollout] for rollout in range(8)]
    found = np.concatenate(
        [
            advantages(plugin.name, own, parsed=own.astype(str)[:, None], log_probs=log_probs)
            for own in groups
        ]
    )
    ratios = (
        found / np.concatenate([advantages("grpo", own, deviation=deviation) for own in groups])
        for deviation in ("sample", "none")
    )
    assert any(np.allclose(own, own[0], rtol=1e-3) for own in ratios) == (plugin.name == "darling")
