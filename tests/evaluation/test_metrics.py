"""The search metrics and the diagnosis, through `eval`."""

import json
from pathlib import Path

import numpy as np
import pytest

import divsearch
from tests.support.fixtures import json_lines, sets, write_json_lines
from tests.support.servers import chat, for_samples, judging, refusal
from tests.support.shared_data import shared_data
from tests.support.tiny_models import save_classifier

OPEN_MAZE = {"grid_text": "S . G\n. L .\nD . E", "max_steps": 4}
GOLD, DIAMOND, LAVA = "RIGHT RIGHT DOWN DOWN", "DOWN DOWN RIGHT RIGHT", "RIGHT DOWN DOWN RIGHT"


def scored(replies, metrics, **flags):
    """`replies` holds each problem's."""
    rows = [{"id": n, "completion": text} for n, own in enumerate(replies) for text in own]
    return divsearch.evaluate(
        completions=write_json_lines("c.jsonl", rows), metrics=metrics, **flags
    )


def values(result):
    return {name: metric["value"] for name, metric in result["metrics"].items()}


@pytest.fixture
def half():
    row = {"problem": "Half of one?", "answer": "1/2"}
    divsearch.preprocess("math", source=write_json_lines("rows.jsonl", [row]))


def boxed(*answers):
    return [[f"\\boxed{{{answer}}}" for answer in answers]]


def test_the_published_gsm8k_solutions():
    divsearch.preprocess("gsm8k", source=shared_data("gsm8k/test.jsonl"))
    rows = json_lines(shared_data("gsm8k/example_model_solutions.jsonl"))
    replies = [[own["solution"] for own in row.values() if isinstance(own, dict)] for row in rows]
    found = values(scored(replies, "pass@2,maj@4,acc@2"))
    assert (found["pass@2"], found["maj@4"]) == pytest.approx((0.5183, 0.4650), abs=5e-5)
    assert found["acc@2"] == found["pass@2"]


def test_equivalent_answers_pool_their_votes(half):
    """User report 22."""
    assert values(scored(boxed("3", "3", "0.5", r"\frac{1}{2}", "1/2"), "maj@5"))["maj@5"] == 1


def test_greedy_is_one_reply_at_temperature_0_beside_the_sampled_ones(half, server):
    server.script = for_samples(lambda c: chat(boxed(0.5 + c.body["temperature"])[0][0]))
    result = divsearch.evaluate(base_url=server.url, metrics="acc@k,greedy", k=[1, 4])
    assert values(result) == {
        "acc@1": 1,
        "acc@4": 0,
        "greedy": 1,
        "format": 1,
        "reward-diversity": 0,
    }
    assert sorted(call.body["temperature"] for call in server.samples) == [0, 1, 1, 1, 1]
    assert len(json_lines(Path(result["path"], "samples.jsonl"))) == 4
    assert len(json_lines(Path(result["path"], "searches/greedy.jsonl"))) == 1
    alone = divsearch.evaluate(base_url=server.url, metrics="greedy", reuse=True)
    assert values(alone) == {"greedy": 1, "format": 1}
    assert (alone["samples"], len(server.samples)) == ("greedy", 5)


def test_a_judge_reranks_and_weighs_votes_and_leaves_the_rewards_alone(half, server):
    server.script = judging(lambda answer, _: 5 if "0.5" in answer else 2)
    options = {"search.verifier": "judge", "judge.base_url": server.url, "judge.cache": False}
    result = scored(boxed(3, 3, 3, 0.5), "maj@4,weighted-maj@4,rerank@4,rerank@2", options=options)
    assert values(result) == pytest.approx(
        {"maj@4": 0, "weighted-maj@4": 1, "rerank@4": 1, "rerank@4/solved": 1}
        | {"rerank@2": 0.5, "rerank@2/solved": 0.5, "format": 1, "reward-diversity": 0.5}
    )
    assert len(server.samples) == 2 and "judge" not in result["task"]

    server.script = for_samples(lambda _: refusal(400))
    failed = scored(boxed(3, 0.5), "rerank@2,pass@2", options=options)["metrics"]
    assert (
        "the verifier failed" in failed["rerank@2"]["undefined"] and failed["pass@2"]["value"] == 1
    )


def test_a_reward_model_reranks_by_its_outputs(half):
    from divsearch_tasks.reward_model.task import RewardModelTask

    save_classifier("rm", id2label={0: "good", 1: "other"})
    (replies,), task = boxed(3, 0.5), RewardModelTask(model="rm")
    prompt = "Half of one?\n\nReason step by step, and put your final answer in \\boxed{}."
    chat_problem = task.read_row({"prompt": prompt}, "0")
    for output in ("good", "other"):
        ratings = [task.score(chat_problem, reply)[output] for reply in replies]
        options = {"verifier": "reward-model", "reward_model": "rm", "reward_outputs": [output]}
        result = scored([replies], "rerank@2", options={"search": options})
        assert values(result)["rerank@2/solved"] == np.argmax(ratings)


def test_log_probability_picks_the_likeliest_reply(letters, tiny_llama):
    options = {"sampling.max_tokens": 4, "search.verifier": "log-prob"}
    flags = {"data": letters, "limit": 1, "options": options}
    result = divsearch.evaluate(tiny_llama, metrics="rerank@6", **flags)
    (cache,) = Path(".divsearch").glob("*/*")
    replies = [json.loads(line.partition(" ")[2]) for line in cache.read_text().split("\n")[:-1]]
    likeliest = np.argmax([np.mean(reply["log_probs_T"]) for reply in replies])
    lines = json_lines(Path(result["path"], "samples.jsonl"))
    assert values(result)["rerank@6"] == pytest.approx(lines[likeliest]["scores"][0])


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        ("greedy", {}, "use pass@1"),
        ("evolve@4", {}, "calls the model"),
        ("greedy@2", {}, "takes no k"),
        ("diagnos", {}, "Did you mean 'diagnose'"),
        ("maj", {}, "maj@16"),
        ("maj@9", {}, "beyond the pool"),
        ("rerank@1", {}, "computed without gold"),
        ("rerank@1", {"search.verifier": "log-prob"}, "no probabilities"),
        ("rerank@1", {"search.verifier": "judge"}, "no judge is named"),
        ("rerank@1", {"search.verifier": "reward-model"}, "go together"),
        ("best@1", {"embedder.name": "ngram"}, "no metric embeds"),
    ],
)
def test_a_search_that_cannot_be_made_is_refused(cli, metric, options, message):
    divsearch.preprocess("qa", source=write_json_lines("q.jsonl", [{"question": "?", "answer": 1}]))
    write_json_lines("c.jsonl", [{"id": 0, "completion": "1"}])
    refused = cli("eval", "--completions=c.jsonl", "--metric", metric, *sets(options), status=2)
    assert message in refused.stderr


@pytest.mark.parametrize(
    ("replies", "verdict", "words"),
    [
        ([GOLD, DIAMOND, LAVA, "Hmm."], "yes", "On 2 of 2 problems the components have different"),
        ([GOLD, GOLD, LAVA, "UP"], "no", "On 0 of 2 problems"),
        ([GOLD, "Hmm.", "Well.", ""], "unknown", "only 0 of 2 problems"),
        (["UP", "DOWN"], "unknown", "Too little to tell"),
    ],
)
def test_diagnose_says_whether_the_reward_has_trade_offs(cli, replies, verdict, words):
    divsearch.preprocess("maze", source=write_json_lines("rows.jsonl", [OPEN_MAZE] * 2))
    result = scored([replies] * 2, "diagnose")
    assert result["diagnosis"]["trade_offs"] == verdict and words in result["diagnosis"]["summary"]
    shown = cli("eval", "--completions=c.jsonl", "--metric=diagnose").stdout
    assert words in " ".join(shown.split())
    if verdict == "yes":
        found = values(result)
        assert (found["distinct-answers"], found["pareto-count"]) == (3, 2)
        assert found["collinearity"] == pytest.approx(1 / 6)
        assert found["embedding-diversity"] > 0


def test_one_component_has_no_trade_offs():
    divsearch.preprocess("qa", source=write_json_lines("q.jsonl", [{"question": "?", "answer": 1}]))
    assert "one component" in scored([["1", "2"]], "diagnose")["diagnosis"]["summary"]


def test_the_unsolved_problems_are_listed_for_ids():
    divsearch.preprocess("maze", source=write_json_lines("rows.jsonl", [OPEN_MAZE] * 3))
    replies = [["UP", "UP"], ["UP", GOLD], ["", "LEFT"]]
    listed = Path(scored(replies, "best@2")["path"], "unsolved.txt")
    assert listed.read_text() == "0\n2\n"
    assert scored(replies, "best@2", ids=listed)["problems"] == 2
