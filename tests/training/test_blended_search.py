"""A method whose groups come from a blend of the trained weights with the starting ones."""

import pytest
import torch
from safetensors.torch import load
from transformers import AutoModelForCausalLM

import divsearch
from divsearch import UsageError
from divsearch.training.local.trainer import LocalTrainer
from tests.support.runs import history, interrupt_at, weights
from tests.support.tiny_models import stock_log_probs

METHOD, PLAIN = "expert-iteration", {"train.format_steps": 0}


def test_groups_come_from_the_blend_and_the_trained_weights_learn(train, tiny_llama, monkeypatch):
    learn, seen = LocalTrainer.learn, []

    def watched(self, updates, *more):
        seen.append((updates[0][0], {n: p.clone() for n, p in self._actor.parameters.items()}))
        return learn(self, updates, *more)

    monkeypatch.setattr(LocalTrainer, "learn", watched)
    train(METHOD, PLAIN | {"method.blend": 0.25}, steps=2, out="two")
    train(METHOD, PLAIN | {"method.blend": 0.25}, steps=1, out="one")
    (group, learning), trained = seen[1], load(weights("one"))
    assert all(torch.equal(learning[name], trained[name]) for name in learning)
    model = AutoModelForCausalLM.from_pretrained(tiny_llama).requires_grad_(False)
    for name, parameter in model.named_parameters():
        parameter += 0.25 * (trained[name] - parameter)
    for reply in group:
        due = stock_log_probs(model, reply.prompt, reply.tokens).tolist()
        assert reply.log_probs_T.tolist() == pytest.approx(due, abs=1e-4)
    assert history("two")[1]["sampler_gap"] > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"train.lora_rank": 2, "train.updates": 3}])
def test_it_sizes_its_steps_and_resumes_to_the_same_bytes(train, monkeypatch, capsys, more):
    options = PLAIN | {"train.lr": None} | more
    train(METHOD, options, steps=8, out="whole")
    lines = history("whole")
    assert all(line["step_kl"] < 2.5 * 0.1 * line["entropy"] for line in lines)
    assert "log-probabilities differ" not in capsys.readouterr().err
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 4)
        train(METHOD, options, steps=8, out="cut")
    divsearch.train(resume=True, out="cut")
    assert weights("cut") == weights("whole") and history("cut") == lines


def test_the_blend_keeps_what_a_format_warm_up_taught_and_does_so_after_a_resume(
    train, monkeypatch
):
    def teach(plan, backend, run):
        for parameter in backend._actor.parameters.values():
            parameter.detach().mul_(3)
        return True

    monkeypatch.setattr("divsearch.training.loop._teach_format", teach)
    train(METHOD, steps=3, out="whole")
    assert history("whole")[0]["sampler_gap"] < 1e-4
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 2)
        train(METHOD, steps=3, out="cut")
    divsearch.train(resume=True, out="cut")
    assert weights("cut") == weights("whole")


def test_it_has_its_own_step_size_which_a_rate_replaces(train):
    def step_kl(options):
        return train(METHOD, options, dry_run=True)["config"]["train"]["step_kl"]

    assert step_kl({"train.lr": None}) == 0.1 and step_kl({"train.lr": 1e-4}) is None


def test_verl_and_replay_are_refused(train):
    with pytest.raises(UsageError, match="servers hold only the trained"):
        train(METHOD, backend="verl")
    with pytest.raises(UsageError, match="no probability ratio"):
        train(METHOD, {"train.replay_share": 0.5})
