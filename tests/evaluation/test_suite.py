import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import divsearch
from divsearch.models.source import ModelSource
from tests.support.benchmarks import BENCHMARKS
from tests.support.fixtures import json_lines
from tests.support.servers import chat, for_samples, judging
from tests.support.vision import noise, save_tiny_vlm


@pytest.fixture
def prepared(cli):
    """From one folder, with VLMEvalKit's files where it has one."""
    for name, benchmark in BENCHMARKS.items():
        benchmark.write(*(("tsv", "source") if benchmark.tsv else ("hub", f"source/{name}")))
    messages = cli("preprocess", "--suite=mupo", "--source=source").stderr
    assert "nothing for virl39k" in messages
    assert "is kept" in cli("preprocess", "--suite=mupo", "--source=source").stderr


@pytest.mark.slow
def test_one_model_load_serves_all_nine(cli, prepared, server, monkeypatch):
    loads, load = [], ModelSource.load
    monkeypatch.setattr(ModelSource, "load", lambda *given: loads.append(1) or load(*given))
    command = ("eval", save_tiny_vlm("vlm"), "--suite=mupo", "--set=sampling.max_tokens=2")
    assert "only a judge" in cli(*command, status=2).stderr and not loads
    server.script = for_samples(lambda _: chat('{"answer": null}\n{"correctness": 5}'))
    shown = cli(*command, f"--set=judge.base_url={server.url}").stdout
    assert len(loads) == 1
    assert all(word in shown for word in (*BENCHMARKS, "acc@4", "maj@16", "overall mean"))


def test_the_means_are_of_the_official_scores_and_need_every_member(cli, prepared, server):
    judge = judging(lambda *_: 4)
    server.script = lambda c: judge(c) if "answer to rate" in str(c.prompt) else chat("\\boxed{B}")
    flags = ("--suite=mupo", "--base-url", server.url, "--json")
    general = [f"--data=data/{name}" for name in ("mmstar", "mmvet", "hallusionbench")]
    server.script = lambda c, script=server.script: (
        chat('{"answer": "Yes"}') if "Find the final" in str(c.prompt) else script(c)
    )
    results = json.loads(cli("eval", *flags, *general, f"--set=judge.base_url={server.url}").stdout)
    assert [r["suite"]["scores"]["acc@4"] for r in results] == pytest.approx([1, 0.4, 1])
    means = results[0]["suite"]["means"]
    assert means["general"] == pytest.approx(dict.fromkeys(["acc@1", "acc@4", "maj@16"], 0.8))
    assert means["maths"]["acc@1"] is means["overall"]["acc@1"] is None
    assert json.loads(Path(results[0]["path"], "result.json").read_text()) == results[0]


def test_a_server_gets_the_image_the_system_prompt_and_the_tag(cli, prepared, server):
    server.script = for_samples(lambda _: chat("A? <final> B </final> Or the answer is A."))
    flags = ("--system-prompt=Be brief.", "--answer-tag=final", "--set=sampling.min_pixels=1024")
    cli("eval", "--data=data/mmstar", "--base-url", server.url, "--n=1", "--out=e", *flags)
    system, user = server.samples[0].body["messages"]
    assert system == {"role": "system", "content": "Be brief."}
    image, text = user["content"]
    assert text["text"].endswith("inside <final></final>.") and "boxed" not in text["text"]
    sent = Image.open(io.BytesIO(base64.b64decode(image["image_url"]["url"].partition(",")[2])))
    assert np.array_equal(sent, noise(16, 16).resize((32, 32)))
    assert json_lines("e/samples.jsonl")[0]["answers"] == ["B"]


def test_a_suite_is_not_a_task_too():
    with pytest.raises(divsearch.UsageError, match="one task, or one suite"):
        divsearch.preprocess("maze", suite="mupo")
