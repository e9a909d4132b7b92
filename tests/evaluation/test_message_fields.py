"""Reasoning and tool calls that come in fields of their own, through the cache and the samples."""

import json
from pathlib import Path

import pytest

import divsearch
from divsearch.store.sample_cache import SampleCache, samples_folder
from tests.support.examples import EXAMPLES
from tests.support.fixtures import json_lines, write_json_lines
from tests.support.servers import chat, for_samples

CALL = '<tool_call>{"name": "add", "parameters": {"a": 1}}</tool_call>'
DRAFT = '<tool_call>{"name": "draft"}</tool_call>'
THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": DRAFT}]}
PARTS = [THOUGHT, {"type": "text", "text": CALL[:9]}, {"type": "text", "text": CALL[9:]}]
MESSAGES = {
    "reasoning": {"content": CALL, "reasoning": DRAFT},
    "reasoning_content": {"content": CALL, "reasoning_content": DRAFT},
    "parts": {"content": PARTS},
    "tool_calls": {
        "content": None,
        "thinking": DRAFT,
        "tool_calls": [{"function": {"name": "add", "arguments": '{"a": 1}'}}],
    },
}


@pytest.fixture
def tools():
    rows = write_json_lines("rows.jsonl", [EXAMPLES["toolrl"][0]])
    divsearch.preprocess("toolrl", source=rows, out="data")
    return "data"


def sample(result):
    (line,) = json_lines(Path(result["path"], "samples.jsonl"))
    return line


@pytest.mark.parametrize("message", MESSAGES.values(), ids=MESSAGES)
def test_a_message_reads_alike_when_served_stored_and_given_by_trl(server, tools, message):
    server.script = for_samples(lambda _: chat(**message))
    served = divsearch.evaluate(data=tools, base_url=server.url, n=1, k=1)
    line = sample(served)
    assert (line["solved"], line["reasoning"]) == ([True], DRAFT)
    stored = Path(served["path"], "samples.jsonl")
    assert sample(divsearch.evaluate(data=tools, completions=stored, k=1))["solved"] == [True]
    bridge = divsearch.Bridge(tools)
    assert bridge.trl_reward([[message]], [["test", line["id"]]]) == [1]


def test_a_stored_completion_may_be_a_list_of_parts(tools):
    (row,) = divsearch.Bridge(tools).trl_rows("test")
    line = {"id": row["divsearch"][1], "completion": PARTS}
    file = write_json_lines("c.jsonl", [line])
    assert sample(divsearch.evaluate(data=tools, completions=file, k=1))["solved"] == [True]
    write_json_lines("c.jsonl", [line | {"completion": ["a"]}])
    with pytest.raises(divsearch.UsageError, match="a part of its content has no type"):
        divsearch.evaluate(data=tools, completions=file, k=1)


def test_the_cache_keeps_calls_and_passes_over_a_line_that_lacks_them():
    from divsearch.core.rollout import Rollout

    called = Rollout.of_message(MESSAGES["tool_calls"])
    with SampleCache("c") as cache:
        cache.put("called", called)
    with (samples_folder() / "c.txt").open("a") as file:
        print("older", json.dumps({"text": "7", "tokens": [1], "log_probs_T": None}), file=file)
    with SampleCache("c") as cache:
        assert [cache.get("called"), cache.get("older")] == [called, None]


PLUGIN = """
from divsearch import Problem, Task, hookimpl

class Seven(Task):
    '''It may spell <think>, which changes nothing.'''

    name = "seven"
    sees_reasoning = SEES

    def problems(self, split):
        return [Problem(id=split, data={"question": split}, components=("right",))]

    def prompt(self, problem, prompting):
        return problem.id

    def split_reply(self, problem, reply, answers):
        return [reply]

    def score(self, problem, answer):
        return {"right": float(answer == WANTED)}

@hookimpl
def divsearch_tasks():
    return [Seven]
"""


@pytest.mark.parametrize(("sees", "wanted"), [(False, "7"), (True, "<think>5?</think>7")])
def test_a_plugin_file_is_shown_the_reasoning_only_if_it_asks(server, sees, wanted):
    Path("seven.py").write_text(PLUGIN.replace("WANTED", repr(wanted)).replace("SEES", str(sees)))
    divsearch.preprocess("seven", plugins=["seven.py"], out="data")
    server.script = for_samples(lambda _: chat("7", reasoning="5?"))
    assert sample(divsearch.evaluate(data="data", base_url=server.url, n=1, k=1))["solved"] == [
        True
    ]
