"""DAPO's filter and its overlong penalty, on made-up groups."""

import numpy as np
import pytest

import divsearch
from divsearch.core.rollout import Rollout
from divsearch.registry.registry import Registry
from divsearch.runner.collect import Attempts, Question, score_attempts
from divsearch.training.batches import is_informative
from divsearch.training.estimation import overlong_share, penalise_running_on
from divsearch_tasks.qa.task import QATask
from tests.support.learning import advantages_of


def attempts(rewards_GMD, components=("correctness", "format"), lengths=None, weights=None):
    """A row of zeros is a missing answer, and NaN marks a failed rollout."""
    rewards_GMD = np.array(rewards_GMD, dtype=float)
    rollouts = [
        Rollout(
            text="",
            tokens=(0,) * length,
            answers=tuple(str(i) if row.any() else None for i, row in enumerate(rewards_MD)),
            rewards_MD=rewards_MD,
            solved_M=np.zeros(len(rewards_MD), dtype=bool),
            error="down" if np.isnan(rewards_MD).any() else None,
        )
        for rewards_MD, length in zip(rewards_GMD, lengths or [1] * len(rewards_GMD), strict=True)
    ]
    problem = divsearch.Problem(id="p", data={}, components=components, weights=weights)
    return Attempts(Question(problem, divsearch.Prompting(answers=rewards_GMD.shape[1])), rollouts)


def penalised_advantages(group, **method):
    """With a limit of 10 tokens, over the last 4 of which the penalty rises to 2."""
    estimator = Registry().build(divsearch.Estimator, {"deviation": "none"} | method, "method")
    return advantages_of(group, estimator, 10, overlong_tokens=4, overlong_penalty=2)


@pytest.mark.parametrize(
    ("rewards", "kept"),
    [
        ([[[1, 1]], [[0, 1]]], True),
        ([[[1, 1]], [[1, 1]]], False),
        ([[[0, 1]], [[0, 0]]], False),
        ([[[1, 1]], [[1, 1]], [[np.nan] * 2]], False),
        ([[[np.nan] * 2]] * 2, False),
        ([[[1, 1], [0, 1]], [[1, 1], [1, 1]]], True),
    ],
)
def test_a_group_is_kept_if_it_differs_in_more_than_format(rewards, kept):
    assert is_informative(attempts(rewards)) == kept


def test_equal_scores_from_different_components_are_kept():
    assert is_informative(attempts([[[1, 0]], [[0, 1]]], ("gold", "diamond")))


def test_format_counts_where_it_is_the_only_component():
    assert is_informative(attempts([[[1]], [[0]]], ("format",)))


def test_the_penalty_is_dapos():
    lengths = [1, 16_384, 17_408, 20_480]
    assert [overlong_share(length, 20_480, 4096) for length in lengths] == [0, 0, 0.25, 1]


def test_a_score_falls_by_the_penalty_whatever_the_weights():
    rewards = [[[1, 1]], [[np.nan] * 2], [[1, 1]], [[0, 1]]]
    group = attempts(rewards, lengths=[6, 10, 7, 10], weights=[3, 1])
    scores = np.array([4, 4 - 0.5, 1 - 2])
    expected = np.insert(scores - scores.mean(), 1, 0)
    np.testing.assert_allclose(penalised_advantages(group, name="grpo"), expected)


@pytest.mark.parametrize(
    "method",
    [
        {"name": "vpo"},
        *({"name": "multi-rlvr", "set_reward": r} for r in ("sum", "component-max", "subsets")),
    ],
    ids=str,
)
def test_a_set_pays_the_penalty_once_however_many_answers_it_has(method):
    rewards = [[[0.6, 0.5]] * answers + [[0, 0]] * (3 - answers) for answers in (3, 2, 0, 3)]
    short = penalised_advantages(attempts(rewards), **method)
    long = penalised_advantages(attempts(rewards, lengths=[10, 10, 10, 1]), **method)
    np.testing.assert_allclose(long - short, [-0.5, -0.5, -0.5, 1.5])


def test_gdpo_counts_the_penalty_as_one_more_component():
    rewards, lengths = [[[1, 1]], [[0, 1]], [[1, 1]]], [10, 1, 8]
    found = penalised_advantages(
        attempts(rewards, lengths=lengths), name="gdpo", deviation="sample"
    )
    extended = np.concatenate([rewards, [[[-2]], [[0]], [[-1]]]], axis=-1)
    np.testing.assert_allclose(found, divsearch.advantages("gdpo", extended, lengths=lengths))


def test_a_reply_that_runs_on_after_its_answers_loses_to_one_that_ends():
    task = QATask()
    problem = task.read_row({"question": "Which letter?", "answer": "a"}, "0")
    both = "<response_1>a</response_1><response_2>b</response_2>"
    replies = [
        Rollout(text=both),
        Rollout(text=f"{both}<response_3>and more, and mo", truncated=True),
        Rollout(text="<response_1>a</response_1><response_2>a long an", truncated=True),
        Rollout(text=both, truncated=True),
        Rollout(text="<response_1>a long an", truncated=True),
    ]
    question = Question(problem, divsearch.Prompting(answers=2))
    batch = score_attempts(task, [question], [replies], graded=False)
    before = np.array([2.0, 2.0, -2.0, -2.0, 2.0])
    (after,) = penalise_running_on(lambda _: task, batch, [before], 1.0)
    assert (after - before).tolist() == pytest.approx([0.8, -1.2, -1.2, 0.8, 0.8])
    assert penalise_running_on(lambda _: task, batch, [0 * before], 1.0)[0].tolist() == [0] * 5
