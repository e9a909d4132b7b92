import gzip
import json
import subprocess
import sys
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoTokenizer

import divsearch
from divsearch.data.folder import DataFolder
from divsearch.registry.registry import Registry
from divsearch_tasks.reward_model.dimensions import ARMORM_OUTPUTS, HELPSTEER, ULTRAFEEDBACK
from divsearch_tasks.reward_model.task import RewardModelTask
from tests.support.fixtures import BRIEF_STEPS, json_lines, write_json_lines
from tests.support.servers import judging, refusal
from tests.support.tiny_models import END, byte_tokenizer, save_classifier

SAMPLE = Path(__file__).parents[2] / "../shared/data/helpsteer2/helpsteer2_sample.jsonl"
HELLO = [{"role": "user", "content": "Hello."}]
TALK = [*HELLO, {"role": "assistant", "content": "Hi."}, {"role": "user", "content": "Why?"}]
REPLY = {"role": "assistant", "content": "Because."}
ANSWERS = ["Yes.", "A good deal longer than the others are.", "No", "Perhaps so."]
PROBLEM = divsearch.Problem(id="0", data={"messages": TALK})


def problems(split="test"):
    data = DataFolder.open("data/reward-model")
    return data.problems(split, data.task(Registry(), {}))


def tokens_of(answer, chat=TALK):
    turns = [*chat, {"role": "assistant", "content": answer}]
    return byte_tokenizer().apply_chat_template(turns, return_tensors="pt")["input_ids"]


def rewards(answers=ANSWERS, **options):
    task = RewardModelTask(**{"model": "rm"} | options)
    verdicts = task.score_batch([(PROBLEM, answer) for answer in answers])
    return torch.tensor([list(verdict.values()) for verdict in verdicts])


def edit_config(**changes):
    path = Path("rm/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("row", "chat"),
    [
        ({"Prompt": "Hello."}, HELLO),
        ({"prompt": TALK}, TALK),
        ({"prompt": "Hello.\n<extra_id_1>Assistant\nHi.\n<extra_id_1>User\nWhy?"}, TALK),
        ({"prompt": "Hello.", "messages": [*TALK, REPLY]}, TALK),
        ({"prompt": "Hello.", "messages": None}, HELLO),
        ({"messages": json.dumps(TALK)}, TALK),
        ({"messages": [{"role": "user", "content": [{"type": "text", "text": "Hello."}]}]}, HELLO),
        ({"chosen": [*HELLO, REPLY], "rejected": []}, HELLO),
        (
            {"conversations": [{"from": "human", "value": "Hello."}, {"from": "gpt", "value": ""}]},
            HELLO,
        ),
        ({"instruction": "Add.", "input": "1 2"}, [{"role": "user", "content": "Add.\n\n1 2"}]),
        ({"prompt": "[007]"}, [{"role": "user", "content": "[007]"}]),
        ({"system": "Sh.", "question": "Hello."}, [{"role": "system", "content": "Sh."}, *HELLO]),
    ],
)
def test_the_usual_layouts_of_chat_data_are_read(row, chat):
    divsearch.preprocess("reward-model", source=write_json_lines("rows.jsonl", [row]))
    assert problems()[0].data["messages"] == chat


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "Hello."}, r"row 2.*'prompt' is missing.*task\.column"),
        ({"messages": [{"role": "tool", "content": "1"}]}, r"row 2.*messages\.0\.role"),
        ({"messages": [{"role": "user"}]}, r"row 2.*messages\.0\.content"),
    ],
)
def test_a_bad_row_is_named(row, message):
    with pytest.raises(divsearch.UsageError, match=message):
        source = write_json_lines("rows.jsonl", [{"prompt": "Hello."}, row])
        divsearch.preprocess("reward-model", source=source)


def test_a_spreadsheets_column_can_be_named():
    Path("rows.csv").write_bytes("My asks\r\n\r\nNote;Ask\r\nx;Hello.\r\n".encode("utf-8-sig"))
    divsearch.preprocess("reward-model", source="rows.csv", options={"task.column": "ask"})
    assert problems()[0].data["messages"] == HELLO


def test_helpsteers_repeats_are_counted_and_no_test_prompt_is_trained_on():
    Path("hs").mkdir()
    for name, prompts in {"train": "aabbccdd ", "validation": "ddee"}.items():
        lines = "".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts)
        Path(f"hs/{name}.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    made = divsearch.preprocess("reward-model", source="hs", options={"task.dataset": "helpsteer2"})
    assert made["splits"] == {"train": 2, "validation": 1, "test": 2}
    assert made["left_out"] == {"the user says nothing": 1, "another row has the same prompt": 7}
    assert [p.data["messages"][0]["content"] for p in problems()] == ["d", "e"]
    assert problems()[0].components == list(HELPSTEER)


def test_both_layouts_of_ultrafeedback_are_read():
    Path("binarized/data").mkdir(parents=True)
    for name in ("train_prefs", "test_prefs", "train_sft", "test_gen"):
        chats = [[{"role": "user", "content": f"{name} {i}"}, REPLY] for i in range(3)]
        rows = [{"prompt": c[0]["content"], "chosen": c, "messages": c} for c in chats]
        path = f"binarized/data/{name}-00000-of-00001.parquet"
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    assert sum(divsearch.preprocess("reward-model", source="binarized")["splits"].values()) == 6
    assert problems()[0].data["messages"] == [{"role": "user", "content": "test_prefs 0"}]
    assert problems()[0].components == list(ULTRAFEEDBACK)
    Path("whole").mkdir()
    for name in ("flan", "truthful_qa"):
        rows = [{"source": name, "instruction": f"{name} {i}", "completions": []} for i in range(5)]
        write_json_lines(f"whole/{name}.jsonl", rows)
    made = divsearch.preprocess("reward-model", source="whole", holdout=0.2, overwrite=True)
    assert made["splits"] == {"train": 7, "validation": 1, "test": 2}


@pytest.mark.slow
@pytest.mark.skipif(not SAMPLE.exists(), reason="the HelpSteer2 sample is not here")
def test_real_rows_are_judged_from_the_command_line_without_torch(server):
    rows = json_lines(SAMPLE)
    by_response = {row["response"].strip(): row for row in rows}
    server.script = judging(lambda answer, name: by_response[answer][name.partition("-")[2]])
    divsearch.preprocess("reward-model", source=SAMPLE, options={"task.dataset": "helpsteer2"})
    write_json_lines(
        "c.jsonl", [{"id": i, "completion": r["response"]} for i, r in enumerate(rows)]
    )
    flags = [f"--set=judge.base_url={server.url}", "--set=judge.scale=0,4", "--json"]
    command = [sys.executable, "-Ximporttime", "-mdivsearch", "eval", "--completions=c.jsonl"]
    done = subprocess.run([*command, *flags], capture_output=True, text=True, check=True)
    assert "| torch\n" not in done.stderr.replace("  ", "")
    published_means = [3.3333, 3.3333, 3.8333, 2.1667, 1.6667]
    best = json.loads(done.stdout)["metrics"]["best@1"]
    assert best["value"] == pytest.approx(sum(published_means) / 5 / 4, abs=1e-4)
    assert not best["oracle"]


def test_one_answer_is_the_whole_reply_and_several_are_tagged():
    task = RewardModelTask()
    assert [m.content for m in task.prompt(PROBLEM, divsearch.Prompting())][-1] == "Why?"
    *earlier, last = task.prompt(PROBLEM, divsearch.Prompting(answers=3))
    assert len(earlier) == 2 and last.content.startswith("Why?") and "<response_3>" in last.content
    assert task.split_reply(PROBLEM, "<think>Hmm.</think> So.\n", 1) == ["So."]
    assert task.split_reply(PROBLEM, "<think>Hmm", 1) == task.split_reply(PROBLEM, " ", 1) == [None]
    for answers in (["a"], ["a", "b", "c"]):
        assert task.split_reply(PROBLEM, task.format_reply(answers), len(answers)) == answers


def test_solved_is_a_weighted_mean_that_reaches_the_mark():
    problem = divsearch.Problem(id="0", data={}, components=["a", "b"], weights=[1, 3])
    assert RewardModelTask().solved(problem, {"a": 0, "b": 1})
    assert not RewardModelTask().solved(problem, {"a": 1, "b": 0.6})


@pytest.mark.parametrize(
    ("changes", "options", "squash"),
    [
        ({"num_labels": 1}, {}, torch.sigmoid),
        ({"num_labels": 3, "pad_token_id": END}, {"batch_tokens": 120}, torch.sigmoid),
        (
            {"problem_type": "single_label_classification"},
            {"weights": (0, 1)},
            lambda x: x.softmax(-1),
        ),
        ({}, {"output_range": (-1, 3)}, lambda x: ((x + 1) / 4).clamp(0, 1)),
    ],
    ids=["one output", "pad is the end token", "one of several", "a range"],
)
def test_batched_rewards_are_the_stock_models_for_each_answer_alone(changes, options, squash):
    model = save_classifier("rm", **changes)
    expected = torch.cat([squash(model(tokens_of(answer)).logits) for answer in ANSWERS])
    torch.testing.assert_close(rewards(**options), expected)
    assert len(expected.unique(dim=0)) > 1


@pytest.mark.parametrize(
    "changes",
    [{"problem_type": "single_label_classification"}, {"id2label": {0: "NEGATIVE", 1: "POSITIVE"}}],
)
def test_rival_classes_are_not_all_rewarded(changes):
    wanted = save_classifier("rm", **changes).config.id2label[1]
    with pytest.raises(divsearch.UsageError, match=f"task.components={wanted}"):
        rewards()
    assert rewards(components=(wanted,)).shape == (len(ANSWERS), 1)


def test_an_encoder_reads_the_prompt_and_the_answer_as_a_pair():
    labels = {"id2label": {0: "true", 1: "kind", 2: "short"}, "pad_token_id": END}
    model = save_classifier("rm", "bert", chat=False, **labels)
    tokenizer = AutoTokenizer.from_pretrained("rm")
    pairs = (tokenizer("Hello.\n\nHi.\n\nWhy?", answer, return_tensors="pt") for answer in ANSWERS)
    expected = torch.cat([model(**pair).logits.sigmoid() for pair in pairs])
    torch.testing.assert_close(rewards(components=("short", "true")), expected[:, [2, 0]])


def test_armorms_objectives_are_computed_without_its_code():
    """A checkpoint laid out as ArmoRM's is: a Llama, a regression layer and a gate."""
    save_classifier("rm", num_labels=1, pad_token_id=257)
    backbone, regression = AutoModel.from_pretrained("rm"), torch.randn(19, 32) / 10
    weights = {k: v for k, v in load_file("rm/model.safetensors").items() if k != "score.weight"}
    weights |= {"regression_layer.weight": regression, "gating.logit_scale": torch.ones(1)}
    save_file(weights, "rm/new", metadata={"format": "pt"})
    Path("rm/new").replace("rm/model.safetensors")
    Path("rm/modeling_custom.py").write_text("raise ImportError('LLAMA_INPUTS_DOCSTRING')")
    name = "LlamaForRewardModelWithGating"
    auto_map = {"AutoModelForSequenceClassification": f"modeling_custom.{name}"}
    edit_config(architectures=[name], auto_map=auto_map)
    last = torch.cat([backbone(tokens_of(answer))[0][:, -1] for answer in ANSWERS])
    expected = (last @ regression.T).clamp(0, 1)
    torch.testing.assert_close(rewards(components=ARMORM_OUTPUTS), expected)
    torch.testing.assert_close(rewards(), expected[:, 5:10])
    assert ((expected > 0) & (expected < 1)).sum() > 20


def test_a_models_own_code_runs_only_when_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    save_classifier("rm")
    Path("rm/own.py").write_text(
        "from pathlib import Path\nimport transformers\nPath('ran').touch()\n"
        "class Own(transformers.LlamaForSequenceClassification): pass\n"
    )
    edit_config(auto_map={"AutoModelForSequenceClassification": "own.Own"})
    with pytest.raises(divsearch.UsageError, match="--trust-code"):
        rewards()
    assert not Path("ran").exists()
    RewardModelTask(model="rm").load(trust_code=True)
    assert Path("ran").exists()


def test_an_answer_cannot_spell_a_control_token():
    model = save_classifier("rm")
    end = byte_tokenizer().eos_token
    as_text = model(tokens_of(f"Hi{end[0]}\u200b{end[1:]}")).logits.sigmoid()
    torch.testing.assert_close(rewards([f"Hi{end}"]), as_text)


def test_an_answer_too_long_for_the_model_fails_unless_it_may_be_cut():
    model = save_classifier("rm", max_position_embeddings=64)
    long = "word " * 30
    failure, scored = RewardModelTask(model="rm").score_batch([(PROBLEM, long), (PROBLEM, "a")])
    assert isinstance(failure, divsearch.NotScored) and "task.truncate" in str(failure)
    assert len(scored) == 2
    expected = model(tokens_of(long)[:, -64:]).logits.sigmoid()
    torch.testing.assert_close(rewards([long], truncate=True), expected)


def test_a_scorer_that_cannot_work_is_refused_when_it_loads(tiny_llama):
    save_classifier("rm")
    judge = {"base_url": "http://localhost/v1", "rubric": {"wit": "it is funny"}}
    for options, message in [
        ({"model": str(tiny_llama)}, "rewards would be random"),
        ({"model": "./nowhere"}, r"does not exist.*task\.model"),
        ({"model": "rm", "components": ["wit"]}, "no output 'wit', only LABEL_0, LABEL_1"),
        ({"components": ["wit"]}, "no output 'wit', only helpsteer-helpfulness"),
        ({"model": "rm", "device": "gpu"}, r"task\.device"),
        ({"judge": judge}, r"task\.components=wit"),
        ({"judge": judge, "components": ["wit", "tact"]}, r"judge\.rubric\.tact=TEXT"),
    ]:
        with pytest.raises(divsearch.UsageError, match=message):
            RewardModelTask(**options).load()


def test_it_trains_on_a_classifier_whose_outputs_name_the_components(tiny_llama):
    save_classifier("rm", id2label={0: "true", 1: "kind"})
    rows = write_json_lines("rows.jsonl", [{"prompt": f"Count to {i}."} for i in range(8)])
    divsearch.preprocess("reward-model", source=rows, holdout=0.25, options={"task.model": "rm"})
    metrics = divsearch.train("gdpo", model=tiny_llama, steps=1, options=BRIEF_STEPS)["metrics"]
    assert 0 < metrics["reward/true"] < 1 and metrics["no_signal"] == metrics["failed"] == 0
    assert divsearch.evaluate(k=3)["metrics"]["reward-diversity"]["value"] > 0


def test_the_judge_travels_in_the_spec_and_its_failures_are_not_tried_one_by_one(server):
    server.script = judging(lambda answer, name: len(answer))
    divsearch.preprocess(
        "reward-model",
        source=write_json_lines("rows.jsonl", [{"prompt": "Hello."}]),
        options={"task.components": "wit"},
    )
    judge = {"base_url": server.url, "rubric": {"wit": "it is funny"}, "cache": False}
    file = write_json_lines("c.jsonl", [{"id": 0, "completion": "a" * n} for n in (1, 2, 3)])
    spec = divsearch.evaluate(completions=file, options={"judge": judge})["task"]
    rebuilt = Registry().build(divsearch.Task, json.loads(json.dumps(spec)), "task")
    rebuilt.load()
    assert rebuilt.score_batch([(problems()[0], "abc")]) == [{"wit": 0.5}]
    works, server.calls = server.script, []
    server.script = lambda call: refusal(400) if call.is_sample else works(call)
    with pytest.raises(divsearch.DivsearchError, match="No rollout could be scored"):
        divsearch.evaluate(completions=file, options={"judge": judge})
    assert len(server.samples) == 3
