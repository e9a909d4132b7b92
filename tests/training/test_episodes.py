import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import divsearch
from divsearch.models.source import ModelSource
from divsearch.training.local.learner import Learner
from tests.support.fixtures import json_lines, sets, write_json_lines
from tests.support.runs import history, interrupt_at, weights
from tests.support.templates import templated_tokenizer
from tests.support.tiny_models import stock_log_probs, tiny_model

BRIEF = {"train.batch_size": 2, "train.group_size": 6, "sampling.max_tokens": 12}
BRIEF |= {"train.lr": 1e-3, "engine.device": "cpu"}


@pytest.mark.parametrize("template", ["smollm2", "qwen3"])
def test_the_gradient_is_that_of_a_plain_masked_pass(echoes, monkeypatch, template):
    monkeypatch.setattr("divsearch.models.cpu.matmul.FEWEST_WEIGHTS", 1)
    tokenizer, seen, learn = templated_tokenizer(template), {}, Learner.learn
    stops = [tokenizer.eos_token_id, *range(100, 160)]
    model = tiny_model(vocab_size=len(tokenizer), eos_token_id=stops)
    for part in (model, tokenizer):
        part.save_pretrained("model")

    def watched(learner, updates, step):
        seen["rollouts"] = [rollout for group in updates[0] for rollout in group]
        learner.optimiser.register_step_pre_hook(
            lambda *_: seen.update(
                {n: p.grad.clone() for n, p in learner._actor.parameters.items()}
            )
        )
        return learn(learner, updates, step)

    monkeypatch.setattr(Learner, "learn", watched)
    options = BRIEF | {"train.kl": 0, "train.max_grad_norm": 1e9, "train.loss_average": "token"}
    line = divsearch.train("grpo", data=echoes, model="model", steps=1, options=options)["metrics"]

    rollouts = seen["rollouts"]
    sampled = sum(len(turn.tokens) for r in rollouts for turn in r.turns if turn.tokens)
    assert line["tokens"] == sampled < sum(len(r.tokens) for r in rollouts) / 2
    assert line["sampler_gap"] < 1e-5 and line["turns"] > 2
    for rollout in rollouts:
        log_probs = stock_log_probs(model, rollout.prompt, rollout.tokens)[rollout.sampled_T]
        np.testing.assert_allclose(rollout.log_probs_T, log_probs.detach(), atol=2e-5)
        (-rollout.advantage * log_probs.sum() / sampled).backward()
    for name, parameter in model.named_parameters():
        torch.testing.assert_close(seen[name], parameter.grad, atol=1e-5, rtol=0)
    assert model.lm_head.weight.grad.abs().max() > 1e-3


@pytest.mark.slow
def test_a_run_resumes_to_the_same_bytes(echoes, terse_llama, monkeypatch):
    options = BRIEF | {"train.validate_every": 2, "train.validate_k": 2}
    asked = {"data": echoes, "model": terse_llama, "steps": 3, "options": options}
    divsearch.train("group-vpo", out="whole", **asked)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 2)
        divsearch.train("group-vpo", out="stopped", **asked)
    divsearch.train(out="stopped", resume=True)
    assert weights("stopped") == weights("whole") and history("stopped") == history("whole")


@pytest.mark.parametrize(
    "method",
    ["mupo", "max-at-k", "maxrl", "gdpo", "random-w", "goal-conditioned", "expert-iteration"],
)
def test_every_one_answer_method_learns_from_them(echoes, terse_llama, method):
    options = BRIEF | ({"embedder.name": "ngram", "method.k": 2} if method == "mupo" else {})
    loss = "dapo" if method == "maxrl" else "ppo"
    run = divsearch.train(
        method, data=echoes, model=terse_llama, steps=1, loss=loss, options=options
    )
    assert run["metrics"]["grad_norm"] > 0 and run["metrics"]["sampler_gap"] < 1e-5


def test_they_are_shown_evaluated_and_solved(cli, echoes, terse_llama):
    trained = cli("train", "--data", echoes, "--model", terse_llama, "--steps=1", *sets(BRIEF))
    assert "Method: group-vpo" in trained.stderr and "turns" in trained.stderr
    (run,) = Path("runs").iterdir()
    shown = json.loads(cli("rollouts", run, "--json").stdout)
    assert any("\n\nuser: " in each["completion"] and each["ending"] == "done" for each in shown)

    metrics = ["best@k", "pass@k", "maj@k", "rerank@k", "adaptive-maj@k", "greedy"]
    result = divsearch.evaluate(run, metrics=metrics, k=[1, 4])
    assert result["metrics"]["best@4"]["value"] > result["metrics"]["best@1"]["value"]
    lines = json_lines(Path(result["path"], "samples.jsonl"))
    assert {turn["role"] for line in lines for turn in line["turns"]} == {"user", "assistant"}
    again = cli("eval", run, "--k=1,4", "--json")
    assert "Reused" in again.stderr and "Device" not in again.stderr
    assert json.loads(again.stdout)["metrics"]["best@4"] == result["metrics"]["best@4"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["train", "--method=vpo", "--model"], "--method group-vpo"),
        (["train", "--set=train.replay_share=0.5", "--model"], "without its environment"),
        (["eval", "--answers=3"], "one attempt"),
        (["eval", "--metric=evolve@8"], "has to be played"),
    ],
)
def test_what_cannot_work_on_episodes_is_refused(cli, echoes, terse_llama, command, cause):
    assert cause in cli(*command, terse_llama, "--data", echoes, status=2).stderr


def test_stored_completions_are_refused(cli, echoes):
    write_json_lines("said.jsonl", [{"id": "0", "completion": "Hello."}])
    refused = cli("eval", "--data", echoes, "--completions=said.jsonl", "--k=1", status=2)
    assert "played in episodes" in refused.stderr


def test_an_episode_ends_where_the_context_does(echoes, terse_llama):
    source = ModelSource.open(str(terse_llama))
    model = source.load(torch.float32)
    model.config.max_position_embeddings = 70
    for part in (model, source.chat.tokenizer):
        part.save_pretrained("short")
    options = BRIEF | {"task.ways": 50}
    line = divsearch.train("grpo", data=echoes, model="short", steps=1, options=options)["metrics"]
    assert line["ending/token-limit"] > 0.5 and line["turns"] > 1 and line["failed"] == 0
    assert load_file(next(Path("runs").glob("*/model/model.safetensors")))
