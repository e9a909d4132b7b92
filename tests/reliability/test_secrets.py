import os
from pathlib import Path
from unittest import mock

import pytest

from divsearch.core import secrets
from tests.support.fixtures import sets, write_json_lines
from tests.support.servers import chat, judging, refusal

KEY, TOKEN = "correct-horse", "a1B2c3D4e5"


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ):
        forget()  # Those of an earlier test in this process.
        yield


def forget():
    for name in secrets.held():
        del os.environ[name]


def stored(*folders):
    paths = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return b"".join(path.read_bytes() for path in paths)


@pytest.mark.parametrize(
    ("path", "hidden"),
    [
        ("/v1", []),
        ("/v1beta/openai", []),
        ("/openai/deployments/llama-3-8b-instruct/v1", []),
        (f"/{TOKEN}/v1", [TOKEN]),
        ("/sk-abc/v1", ["sk-abc"]),
        ("/token/hunter/v1", ["token", "hunter"]),
        ("/p/123e4567-e89b-12d3-a456-426614174000", ["123e4567-e89b-12d3-a456-426614174000"]),
    ],
)
def test_what_may_be_a_token_in_a_path_is_hidden(path, hidden):
    url = f"https://host1234567.example:8000{path}"
    shown = secrets.hide_in_url(url)
    assert sorted(secrets.held().values()) == sorted(hidden)
    assert secrets.reveal(shown, "") == url and secrets.hide_in_url(shown) == shown


def test_only_keys_are_hidden_among_fields():
    plain = {"min_p": 0.05, "reasoning_effort": "low", "eos_token": "<e>", "stop_token_ids": [1]}
    keyed = {"apiKey": "a", "auth": {"user": "b"}, "headers": [{"X-Token": "c"}], "x": "sk-d"}
    shown = secrets.hide_in_fields(plain | keyed)
    assert sorted(secrets.held().values()) == ["a", "b", "c", "sk-d"]
    assert shown.items() >= plain.items() and secrets.reveal(shown, "") == plain | keyed


def test_a_server_gets_its_keys_and_no_file_or_message_does(cli, server):
    cli(
        "preprocess",
        "qa",
        "--source",
        write_json_lines("q.jsonl", [{"question": "?", "answer": "1"}]),
    )
    server.prefix = f"/{TOKEN}"
    server.script = lambda call: (
        chat("1") if call.body["seed"] % 2 == 0 else refusal(400, f"No {KEY}")
    )
    url = server.url.replace("/v1", f"/{TOKEN}/v1")
    done = cli(
        "eval",
        "--base-url",
        url,
        "--n=8",
        "--k=1",
        f"--set=engine.extra_body.api_key={KEY}",
        status=None,
    )
    assert {call.body["api_key"] for call in server.calls} == {KEY} and "No [hidden-" in done.stderr
    seen = stored("evals", ".divsearch") + done.output.encode()
    assert b"result.json" in "".join(map(str, Path("evals").rglob("*"))).encode()
    assert KEY.encode() not in seen and TOKEN.encode() not in seen


def test_a_run_asks_again_for_its_judges_key(cli, server, tiny_llama):
    rows = write_json_lines("q.jsonl", [{"prompt": f"Hello {n}."} for n in range(2)])
    cli("preprocess", "reward-model", "--source", rows, "--split=train")
    server.script, key = judging(lambda *_: 5), f"--set=judge.extra_body.key={KEY}"
    options = sets({"judge.base_url": server.url, "sampling.max_tokens": 2, "train.group_size": 2})
    cli("train", "--method=grpo", "--model", tiny_llama, "--steps=1", "--out=run", key, *options)
    forget()
    resume = ("train", "--resume", "--out=run", "--steps=2")
    assert "Give judge.extra_body again" in cli(*resume, status=2).stderr
    assert "Resuming after step 1" in cli(*resume, key).stderr
    assert KEY.encode() not in stored("run") and server.calls[-1].body["key"] == KEY
