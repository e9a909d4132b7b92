import json
import math

import numpy as np
import pytest

import divsearch
from divsearch.core.rollout import Rollout
from divsearch.runner.scoring import score_rollouts

PROBLEM = divsearch.Problem(id="p", data={}, components=("a", "b"))


class Scripted(divsearch.Task):
    name = "scripted"
    _tries: int = 0

    def prompt(self, problem, prompting):
        return self.format_request(prompting.answers)

    def score(self, problem, answer):
        self._tries += 1
        if answer == "down" or (answer == "flaky" and self._tries == 1):
            raise ConnectionError("the grader is down")
        odd = {"nan": {"a": math.nan, "b": 0}, "short": {"a": 1}, "wrong": {"b": 0.5, "a": 0}}
        return odd.get(answer, {"a": 1, "b": 1})


class AllOrNothing(Scripted):
    def score_batch(self, items):
        return [self.score(*item) for item in items]


def score(*answers, task=None):
    task = task or Scripted()
    replies = [(PROBLEM, 1, Rollout(text=task.format_reply([answer]))) for answer in answers]
    return score_rollouts(task, replies)


def test_statuses_are_kept_apart():
    statuses = [rollout.status for rollout in score("right", "wrong", " ", "down", "nan")]
    assert statuses == ["solved", "wrong", "unparsed", "failed", "failed"]


def test_components_go_by_name_and_a_missing_answer_is_a_zero_row():
    text = "<response_2>wrong</response_2><response_3>cut sho"
    (rollout,) = score_rollouts(Scripted(), [(PROBLEM, 3, Rollout(text=text, truncated=True))])
    assert rollout.rewards_MD.tolist() == [[0, 0], [0, 0.5], [0, 0]]
    assert (rollout.answers, rollout.status) == ((None, "wrong", None), "truncated")


def test_a_failure_is_retried_and_is_never_a_zero():
    flaky, down = score("flaky", "down")
    assert flaky.status == "solved"
    assert np.isnan(down.rewards_MD).all()
    assert "the grader is down" in down.failure


def test_a_servers_failure_is_not_an_empty_reply():
    (rollout,) = score_rollouts(Scripted(), [(PROBLEM, 1, Rollout(text="", error="503"))])
    assert (rollout.status, rollout.error) == ("failed", "503")


def test_one_bad_answer_does_not_fail_its_batch():
    assert [r.failed for r in score("right", "down", "wrong", task=AllOrNothing())] == [
        False,
        True,
        False,
    ]


def test_a_mixed_batch_keeps_each_component_with_its_sample():
    """User report 19."""

    class Literal(Scripted):
        def score(self, problem, answer):
            return json.loads(answer)

    cases = [
        (["a", "b"], '{"b": 2, "a": 1}'),
        (["c"], '{"c": 3}'),
        (["b", "a"], '{"a": 5, "b": 4}'),
    ]
    task, batch = Literal(), []
    for names, answer in cases:
        problem = divsearch.Problem(id=answer, data={}, components=names)
        batch.append((problem, 1, Rollout(text=task.format_reply([answer]))))
    rollouts = score_rollouts(task, batch)
    assert [rollout.rewards_MD.tolist() for rollout in rollouts] == [[[1, 2]], [[3]], [[4, 5]]]


def test_a_missing_component_is_an_error_that_names_the_task():
    """User report 19."""
    with pytest.raises(divsearch.DivsearchError, match=r"'scripted'.*a, b"):
        score("short")
