"""A missing answer never outranks a given one, and a format reward is no part of a score."""

import random
from pathlib import Path

import numpy as np
import pytest

import divsearch
from divsearch import Estimator, Prompting
from divsearch.core.rollout import Rollout
from divsearch.registry.registry import Registry
from divsearch.runner.collect import Question, score_attempts
from tests.support.fixtures import json_lines, write_json_lines
from tests.support.learning import advantages_of

METHODS = ["grpo", "vpo", "multi-rlvr", "random-w", "goal-conditioned", "gdpo", "max-at-k"]
METHODS += ["maxrl", "mupo", "expert-iteration"]


class Signed(divsearch.Task):
    """An answer spells out its own two rewards."""

    name = "signed"

    def prompt(self, problem, prompting):
        return "?"

    def score(self, problem, answer):
        return dict(zip("ab", map(float, answer.split()), strict=True))


def group_of(replies, answers):
    problem = divsearch.Problem(id="p", data={}, components=("a", "b"))
    completions = [Rollout(text=text, tokens=(1,) * len(text)) for text in replies]
    (attempts,) = score_attempts(
        Signed(), [Question(problem, Prompting(answers=answers))], [completions]
    )
    return attempts


@pytest.mark.parametrize("method", METHODS)
def test_no_method_prefers_a_blank_reply(method):
    estimator, rng = Registry().build(Estimator, {"name": method}, "method"), random.Random(0)
    count, size = estimator.answers_per_rollout, estimator.default_group_size
    for _ in range(20):
        low, high = rng.choice([(-3, -1), (-3, 3), (0, 3)])
        answers = [
            [f"{rng.uniform(low, high)} {rng.randint(low, high)}" for _ in range(count)]
            for _ in range(size - 1)
        ]
        attempts = group_of(["", *map(Signed().format_reply, answers)], count)
        for buffer in (0, 190):
            found_G = advantages_of(attempts, estimator, 200, overlong_tokens=buffer)
            assert found_G[0] <= found_G[1:].min() + 1e-9


def test_a_missing_answer_has_0_or_the_lowest_of_each_component():
    pool = group_of(["", "<answer>-2 3</answer>", "<answer>-1 1</answer>"], 1).pool()
    assert pool.rewards_GMD[0, 0].tolist() == [-2, 0]


def test_advantages_lowers_what_parsed_marks_as_missing():
    found = divsearch.advantages("grpo", [0, -1, 1, np.nan], parsed=[[None], ["a"], ["b"], ["c"]])
    assert found.tolist() == [*divsearch.advantages("grpo", [-1, -1, 1]), 0]


@pytest.fixture
def signed_questions():
    Path("mine.py").write_text(
        "def score(answer, row):\n    return 1 if answer == row['answer'] else -len(answer)\n"
    )
    rows = write_json_lines("q.jsonl", [{"question": q, "answer": "yes"} for q in "ab"])
    options = {"task.visible": ["reward"]}
    divsearch.preprocess("qa", source=rows, reward="mine.py:score", out="data", options=options)


def evaluate(replies, out="e", **arguments):
    lines = [{"id": str(name), "completion": text} for name, text in replies]
    file = write_json_lines("c.jsonl", lines)
    result = divsearch.evaluate(completions=file, data="data", out=out, **arguments)
    return {name: figures["value"] for name, figures in result["metrics"].items()}


def test_an_evaluation_gives_silence_the_lowest_score(signed_questions):
    replies = [(0, ""), (0, "no"), (0, "never"), (1, ""), (1, " "), (1, "")]
    found = evaluate(replies, metrics=["best@3", "rerank@3", "best@1"])
    assert [line["scores"] for line in json_lines("e/samples.jsonl")] == [[-5], [-2], *[[-5]] * 4]
    assert found["best@3"] == found["rerank@3"] == -3.5 and found["best@1"] == -4.5


def test_the_bridges_give_silence_the_lowest_reward(signed_questions):
    bridge = divsearch.Bridge("data")
    names = [["test", "0"]] * 3 + [["test", "1"]] * 2
    assert bridge.trl_reward(["", "no", "yes", "never", ""], names) == [-2, -2, 1, -5, -5]
    bridge, where = divsearch.Bridge("data"), {"split": "test", "id": "0"}
    found = [bridge.compute_score(text, where)["score"] for text in ("", "x", "never", "")]
    assert found == [-1, -1, -5, -5]


def test_an_evaluations_score_leaves_format_out_and_reports_it():
    rows = [{"question": f"q{n}", "answer": f"#### {n}"} for n in range(10)]
    divsearch.preprocess("gsm8k", source=write_json_lines("q.jsonl", rows), out="data")
    metrics = ["best@1", "rerank@1", "expected-best@1"]
    boxed = evaluate([(n, "\\boxed{99}") for n in range(10)], "boxed", metrics=metrics)
    bare = evaluate([(n, f"It is {n + (n >= 7)}.") for n in range(10)], "bare", metrics=metrics)
    assert [boxed[name] for name in (*metrics, "format")] == [0, 0, 0, 1]
    assert [bare[name] for name in (*metrics, "format")] == pytest.approx([0.7, 0.7, 0.7, 0])
    assert json_lines("boxed/samples.jsonl")[0]["scores"] == [0]
    assert divsearch.Bridge("data").trl_reward(["\\boxed{0}"], [["test", "0"]]) == [2]
