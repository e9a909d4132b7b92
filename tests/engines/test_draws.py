"""Stratified and distinct draws, against every reply that a tiny model can give."""

import itertools
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import divsearch
from divsearch import Problem, Prompting, Sampling, Task
from divsearch.engines.local.engine import LocalEngine
from divsearch.models.source import ModelSource
from divsearch.runner.collect import Question, generate_each
from divsearch.search.best import best_curve
from tests.support.fixtures import BRIEF_STEPS, json_lines
from tests.support.runs import history
from tests.support.tiny_models import END, byte_tokenizer, constant_logits_model

CHANCES = {"a": 0.6, "b": 0.25, "": 0.15}
"""Of each token, in the vocabulary's order. The last one ends a reply."""
SCORES = {"aa": 0.1, "ab": 0.9, "a": 0.3, "ba": 0.0, "bb": 1.0, "b": 0.5, "": 0.2}
REPLIES = {text: CHANCES[text[:1]] * (CHANCES[text[1:]] if text else 1) for text in SCORES}


class Say(Task):
    name = "say"

    first_letter: bool = False

    def prompt(self, problem, prompting):
        return "Go."

    def split_reply(self, problem, reply, answers):
        return [f"<{reply[:1] if self.first_letter else reply}>"]

    def score(self, problem, answer):
        return {"reward": 0.0}


def save_model(folder, chances):
    tokenizer = byte_tokenizer()
    ids = {t: tokenizer.encode(t, add_special_tokens=False)[0] if t else END for t in chances}
    logits = {ids[text]: float(np.log(chance)) for text, chance in chances.items()}
    constant_logits_model(logits).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("constant"), CHANCES)


def draw(model, draws, problems, count, task=None, share_prompt=True, on_reply=None, **sampling):
    sampling = Sampling(max_tokens=2, draws=draws, **sampling)
    engine = LocalEngine(device="cpu", share_prompt=share_prompt)
    engine.load(ModelSource.open(str(model)), sampling)
    asked = [[Question(Problem(id=str(n), data={}), Prompting())] * count for n in range(problems)]
    with torch.no_grad():
        return generate_each(
            task or Say(), engine, asked, sampling=sampling, seed=0, on_reply=on_reply
        )


def estimate(pools, k, draws):
    scores_PG1 = np.array([[[SCORES[reply.text]] for reply in pool] for pool in pools])
    values_P = best_curve(scores_PG1, [k], draws)[:, 0]
    return values_P.mean(), 3.5 * values_P.std() / len(pools) ** 0.5 + 1e-4


def test_stratified_replies_are_within_one_of_their_due_and_best_at_k_is_exact(model):
    pools = draw(model, "stratified", 300, 16)
    for pool in pools:
        counts = Counter(reply.text for reply in pool)
        assert all(abs(counts[text] - 16 * chance) < 1.001 for text, chance in REPLIES.items())
    ends, shifts = np.cumsum(list(REPLIES.values())), (np.arange(8000) + 0.5) / 8000
    for k in (1, 2, 3, 4):
        points = (shifts[:, None] + [0, 1 / 2, 1 / 4, 3 / 4][:k]) % 1
        exact = np.array(list(SCORES.values()))[ends.searchsorted(points)].max(axis=1).mean()
        found, margin = estimate(pools, k, "stratified")
        assert found == pytest.approx(exact, abs=margin)
    assert estimate(pools, 4, "independent")[0] < exact - margin


@pytest.mark.parametrize("top_k", [None, 2])
def test_distinct_replies_are_a_sample_without_replacement(model, top_k):
    kept = {text: p for text, p in REPLIES.items() if not top_k or len(text) == 2}
    pools = draw(model, "distinct", 600, 3, top_k=top_k)
    assert all(len({reply.text for reply in pool}) == 3 for pool in pools)
    orders = {}
    for order in itertools.permutations(kept, 3):
        chances = np.array([kept[text] for text in order])
        orders[order] = np.prod(chances / (sum(kept.values()) - np.cumsum([0, *chances[:-1]])))
    for k in (1, 2, 3):
        exact = sum(p * max(map(SCORES.get, order[:k])) for order, p in orders.items())
        found, margin = estimate(pools, k, "distinct")
        assert found == pytest.approx(exact, abs=margin)
        for text in kept:
            due = sum(p for order, p in orders.items() if order[k - 1] == text)
            seen = np.mean([pool[k - 1].text == text for pool in pools])
            assert seen == pytest.approx(due, abs=3.5 * (due * (1 - due) / 600) ** 0.5)


@pytest.mark.parametrize("share_prompt", [True, False])
def test_a_model_with_too_few_replies_gives_them_all_and_then_repeats(model, share_prompt):
    for pool in draw(model, "distinct", 5, 9, share_prompt=share_prompt):
        assert len(pool) == 9 and {reply.text for reply in pool[:7]} == set(SCORES)


def test_a_confident_model_still_gives_its_replies_from_the_likeliest_down(tmp_path):
    model = save_model(tmp_path, {"a": 1, "b": 1e-7, "": 1e-18})
    for pool in draw(model, "distinct", 20, 7):
        ranks = [{"aa": 0, "ab": 1, "ba": 1, "bb": 2, "a": 3, "": 3, "b": 4}[r.text] for r in pool]
        assert ranks == [0, 1, 1, 2, 3, 3, 4]


def test_logits_that_vary_between_rounds_as_in_bfloat16_bring_no_unlikely_reply(
    tmp_path, monkeypatch
):
    model, noise = save_model(tmp_path, CHANCES | {"c": 1e-7}), torch.Generator().manual_seed(0)

    def rounded(logits_UV, temperature):
        errors_V = 0.05 * torch.randn(logits_UV.shape[1], generator=noise)
        return (logits_UV + errors_V).log_softmax(dim=-1)

    monkeypatch.setattr("divsearch.engines.local.replies.tempered_log_softmax", rounded)
    for pool in draw(model, "distinct", 100, 7):
        assert {reply.text for reply in pool} == set(SCORES)


def test_a_parsed_answer_is_not_repeated_and_what_that_cost_is_counted(model, monkeypatch):
    generate, made = LocalEngine.generate, []
    monkeypatch.setattr(LocalEngine, "generate", lambda *a: made.append(generate(*a)) or made[-1])
    pools = draw(model, "distinct", 20, 3, Say(first_letter=True))
    assert all({reply.text[:1] for reply in pool} == set(CHANCES) for pool in pools)
    generated = sum(reply.token_count for each in made for own in each for reply in own)
    kept = [reply for pool in pools for reply in pool]
    assert sum(r.token_count + r.wasted_tokens for r in kept) == generated
    assert sum(r.token_count for r in kept) < generated


def test_distinct_draws_show_progress_before_their_first_round_ends(model, monkeypatch):
    generate, rounds, heard_in = LocalEngine.generate, [], []
    monkeypatch.setattr(
        LocalEngine, "generate", lambda *a: rounds.append(generate(*a)) or rounds[-1]
    )
    draw(model, "distinct", 20, 3, on_reply=lambda *_: heard_in.append(len(rounds)))
    assert len(heard_in) == 60 and heard_in.count(0) >= 20


@pytest.mark.parametrize("draws", ["stratified", "distinct"])
def test_eval_compare_and_the_cache_know_the_kind_of_draws(cli, letters, model, draws):
    command = ("eval", model, f"--data={letters}", "--k=1,2", "--n=4", "--metric=best@k")
    command += ("--set=sampling.max_tokens=3", f"--set=sampling.draws={draws}")
    assert f"The draws are {draws}" in cli(*command, "--out=a").stdout
    assert "Device" not in cli(*command, "--out=b").stderr
    assert json_lines("a/samples.jsonl") == json_lines("b/samples.jsonl")
    scores = [line["scores"][0] for line in json_lines("a/samples.jsonl")]
    compared = divsearch.compare("a", metrics="best@3")
    expected = np.reshape(scores, (4, 4))[:, :3].max(axis=1).mean()
    assert compared["runs"][0]["metrics"]["best@3"]["value"] == pytest.approx(expected)
    assert f"The draws are {draws}." in compared["notes"]
    diversity = json.loads(Path("a/result.json").read_text())["metrics"]["reward-diversity"]
    assert (diversity["value"] is None) == (draws == "distinct")
    rescored = cli("eval", f"--data={letters}", "--completions=a/samples.jsonl", status=2)
    assert "not an independent reply" in rescored.stderr


def test_a_vote_on_stratified_draws_is_that_of_its_blocks(letters, model):
    options = {"sampling.max_tokens": 1, "sampling.draws": "stratified"}
    found = divsearch.evaluate(model, data=letters, metrics="maj@8", n=16, options=options)
    assert found["metrics"]["maj@8"]["value"] == 1  # Of any eight, at least four are `a`.


def test_what_cannot_be_drawn_so_is_refused(cli, letters, echoes, model, server):
    def refusal(draws, *command, data=letters):
        return cli(*command, f"--data={data}", f"--set=sampling.draws={draws}", status=2).stderr

    assert "maj@4 needs samples" in refusal("distinct", "eval", model, "--metric=maj@4")
    assert "wrong gradient" in refusal("distinct", "train", "--method=grpo", "--model", model)
    assert "openai engine draws each" in refusal("stratified", "eval", "--base-url", server.url)
    assert "played in turns" in refusal("stratified", "eval", model, data=echoes)


def test_training_takes_stratified_groups(letters, model):
    options = BRIEF_STEPS | {"sampling.draws": "stratified", "sampling.max_tokens": 1}
    options |= {"train.group_size": 8, "train.keep_rollouts": "all", "train.validate_every": 1}
    divsearch.train("grpo", data=letters, model=model, steps=1, out="run", options=options)
    for group in json_lines("run/rollouts.jsonl"):
        texts = Counter(rollout["completion"] for rollout in group["rollouts"])
        assert texts["b"] == 2 and texts["a"] in (4, 5)
    assert history("run")[0]["sampler_gap"] < 1e-4
