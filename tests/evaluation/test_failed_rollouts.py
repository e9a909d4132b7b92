"""A rollout that could not be scored never raises a figure."""

import json
import random
from pathlib import Path

import pytest

import divsearch
from tests.support.fixtures import BRIEF_STEPS, json_lines, write_json_lines
from tests.support.runs import history

REWARD = """
def score(answer, row):
    if answer.endswith("!"):
        raise ValueError("no shouting")
    return float(answer == "yes")
"""


@pytest.fixture
def scored():
    Path("reward.py").write_text(REWARD)
    rows = [{"question": f"Is {n} a number?"} for n in range(40)]
    options = {"task.components": "reward", "task.visible": "reward"}
    source = write_json_lines("q.jsonl", rows)
    divsearch.preprocess("qa", source=source, reward="reward.py:score", options=options)

    def run(label, replies, metrics="pass@1"):
        lines = [{"id": n, "completion": text} for n, own in enumerate(replies) for text in own]
        file = write_json_lines(f"{label}.jsonl", lines)
        return divsearch.evaluate(completions=file, metrics=metrics, out=label)

    return run


def test_past_one_per_cent_there_is_no_figure_and_the_first_failure_is_shown(scored, cli):
    lines = [{"id": 3, "completion": text} for text in ("yes", "no!", "never!", "nope!")]
    write_json_lines("c.jsonl", lines)
    told = cli("eval", "--completions=c.jsonl", "--k=1", "--out=e", status=1).stderr
    assert all(part in told for part in ("3 of 4", "problem '3'", "'no!'", "no shouting"))
    metrics = json.loads(Path("e/result.json").read_text())["metrics"]
    assert {metric["value"] for metric in metrics.values()} == {None}
    assert "3 of 4 rollouts" in cli("compare", "e", status=2).stderr
    assert "failed rollouts" in cli("compare", "e", "--metric=pass@1", status=2).stderr


@pytest.mark.parametrize("seed", range(3))
def test_a_figure_is_at_its_lowest_and_its_interval_covers_whatever_failed(scored, seed):
    rng = random.Random(seed)
    replies = [rng.choices(["yes", "no", "maybe"], k=5) for _ in range(40)]
    metrics = "pass@1,pass@5,best@2,maj@3,maj@5,rerank@2"

    def with_two(label, answer):
        changed = [[answer, *own[1:]] if n < 2 else own for n, own in enumerate(replies)]
        return scored(label, changed, metrics)

    failing = with_two("failing", "what!")
    assert failing["counts"]["failed"] == 2
    for answer in ("yes", "no", "maybe", "other"):
        known = with_two(answer, answer)["metrics"]
        for name in metrics.split(","):
            own = failing["metrics"][name]
            assert own["value"] <= known[name]["value"] + 1e-12
            if answer == "yes" and not name.startswith("rerank"):
                assert own["high"] == pytest.approx(known[name]["high"])
    assert failing["metrics"]["pass@1"]["low"] == known["pass@1"]["low"]


def test_compare_counts_failures_in_curves_that_it_works_out_and_in_those_of_release_1(scored):
    plain = [["yes", "no", "no", "no"]] * 39
    for label, last in (("failing", "no!"), ("worst", "no"), ("best", "yes")):
        scored(label, [*plain, ["yes", "no", "no", last]])

    def check():
        failing, worst, best = divsearch.compare(
            "failing", "worst", "best", metrics="pass@1,pass@2,best@4"
        )["runs"]
        for name, own in failing["metrics"].items():
            assert own["value"] == pytest.approx(worst["metrics"][name]["value"])
            assert own["high"] == pytest.approx(best["metrics"][name]["high"])
        # Either might be the truth, so neither is clearly apart from it.
        assert worst["differences"]["pass@1"]["low"] < 0 < best["differences"]["pass@1"]["high"]

    check()
    problems = json_lines("failing/problems.jsonl")
    for problem in problems:
        del problem["values_at_best"]
    problems[-1]["values"]["pass@1"] = 1 / 3
    write_json_lines("failing/problems.jsonl", problems)
    check()


def test_validation_gives_no_score_from_the_rollouts_that_happened_not_to_fail(letters, tiny_llama):
    options = {"task.fail_one_in": 3, "train.max_failed_share": 0.9, "train.validate_every": 1}
    options |= BRIEF_STEPS | {"train.validate_k": 4}
    run = divsearch.train("grpo", data=letters, model=tiny_llama, steps=1, options=options)
    (line,) = history(run["path"])
    assert 0 < line["validation/failed"] < 1
    assert line["validation/reward"] is line["validation/solved"] is None
    assert line["validation/best@4"] is None
