"""Each loss through real runs."""

from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest

import divsearch
from divsearch.engines.local.engine import LocalEngine
from divsearch.estimators import divsearch_estimators
from divsearch.training import batches, loop
from divsearch.training.local.learner import Learner
from tests.support.fixtures import write_json_lines
from tests.support.runs import history

METHODS = [estimator.name for estimator in divsearch_estimators()]
# With two one-token replies, most groups earn equal rewards.
MOSTLY_EQUAL = {"train.group_size": 2, "sampling.max_tokens": 1}


def options_for(method):
    if method == "expert-iteration":  # So that the logged replies are the trained model's.
        return {"method.blend": 1}
    return {"embedder.name": "length"} if method == "mupo" else {}


@pytest.fixture
def handed(monkeypatch):
    """The groups that each step learns from."""
    learned, estimate = [], loop.with_advantages

    def watched(plan, batch, step):
        learned.append(batch)
        return estimate(plan, batch, step)

    monkeypatch.setattr(loop, "with_advantages", watched)
    return learned


@pytest.mark.slow
@pytest.mark.parametrize(("method", "loss"), list(zip(METHODS, cycle(["ppo", "dapo", "gspo"]))))
def test_every_method_and_every_loss_take_several_updates(train, method, loss):
    options = {"train.updates": 3, "train.entropy_bonus": 0.01} | options_for(method)
    metrics = train(method, options, loss=loss, steps=1)["metrics"]
    assert metrics["no_signal"] < 1
    assert metrics["grad_norm"] > 0 and metrics["sampler_gap"] < 1e-4
    # With no negative advantage, only the upper clip can bind.
    assert (metrics["clipped"] > 0 or method == "expert-iteration") and metrics["clipped"] < 1


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["ppo", "dapo", "gspo"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_raises_its_objective_under_every_loss(train, method, loss):
    options = {"train.updates": 3, "train.lr": 5e-3} | options_for(method)
    if method == "maxrl":  # Every reply here is overlong, and a negative mean has no logarithm.
        options["train.overlong_tokens"] = 0
    lines = history(train(method, options, loss=loss, steps=20)["path"])
    first, last = (
        np.mean([(line["reward"], line["method/objective"]) for line in part], axis=0)
        for part in (lines[:5], lines[-5:])
    )
    assert last[0] > 1.3 * first[0] and last[1] > first[1]


def test_the_entropy_bonus_keeps_entropy_up(train):
    plain, bonus = (
        train(options={"train.entropy_bonus": weight}, steps=12)["metrics"]["entropy"]
        for weight in (0, 0.5)
    )
    assert bonus > plain + 0.5


@pytest.mark.parametrize(
    ("method", "loss", "expected"),
    [
        ("grpo", "ppo", ["token", 0.2, 0.2, 3, 1e-3, "token", False, 0]),
        ("mupo", "ppo", ["token", 0.2, 0.2, 3, 1e-3, "sequence", False, 0]),
        ("mupo", "dapo", ["token", 0.2, 0.28, 10, 0, "token", True, 20]),
        ("grpo", "gspo", ["sequence", 3e-4, 4e-4, None, 0, "sequence", False, 0]),
    ],
)
def test_each_loss_has_its_published_settings(train, method, loss, expected):
    found = train(method, {"sampling.max_tokens": 100}, loss=loss, dry_run=True)["config"]["train"]
    keys = "ratio clip_low clip_high dual_clip kl loss_average dynamic_sampling overlong_tokens"
    assert [found[key] for key in keys.split()] == expected


def test_dynamic_sampling_fills_the_batch_with_groups_that_differ(train, handed):
    options = MOSTLY_EQUAL | {"train.batch_size": 2, "train.lr": 1e-6}
    lines = history(train(options=options, loss="dapo", steps=8)["path"])
    assert any(line["sampling_retries"] and line["groups"] == 2 for line in lines)
    for line, batch in zip(lines, handed, strict=True):
        assert len({attempts.question.problem.id for attempts in batch}) == line["groups"]
        assert all(np.ptp(attempts.pool().rewards_GMD, axis=0).any() for attempts in batch)
        assert line["groups"] == min(2, round((1 - line["filtered"]) * line["rollouts"] / 2))
        assert line["groups"] == 2 or line["rollouts"] == 24  # Every problem was tried.


@pytest.mark.parametrize("retries", [0, 2])
def test_dynamic_sampling_stops_at_its_cap_and_the_run_says_so(train, mazes, capsys, retries):
    options = {"train.sampling_retries": retries}  # No random model reaches an exit.
    metrics = train(options=options, data=mazes, loss="dapo", steps=1)["metrics"]
    assert (metrics["sampling_retries"], metrics["rollouts"]) == (retries, 27 * (1 + retries))
    assert (metrics["groups"], metrics["filtered"], metrics["loss"]) == (0, 1, None)
    assert "learned nothing" in capsys.readouterr().err


def test_failures_are_counted_over_the_step_and_not_in_one_small_round(train, monkeypatch):
    rounds, collect = [], batches.collect

    def one_failure_in_the_second_round(*arguments, **keywords):
        first, *rest = collect(*arguments, **keywords)
        if rounds:
            rollouts = [replace(first.rollouts[0], error="down"), *first.rollouts[1:]]
        else:
            rollouts = first.rollouts[:1] * 9  # So that this group has to be replaced.
        rounds.append(1 + len(rest))
        return [replace(first, rollouts=rollouts), *rest]

    monkeypatch.setattr(batches, "collect", one_failure_in_the_second_round)
    options = {"train.max_failed_share": 0.05}
    assert train(options=options, loss="dapo", steps=1)["metrics"]["failed"] == 1 / 45
    assert rounds == [3, 2]


def test_a_short_batch_is_learned_from_and_reported(train, capsys):
    options = MOSTLY_EQUAL | {"train.batch_size": 12, "train.updates": 12}
    metrics = train(options=options, loss="dapo", steps=1)["metrics"]
    assert 0 < metrics["groups"] < 12 and metrics["grad_norm"] > 0
    assert "fewer than 12 groups" in capsys.readouterr().err


@pytest.mark.slow
def test_the_overlong_penalty_alone_shortens_replies(train, mazes):
    """Every reward is 0 here, and one token in 258 ends a reply at first."""
    options = {"sampling.max_tokens": 30, "train.overlong_tokens": 30, "train.group_size": 16}
    lines = history(train("maxrl", options, data=mazes, steps=20)["path"])
    assert lines[-1]["tokens"] < lines[0]["tokens"] / 2
    assert {line["reward"] for line in lines} == {0}


@pytest.mark.parametrize(
    ("loss", "options", "warning"),
    [
        ("gspo", {}, "the clips of gspo never act"),
        ("dapo", {}, "the clips of dapo never act"),
        ("ppo", {"train.sampling_retries": 2}, "train.dynamic_sampling is off"),
        ("ppo", {"train.overlong_penalty": 2}, "train.overlong_tokens is off"),
        ("ppo", {"train.replay_max_age": 2}, "train.replay_share is off"),
        ("ppo", {}, None),
        ("dapo", {"train.updates": 3, "train.overlong_penalty": 2}, None),
    ],
)
def test_a_setting_that_cannot_act_is_flagged(train, capsys, loss, options, warning):
    train(options=options, loss=loss, dry_run=True)
    messages = capsys.readouterr().err
    assert warning in messages if warning else "Warning" not in messages


def test_a_penalty_longer_than_a_reply_is_refused(train):
    with pytest.raises(divsearch.UsageError, match="at most 8"):
        train(options={"train.overlong_tokens": 9})


@pytest.mark.parametrize("penalty", [0, 0.5])
def test_the_run_on_penalty_reaches_the_update(train, monkeypatch, penalty):
    ended = "<answer>3</answer>"
    texts = [ended, f"{ended} and on, and on, and on", "<answer>4</answer>"]
    generate, learn, advantages = LocalEngine.generate, Learner.learn, []

    def reworded(*arguments):
        (group,) = generate(*arguments)
        pairs = zip(group, texts, strict=True)
        return [[replace(each, text=text, truncated=text == texts[1]) for each, text in pairs]]

    def watched(learner, updates, step):
        advantages.extend(rollout.advantage for rollout in updates[0][0])
        return learn(learner, updates, step)

    monkeypatch.setattr(LocalEngine, "generate", reworded)
    monkeypatch.setattr(Learner, "learn", watched)
    rows = write_json_lines("q.jsonl", [{"question": "1 + 2?", "answer": "3"}])
    divsearch.preprocess("qa", source=rows, split="train", out="data")
    options = {"train.batch_size": 1, "train.group_size": 3, "train.format_steps": 0}
    train(options=options | {"train.run_on_penalty": penalty}, data="data", steps=1)
    root_mean_square = np.sqrt(2 / 3)  # Of three z-scores.
    assert advantages[0] - advantages[1] == pytest.approx(penalty * root_mean_square, abs=1e-4)
