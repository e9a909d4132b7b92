"""veRL's real FSDP engine on one CPU rank, with and without our changes to it.

`test_engine.py` runs this file in a process of its own, since veRL picks its platform once.
"""

import ast
import sys
from importlib.metadata import distribution
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from verl.utils.import_utils import is_trl_available

from divsearch.core.rollout import Rollout
from divsearch.core.sampling import Sampling
from divsearch.models.source import ModelSource
from divsearch.training.verl import worker
from divsearch.training.verl.micro_batches import by_length, split_to
from divsearch.training.verl.processes import SOCKET_BASE
from tests.support.tiny_models import save_tiny_model, stock_log_probs, tiny_model
from tests.support.vision import ARCHITECTURES, noise, save_tiny_vlm, showing
from tests.verl.one_rank import batch_of, engine_on_one_rank, replies_loss

TEMPERATURE = 0.7
LENGTHS = [(40, 20), (3, 2), (38, 9), (4, 1), (5, 6), (30, 1)]
RECURRENT = {
    "layer_types": ["conv", "full_attention"],
    "block_auto_adjust_ff_dim": False,
    "tie_word_embeddings": True,
}


def rollouts(lengths=LENGTHS):
    rng = np.random.default_rng(0)
    return [
        Rollout(
            text="",
            prompt=rng.integers(256, size=prompt).tolist(),
            tokens=tuple(rng.integers(256, size=reply).tolist()),
        )
        for prompt, reply in lengths
    ]


@pytest.mark.parametrize(
    ("architecture", "changes", "settings"),
    [
        ("qwen3", {}, {}),
        ("qwen3", {"tie_word_embeddings": True}, {}),
        ("qwen3", {}, {"use_remove_padding": True}),
        ("granite", {"logits_scaling": 3.0}, {}),
        ("mistral", {"sliding_window": 8}, {}),
        ("lfm2", RECURRENT, {}),
    ],
    ids=["untied", "tied", "packed", "scaled", "windowed", "recurrent"],
)
def test_values_and_gradients_are_the_stock_models(monkeypatch, architecture, changes, settings):
    monkeypatch.setitem(sys.modules["divsearch.models.head"].MOST_LOGITS, "cpu", 258 * 7)
    engine = engine_on_one_rank(save_tiny_model(Path("m"), architecture, **changes), **settings)
    rows, batch = batch_of(rollouts(), 100, TEMPERATURE, **settings)
    found = engine.forward_backward_batch(batch, None, forward_only=True)["model_output"]
    with engine.train_mode():
        engine.forward_backward_batch(batch, replies_loss)
        gradients = {name: p.grad.full_tensor() for name, p in engine.module.named_parameters()}

    model = tiny_model(architecture, **changes)
    for index, rollout in enumerate(rollouts()):
        log_probs_T = stock_log_probs(model, rollout.prompt, rollout.tokens, TEMPERATURE)
        logits_TV = model(torch.tensor([[*rollout.prompt, *rollout.tokens[:-1]]])).logits[0]
        policy = torch.distributions.Categorical(logits=logits_TV / TEMPERATURE)
        entropy_T = policy.entropy()[len(rollout.prompt) - 1 :]
        for name, expected in (("log_probs", log_probs_T), ("entropy", entropy_T)):
            torch.testing.assert_close(rows.of_replies(found[name])[index], expected)
        (log_probs_T + entropy_T).sum().backward()
    expected = {name: parameter.grad for name, parameter in model.named_parameters()}
    torch.testing.assert_close(gradients, expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_rows_with_images_and_adapters_need_no_mask(architecture):
    source = ModelSource.open(save_tiny_vlm("vlm", architecture))
    chats = (showing(noise(24, 16), noise(16, 16), "Why is that?"), showing(noise(16, 8), "Who?"))
    some = [
        Rollout(text="", prompt=source.encode(chat, Sampling()), tokens=tokens)
        for chat in chats
        for tokens in ((65, 66, 67, 68), (70,))
    ]
    rows, batch = batch_of(some, 1000, 1.0, vision=source.chat.vision)
    found = []
    for adapted in (False, True):
        engine = engine_on_one_rank("vlm", adapted=adapted, lora_rank=2)
        for _ in range(1 + adapted):
            output = engine.forward_backward_batch(batch, None, forward_only=True)["model_output"]
        found.append(rows.of_replies(output["log_probs"]).values())
    torch.testing.assert_close(*found)
    with engine.train_mode():
        engine.forward_backward_batch(batch, replies_loss)
        gradients = [p.grad.full_tensor() for p in engine.module.parameters() if p.grad is not None]
    assert any(gradient.any() for gradient in gradients)


class Watch(TorchDispatchMode):
    """Counts operations on logits, and keeps the most rows of them in any one tensor."""

    def __init__(self, vocabulary):
        super().__init__()
        self.vocabulary, self.operations, self.most_rows = vocabulary, 0, 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        tensors = [each for each in (*arguments, result) if type(each) is torch.Tensor]
        if logits := [each for each in tensors if each.shape[-1:] == (self.vocabulary,)]:
            self.operations += 1
            self.most_rows = max(self.most_rows, *(t.numel() // self.vocabulary for t in logits))
        return result


def test_logits_are_made_for_replies_alone_and_not_a_token_at_a_time():
    folder, watched = save_tiny_model(Path("m")), {}
    for adapted in (False, True):
        engine = engine_on_one_rank(folder, adapted=adapted)
        _, batch = batch_of(rollouts([(200, 50), (190, 10)]), 500, TEMPERATURE)
        engine.forward_backward_batch(batch, None, forward_only=True)
        with Watch(258) as watched[adapted]:
            engine.forward_backward_batch(batch, None, forward_only=True)
    assert watched[False].operations > 450 and watched[False].most_rows == 500
    assert watched[True].operations < 30 and watched[True].most_rows == 60


def test_a_micro_batch_keeps_to_its_limit_with_its_padding():
    lengths = np.random.default_rng(0).lognormal(6, 0.8, 256).astype(int).clip(1, 8192).tolist()
    batches = by_length(lengths, 8192)
    padded = [len(rows) * max(lengths[row] for row in rows) for rows in batches]
    assert max(padded) <= 8192 and sum(padded) < 1.2 * sum(lengths)
    for count in (len(batches), len(batches) + 5, len(lengths)):
        pieces = split_to(batches, count)
        assert len(pieces) == count and all(pieces)
        assert sorted(row for rows in pieces for row in rows) == list(range(len(lengths)))


def test_a_model_loads_beside_a_trl_that_has_no_value_head(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("trl.py").touch()
    is_trl_available.cache_clear()
    monkeypatch.setattr(worker.monkey_patch, "is_trl_available", is_trl_available)
    folder = save_tiny_model(Path("m"))
    with pytest.raises(ImportError, match="AutoModelForCausalLMWithValueHead"):
        engine_on_one_rank(folder, adapted=False)
    assert engine_on_one_rank(folder).module.config.model_type == "llama"


def test_both_ends_of_the_handover_name_the_runs_own_socket(monkeypatch):
    """veRL's two modules import vLLM, so the lines that name the socket are run alone."""

    def source(file, is_wanted):
        path = distribution("verl").locate_file(f"verl/workers/rollout/vllm_rollout/{file}")
        return "\n".join(map(ast.unparse, filter(is_wanted, ast.walk(ast.parse(path.read_text())))))

    receiving = ("_get_zmq_handle", "_resolve_vllm_weight_sync_local_rank")
    sender, names = SimpleNamespace(replica_rank=3), {"os": worker.os, "Any": object}
    names |= {"self": sender, "job_id": "01000000", "local_rank": 1}
    exec(source("utils.py", lambda node: getattr(node, "name", None) in receiving), names)
    exec(
        source(
            "vllm_rollout.py",
            lambda node: isinstance(node, ast.Assign) and "rl-colocate" in ast.unparse(node),
        ),
        names,
    )
    monkeypatch.setenv("VERL_REPLICA_RANK", "3")
    monkeypatch.setenv("VERL_RAY_JOB_ID", "01000000")
    receiver, addresses = SimpleNamespace(model_runner=None, local_rank=1), set()
    for base in (5, 2**48):
        monkeypatch.setenv(SOCKET_BASE, str(base))
        assert worker.own_socket(sender.zmq_handle) == names["_get_zmq_handle"](receiver)
        addresses.add(worker.own_socket(sender.zmq_handle))
    assert len(addresses) == 2 and max(map(len, addresses)) < 100
