"""Each task that reads rows, from its upstream format to a VPO step and an evaluation."""

import pytest

from divsearch_tasks import divsearch_tasks
from tests.support.benchmarks import BENCHMARKS
from tests.support.examples import EXAMPLES
from tests.support.fixtures import json_lines, sets, write_json_lines
from tests.support.prepared import problems_in
from tests.support.servers import judging


def test_no_task_is_left_out():
    tested_elsewhere = {"maze", "maze-hard", "virl39k"}
    assert {task.name for task in divsearch_tasks()} == {*EXAMPLES, *BENCHMARKS, *tested_elsewhere}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_task_trains_and_reads_three_answers(cli, server, tiny_llama, name):
    row, answer = EXAMPLES[name]
    server.script = judging(lambda *_: 5)
    judge = sets({"judge.base_url": server.url} if name == "reward-model" else {})
    cli("preprocess", name, "--source", write_json_lines("row.jsonl", [row]), "--split=train")
    brief = {"train.batch_size": 1, "train.group_size": 2, "sampling.max_tokens": 4}
    brief |= {"train.steps": 1, "train.format_steps": 0}
    cli("train", "--method=vpo", "--model", tiny_llama, "--out=run", *sets(brief), *judge)
    (line,) = json_lines("run/metrics.jsonl")
    assert (line["rollouts"], line["failed"]) == (2, 0)

    (problem,) = problems_in(f"data/{name}", "train")
    (task,) = [task for task in divsearch_tasks() if task.name == name]
    reply = {"id": problem.id, "completion": task().format_reply([answer] * 3)}
    completions = write_json_lines("replies.jsonl", [reply])
    cli("eval", "--completions", completions, "--split=train", "--answers=3", "--out=eval", *judge)
    assert json_lines("eval/samples.jsonl")[0]["solved"] == [True] * 3
