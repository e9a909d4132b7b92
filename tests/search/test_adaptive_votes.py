import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import divsearch
from divsearch.search.adaptive_votes import AdaptiveMajority
from divsearch.search.votes import Majority
from tests.support.fixtures import write_json_lines
from tests.support.pools import every_draw, pool_of, random_pool, yes_or_no_loss
from tests.support.servers import chat, for_samples, refusal


def chance_of_leading(a, b):
    """P(p > ½) under Beta(a + 1, b + 1), as a binomial sum."""
    return sum(math.comb(a + b + 1, heads) for heads in range(a + 1)) / 2 ** (a + b + 1)


def one_at_a_time(pool, places, confidence):
    """The credit of a vote over these places in order, and how many it draws."""
    votes, right, drawn = Counter(), Counter(), 0
    for g, m in places:
        drawn += 1
        if (answer := pool.answers[g][m]) is not None:
            votes[answer] += 1
            right[answer] += int(pool.solved_GM[g, m])
        a, b, *_ = [*sorted(votes.values(), reverse=True), 0, 0]
        if m + 1 == pool.prompting.answers and chance_of_leading(a, b) >= confidence:
            break
    return np.mean([right[w] / a for w in votes if votes[w] == a] or 0), drawn


@pytest.mark.parametrize("seed", range(30))
def test_it_agrees_with_a_vote_over_every_order(seed):
    pool, confidence = random_pool(seed), [0.7, 0.8, 0.95][seed % 3]
    strategy, ks = AdaptiveMajority(confidence=confidence), range(1, pool.solved_GM.size + 1)
    for k, outcome in zip(ks, strategy.curve(pool, ks), strict=True):
        expected = np.mean([one_at_a_time(pool, own, confidence) for own in every_draw(pool, k)], 0)
        assert [outcome.value, outcome.samples] == pytest.approx(expected.tolist(), abs=1e-12)


def test_the_default_loses_at_most_half_a_point_on_yes_or_no_questions():
    assert max(yes_or_no_loss(AdaptiveMajority(), k) for k in (*range(1, 41), 64, 256)) <= 0.005
    assert yes_or_no_loss(AdaptiveMajority(confidence=0.95), 40) == pytest.approx(0.0223, abs=1e-4)


def test_a_larger_budget_asks_for_more_agreement_whatever_else_is_measured():
    pool = pool_of(["a"] * 40, [True] * 40)
    assert [each.samples for each in AdaptiveMajority().curve(pool, [8, 20, 40])] == [4, 5, 6]


def test_the_pick_is_the_leader_when_the_vote_stops():
    answers = [*"aaaa", *"b" * 8]
    pool = pool_of(answers, [answer == "b" for answer in answers])
    assert AdaptiveMajority().search(pool, 12).pick == (0, 0)
    assert Majority().search(pool, 12).pick == (4, 0)


@pytest.fixture
def solve(server):
    def run(replies, search="adaptive-maj@12", **options):
        """Each question's replies come in turn."""
        waiting = {question: list(own) for question, own in replies.items()}

        def script(call):
            reply = waiting[call.prompt.split()[0]].pop(0)
            return refusal(400) if reply == "!" else chat(reply.strip())

        server.script = for_samples(script)
        source = write_json_lines("new.jsonl", [{"question": text} for text in replies])
        options = {"options": {"engine.concurrency": 1}} | options
        return divsearch.solve(
            input=source, task="qa", search=search, base_url=server.url, **options
        )

    return run


def test_solve_generates_only_until_each_vote_is_settled(solve, server):
    replies = {"Sure?": "x" * 12, "Close?": "xyxxxxxxxxxx", "Split?": "xy" * 6, "Mute?": " x" * 6}
    lines = solve(replies)
    assert [line["samples"] for line in lines] == [4, 8, 12, 8]
    assert [(line["answer"], line["votes"]) for line in lines] == [("x", n) for n in (4, 7, 6, 4)]
    assert len(server.samples) == 32


def test_its_replies_are_the_first_of_the_full_vote(solve, server):
    solve({"Sure?": "x" * 12})
    solve({"Sure?": "x" * 12}, "maj@12")
    seeds = [call.body["seed"] for call in server.samples]
    assert seeds[:4] == seeds[4:8] and len(seeds) == 16


def test_a_failed_reply_casts_no_vote_and_leaves_an_open_vote_unanswered(solve):
    settled, left_open = solve({"Sure?": "x!xxx", "Split?": "!yxyxy"}, "adaptive-maj@6")
    assert (settled["answer"], settled["samples"]) == ("x", 5)
    assert left_open["answer"] is None and "No" in left_open["error"]


def test_stored_completions_report_the_samples_beside_the_accuracy(cli):
    rows = [{"id": name, "question": f"{name}?", "answer": "x"} for name in "ab"]
    divsearch.preprocess("qa", source=write_json_lines("q.jsonl", rows), split="test", out="d")
    replies = {"a": "xxxxxx", "b": "xyxyxy"}
    stored = [{"id": name, "completion": text} for name, own in replies.items() for text in own]
    flags = ("--data=d", "--completions", write_json_lines("c.jsonl", stored), "--out=e")
    assert "samples" in cli("eval", *flags, "--metric=adaptive-maj@6").stdout
    figures = json.loads(Path("e/result.json").read_text())["metrics"]["adaptive-maj@6"]
    assert (figures["value"], figures["samples"]) == (0.75, 5)
