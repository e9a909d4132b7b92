import json
import random
from collections import Counter
from pathlib import Path

import pyarrow.parquet
import pytest

import divsearch
from divsearch import Prompting, UsageError
from divsearch_tasks.toolrl.task import ToolrlTask
from divsearch_tasks.toolrl.values import value_match
from tests.support.fixtures import write_json_lines
from tests.support.grading import evaluated, rewards_of, scored
from tests.support.shared_data import shared_data

TASK = ToolrlTask()
THOUGHT = "<think>Well.</think>"
RESPONSE = f"{THOUGHT}<response>Hello.</response>"


def call(name, **parameters):
    return json.dumps({"name": name, "parameters": parameters})


def calling(*calls):
    return THOUGHT + "<tool_call>\n" + "\n".join(calls) + "\n</tool_call>"


def row(truth):
    chat = [{"role": "system", "content": "Tools."}, {"role": "user", "content": "Help."}]
    return {"prompt": chat, "reward_model": {"style": "rule", "ground_truth": truth}}


def problem(truth):
    return TASK.read_row(row(truth), "0")


WEATHER, CLOCK = call("get_weather", city="New York", days=3), call("clock")
TWO_CALLS, NO_CALL = problem(calling(WEATHER, CLOCK)), problem(RESPONSE)


@pytest.mark.parametrize(
    ("reply", "rewards"),
    [
        (calling(CLOCK, WEATHER), [1, 1, 1, 1]),
        (calling(f"[{WEATHER}, 7, {CLOCK}]"), [1, 1, 1, 1]),
        (calling(WEATHER.replace("parameters", "arguments"), ",", CLOCK), [1, 1, 1, 1]),
        (calling(WEATHER, CLOCK).removeprefix(THOUGHT), [0, 1, 1, 1]),
        (f"<think><tool_call>{CLOCK}</tool_call></think>{calling(WEATHER, CLOCK)}", [1, 1, 1, 1]),
        (calling(WEATHER, "{broken", CLOCK), [1, 2 / 3, 0.5, 0.5]),
        (calling(WEATHER, CLOCK, CLOCK, CLOCK), [1, 2 / 3, 0.5, 0.5]),
        (calling(call("Get_Weather", city="York"), CLOCK), [1, 1, 5 / 6, 2 / 3]),
        (calling(call("other", city="New York", days=3)), [1, 0, 0.5, 0.5]),
        (calling(call("get_weather", city=True, days=True)), [1, 2 / 3, 0.5, 0]),
        (calling(f"[{WEATHER},]"), [0, 0, 0, 0]),
        (RESPONSE, [0, 0, 0, 0]),
    ],
)
def test_the_reward_where_calls_are_needed(reply, rewards):
    assert rewards_of(TASK, TWO_CALLS, reply) == pytest.approx(rewards)


def test_the_reward_where_none_is():
    assert rewards_of(TASK, NO_CALL, RESPONSE) == [1, 1, 1, 1]
    assert rewards_of(TASK, NO_CALL, calling(" ") + "<response>Hi</response>") == [1, 1, 1, 1]
    assert rewards_of(TASK, NO_CALL, "<response>Hi</response>") == [0, 1, 1, 1]
    assert rewards_of(TASK, NO_CALL, calling(CLOCK)) == [0, 0, 0, 0]


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "garbage",
        THOUGHT,
        THOUGHT + "<response> </response>",
        RESPONSE + "<tool_call>{",
        RESPONSE + calling("not JSON"),
        calling("{}"),
        calling('{"name": "f", "parameters": {"x": NaN}}'),
        calling('{"name": "f", "parameters": {"x": ' + "9" * 5000 + "}}"),
        calling('{"name": "f", "parameters": {"x": ' + "[" * 500 + "]" * 500 + "}}"),
        calling("[" * 100_000),
        f"<think><tool_call>{CLOCK}</tool_call></think>",
    ],
    ids=range(12),
)
def test_text_that_cannot_be_read_earns_nothing(reply):
    for asked in (NO_CALL, TWO_CALLS):
        rollout = scored(TASK, asked, reply)
        assert rollout.status == "unparsed" and not rollout.rewards_MD.any()


@pytest.mark.parametrize(
    ("value", "gold", "match"),
    [
        *[(True, gold, 0) for gold in (1, 5, "Paris", "false", [1], {"a": 1})],
        *[(False, gold, 0) for gold in (0, "", None, [], {})],
        ("false", True, 0),
        (1, True, 0),
        (True, "True", 1),
        ("false", False, 1),
        ("5.0", 5, 1),
        (27, "27.0", 1),
        (0.1 + 0.2, 0.3, 1),
        (10**400, 1.5, 0),
        ("-1.5", "15", 0),
        ("1.5!", 15, 0),
        ("7", "007", 0),
        ("([)]", "([{}])", 0),
        ("york", "New York", 2 / 3),
        ([3, "2", 1.0], [1, 2, 3], 1),
        ([-1, 2], [1, 2], 0.5),
        ("a", ["A", "b"], 2 / 3),
        ([{"a": 2}], [{"a": 1}], 0),
        ({"a": 0, "b": {"c": 0}}, {"a": 1, "b": {"c": 2}}, 0),
        ({"a": 1, "b": {"c": 2, "d": 0, "e": 0}}, {"a": 1, "b": {"c": 2}}, 0.75),
        ("a", {"a": 1}, 0),
        (None, None, 1),
    ],
    ids=lambda value: str(value)[:12],
)
def test_values_match_by_what_they_mean(value, gold, match):
    assert value_match(value, gold) == pytest.approx(match)


def test_each_attempt_has_its_own_thought_and_equal_calls_vote_together():
    respelt = '{"arguments": {"days": "3", "city": "new york"}, "name": "Get_Weather"}'
    attempts = [calling(WEATHER), calling(respelt), "", calling(call("get_weather", days=4))]
    for opening in ("", "<think>I will fill <response_1></response_1>.</think>"):
        rollout = scored(TASK, TWO_CALLS, opening + TASK.format_reply(attempts), 4)
        first, second, blank, other = rollout.answers
        assert first == second != other and blank is None
        assert rollout.rewards_MD[:, 0].tolist() == [1, 1, 0, 1]


def test_the_prompt_is_upstreams_and_asks_for_several_at_its_end():
    one, three = (TASK.prompt(NO_CALL, Prompting(answers=m)) for m in (1, 3))
    assert [(m.role, m.content) for m in one] == [("system", "Tools."), ("user", "Help.")]
    assert three[0] == one[0]
    assert three[1].content.startswith("Help.") and three[1].content.endswith("</response_3>")


def test_the_vpo_authors_layout_gives_the_same_problem():
    truth = {"tool_calls_json": f"[{WEATHER}, {CLOCK}]", "raw_gt": "", "num_tool_calls": 2}
    assert problem(truth) == problem(json.dumps(truth)) == TWO_CALLS
    assert problem({"tool_calls_json": "[]"}) == NO_CALL


@pytest.mark.parametrize("data_source", ["tool", "rlla"])
def test_a_published_folder_opens_as_it_is(data_source):
    truth = {"tool_calls_json": f"[{WEATHER}]", "raw_gt": "", "num_tool_calls": 1}
    theirs = row(truth) | {"data_source": data_source, "extra_info": {"index": 7}}
    Path("theirs").mkdir()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([theirs]), "theirs/test.parquet")
    replies = write_json_lines("replies.jsonl", [{"id": "7", "completion": calling(WEATHER)}])
    result = divsearch.evaluate(data="theirs", completions=replies, metrics="pass@1")
    assert result["metrics"]["pass@1"]["value"] == 1


@pytest.mark.parametrize("truth", [calling("{broken"), {"tool_calls_json": "[{"}, None])
def test_a_gold_that_cannot_be_read_is_a_bad_row(truth):
    with pytest.raises(UsageError, match=r"(row|line) 1.*reward_model\.ground_truth"):
        divsearch.preprocess("toolrl", source=write_json_lines("rows.jsonl", [row(truth)]))


def test_without_a_source_it_says_where_the_rows_are():
    with pytest.raises(UsageError, match="qiancheng0/ToolRL"):
        divsearch.preprocess("toolrl")


def test_gold_scores_1_and_an_empty_reply_0_on_real_rows():
    divsearch.preprocess("toolrl", source=shared_data("toolrl"), out="data")
    replies = []
    for real in pyarrow.parquet.read_table(shared_data("toolrl/rlla_4k/test.parquet")).to_pylist():
        name = str(real["extra_info"]["index"])
        replies += [(name, real["reward_model"]["ground_truth"]), (name, "")]
    samples = evaluated("data", replies)
    outcomes = Counter((s["sample"], s["status"], *s["rewards"][0].values()) for s in samples)
    assert outcomes == {(0, "solved", 1, 1, 1, 1): 53, (1, "unparsed", 0, 0, 0, 0): 53}


def random_value(rng, depth=0):
    if depth < 3 and rng.random() < 0.4:
        items = [random_value(rng, depth + 1) for _ in range(rng.randint(0, 3))]
        return rng.choice([items, dict(zip("abc", items, strict=False))])
    return rng.choice([None, True, False, 0, -1, 2.5, 1e300, "", "a b", "?", "5", "1/0", "\ud800"])


def test_random_calls_earn_1_against_themselves_and_damage_never_breaks_the_grader():
    rng = random.Random(0)
    for _ in range(500):
        calls = [
            call(
                rng.choice("fg"),
                **{k: random_value(rng) for k in rng.sample("xyz", rng.randrange(4))},
            )
            for _ in range(rng.randint(1, 3))
        ]
        reply = calling(*calls)
        asked = problem(reply)
        assert rewards_of(TASK, asked, reply) == [1, 1, 1, 1]
        cut = rng.randrange(len(reply))
        damaged = reply[:cut] + rng.choice('{}[]",:<1') + reply[cut + rng.randint(0, 3) :]
        other = calling(call("f", x=random_value(rng), y=random_value(rng)))
        for text in (damaged, other):
            assert all(0 <= value <= 1 for value in rewards_of(TASK, asked, text))
