"""Scoring text as a user would, and as the framework does."""

from pathlib import Path

import divsearch
from divsearch.core.rollout import Rollout
from divsearch.runner.scoring import score_rollouts
from tests.support.fixtures import json_lines, write_json_lines


def scored(task, problem, reply, answers=1):
    (rollout,) = score_rollouts(task, [(problem, answers, Rollout(text=reply))])
    return rollout


def rewards_of(task, problem, reply):
    return scored(task, problem, reply).rewards_MD[0].tolist()


def is_solved(task, gold, reply):
    problem = task.read_row({"question": "?", "problem": "?", "answer": gold}, "0")
    rollout = scored(task, problem, reply)
    assert not rollout.failed, (gold, reply, rollout.failure)
    return rollout.status == "solved"


def evaluated(data, replies, **arguments):
    """The samples of `eval --completions` on (id, reply) pairs, in the order given for each id."""
    file = write_json_lines("replies.jsonl", [{"id": i, "completion": c} for i, c in replies])
    arguments = {"k": [1], "out": "eval", "overwrite": True} | arguments
    divsearch.evaluate(data=[data], completions=file, **arguments)
    return json_lines(Path("eval/samples.jsonl"))


def prepared_ids(data, split):
    import pyarrow.parquet

    rows = pyarrow.parquet.read_table(Path(data) / f"{split}.parquet", columns=["extra_info"])
    return [row["extra_info"]["id"] for row in rows.to_pylist()]
