import csv
import json
from pathlib import Path

import pytest

import divsearch
from divsearch import Prompting, UsageError
from divsearch.core.sampling import Sampling
from divsearch.models.chat import Chat
from divsearch_tasks.qa.task import QATask
from tests.support.fixtures import write_json_lines
from tests.support.prepared import problems_in
from tests.support.tiny_models import byte_tokenizer

TURNS = [
    ("system", "Be brief."),
    ("user", "Think of France."),
    ("assistant", "Done."),
    ("user", "Its capital?"),
]
CHAT = [{"role": role, "content": text} for role, text in TURNS]
GOLD = {"role": "assistant", "content": "Paris"}
SHARE_GPT = {"system": "system", "user": "human", "assistant": "gpt"}


def prepared(row, **options):
    divsearch.preprocess("qa", source=write_json_lines("rows.jsonl", [row]), options=options)
    return problems_in("data/qa")[0]


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ({"question": CHAT, "answer": "Paris"}, {}),
        ({"question": [*CHAT, GOLD]}, {}),
        ({"question": [*CHAT, GOLD], "answer": None}, {}),
        ({"messages": [*CHAT, GOLD]}, {}),
        ({"chat": [*CHAT, GOLD]}, {"task.question": "chat"}),
        ({"messages": [*CHAT, GOLD | {"content": "So <answer>Paris</answer>"}]}, {}),
        ({"prompt": CHAT, "completion": [GOLD]}, {"task.answer": "completion"}),
        ({"question": json.dumps(CHAT), "answer": "Paris"}, {}),
        (
            {
                "conversations": [
                    {"from": SHARE_GPT[t["role"]], "value": t["content"]} for t in [*CHAT, GOLD]
                ]
            },
            {},
        ),
        (
            {
                "messages": [
                    t | {"content": [{"type": "text", "text": t["content"]}], "name": None}
                    for t in [*CHAT, GOLD]
                ]
            },
            {},
        ),
    ],
)
def test_every_turn_keeps_its_role_and_a_last_assistant_turn_is_the_gold(row, options):
    problem = prepared(row, **options)
    *earlier, last = QATask().prompt(problem, Prompting())
    assert [(turn.role, turn.content) for turn in earlier] == TURNS[:-1]
    assert last.role == "user" and last.content.startswith("Its capital?\n\nGive your answer")
    assert problem.gold["answers"] == ["Paris"] and "Paris" not in json.dumps(problem.data)


def test_a_reward_finds_that_gold_in_its_row():
    Path("r.py").write_text("def score(answer, row): return answer == row['answer']")
    write_json_lines("rows.jsonl", [{"messages": [*CHAT, GOLD]}])
    divsearch.preprocess("qa", source="rows.jsonl", reward="r.py:score")
    write_json_lines("said.jsonl", [{"id": "0", "completion": t} for t in ("Paris", "Rome")])
    result = divsearch.evaluate(completions="said.jsonl", metrics="pass@1")
    assert result["metrics"]["pass@1"]["value"] == 0.5


def test_text_that_only_looks_like_a_list_stays_text():
    with Path("q.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["question", "answer"], ['[{"a": 1}]', "1"], ["[{ x", "2"]])
    divsearch.preprocess("qa", source="q.csv")
    assert [p.data["question"] for p in problems_in("data/qa")] == ['[{"a": 1}]', "[{ x"]


@pytest.mark.parametrize(
    ("turns", "cause"),
    [
        ([], "no user's turn"),
        ([CHAT[0], GOLD], "no user's turn"),
        ([*CHAT, {"role": "tool", "content": "7"}], "cannot be 'tool'"),
        ([{"role": "user", "content": [{"type": "image"}]}], "only text parts"),
        (CHAT, "'answer' is missing"),
    ],
)
def test_a_conversation_that_cannot_be_used_is_refused_by_its_cause(turns, cause):
    with pytest.raises(UsageError, match=cause):
        prepared({"messages": turns})


def test_conversations_that_end_alike_are_different_problems():
    task = QATask()
    other = [{"role": "user", "content": "Think of Peru."}, *CHAT[2:]]
    one, two = (task.read_row({"messages": [*turns, GOLD]}, "0") for turns in (CHAT, other))
    assert one.family != two.family and task.statement(one) != task.statement(two)


@pytest.mark.parametrize(
    ("on_system", "expected"),
    [
        ("[system]{{ m.content }}", "[system]Be brief.[user]Think"),
        ("{{ raise_exception('no system role') }}", "[user]Be brief.\n\nThink"),
        ("", "[user]Be brief.\n\nThink"),
    ],
    ids=["shown", "refused", "dropped"],
)
def test_a_system_turn_reaches_the_model_under_any_template(on_system, expected):
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = (
        "{% for m in messages %}{% if m.role == 'system' %}" + on_system
        + "{% else %}[{{ m.role }}]{{ m.content }}{% endif %}{% endfor %}"
    )  # fmt: skip
    messages = QATask().prompt(prepared({"messages": [*CHAT, GOLD]}), Prompting())
    chat = Chat.of(tokenizer, None)
    assert tokenizer.decode(chat.encode_prompts([messages], Sampling())[0]).startswith(expected)
