"""What long replies of unequal length cost in training and in decoding, by count."""

from itertools import chain

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from divsearch.core.sampling import Sampling
from divsearch.engines.local import sampler, scheduling
from divsearch.engines.local.replies import OpenReplies
from divsearch.engines.local.sampler import Sampler
from divsearch.models.devices import Placement
from divsearch.models.policy import Policy
from divsearch.models.shared_prompt import attention, flash, graphs
from divsearch.models.shared_prompt.compiled import CompiledLayers, rounded_matrices
from divsearch.models.shared_prompt.decoder import Logits
from divsearch.models.shared_prompt.graphs import Graphs
from divsearch.models.shared_prompt.layout import Attention
from divsearch.models.token_groups import Continued
from tests.models.test_shared_prompt import gradients, ragged_groups, stock
from tests.support.long_replies import (
    CHAT,
    PROMPTS,
    CountingCapture,
    sample,
    skewed_lengths,
    skewed_model,
    traced,
    watch_caches,
)
from tests.support.tiny_models import ACCELERATORS, CPU, tiny_model, tiny_policy

META, NEEDS_CUDA = (
    torch.device("meta"),
    pytest.mark.skipif("cuda" not in ACCELERATORS, reason="no CUDA device"),
)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, _, arguments=(), keywords=None):
        result = function(*arguments, **(keywords or {}))
        self.calls.append((function.overloadpacket, arguments, result))
        return result


def reply_attention(limit, device):
    """Four prompts of eight replies, with the scores that one head needs."""
    lengths_P, lengths_R = np.array([90, 200, 140, 60]), skewed_lengths(32, limit)
    owners_R = np.arange(32) // 8
    needed = (lengths_R * lengths_P[owners_R] + lengths_R * (lengths_R + 1) // 2).sum()
    tokens = lengths_P.sum() + lengths_R.sum()
    return attention.ReplyAttention(lengths_P, lengths_R, owners_R, device), tokens, needed


@pytest.mark.parametrize("limit", [1000, 4000, 16000])
def test_padding_adds_under_three_tenths_to_the_scores_of_training(limit):
    replies, _, needed = reply_attention(limit, torch.device("cpu"))
    computed = 0
    for bucket in chain(*(part.buckets for part in replies._parts)):
        (count, rows), columns = bucket.queries.real_NL.shape, bucket.keys.real_NL.shape[1]
        computed += count * rows * ((columns + 1) / 2 if bucket.is_causal(None) else columns)
    print(f"{computed / needed:.2f} times the scores that are needed")
    assert needed <= computed <= 1.3 * needed


@pytest.mark.parametrize("window", [None, 512])
def test_flash_attention_is_one_kernel_with_no_padding_and_no_mask(monkeypatch, window):
    monkeypatch.setitem(flash._works, (META, 128), True)
    replies, tokens, _ = reply_attention(16000, META)
    states = [torch.empty(tokens, n, 128, device=META, dtype=torch.bfloat16) for n in (16, 8, 8)]
    with Calls() as seen:
        output = replies.attend(Attention(None, 1.0, window), *states)
    ((query, key, *_),) = (given for function, given, _ in seen.calls if function is flash.KERNEL)
    assert len(query) == len(output) == tokens - 490
    assert len(key) == len(query) + 8 * 490
    results = (result for *_, result in seen.calls if isinstance(result, torch.Tensor))
    assert max(each.numel() for each in results) == query.numel()


def documented_kernel(*given, scale, window_size_left, **_):
    """The kernel as `torch.nn.attention.varlen` describes it, for a machine without it."""
    *states, starts_q, starts_k, _, _ = given
    how = Attention(None, scale, window_size_left + 1 or None)
    with torch.autocast("cpu", enabled=False):
        return (flash.plain_attention(how, starts_q.diff(), starts_k.diff(), *states),)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
@pytest.mark.parametrize("architecture", ["qwen3", "gemma3_text"])
def test_training_by_flash_attention_matches_the_stock_model(monkeypatch, architecture, device):
    monkeypatch.setattr(flash, "_works", {})
    if device == "cpu":
        monkeypatch.setattr(flash, "KERNEL", documented_kernel)
        flash.prove_flash(CPU.device, 8)
    policy = tiny_policy(architecture, placement=Placement(torch.device(device), torch.bfloat16))
    assert list(flash._works.values()) == [True]
    monkeypatch.setattr(attention, "_Part", None)
    groups, reference = ragged_groups(2, 30), tiny_model(architecture)
    found = gradients(policy.model, policy.log_probs(groups))
    expected = gradients(reference, stock(reference, groups))
    assert (found - expected).norm() < 0.1 * expected.norm()


@pytest.mark.parametrize(
    "kernel", [flash.KERNEL, lambda *a, **k: documented_kernel(*a, **k | {"window_size_left": -1})]
)
def test_a_flash_kernel_that_is_missing_or_wrong_is_not_used(monkeypatch, capsys, kernel):
    monkeypatch.setattr(flash, "_works", {})
    monkeypatch.setattr(flash, "KERNEL", kernel)
    flash.prove_flash(CPU.device, 8)
    assert "flash attention cannot be used" in capsys.readouterr().err
    assert list(flash._works.values()) == [False]


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gemma3_text", "gpt_oss"])
def test_attention_in_many_buckets_matches_the_stock_model(monkeypatch, architecture):
    monkeypatch.setattr(attention, "FREE_SCORES", 0)
    policy, reference = tiny_policy(architecture), tiny_model(architecture)
    groups = ragged_groups(2, 30) + ragged_groups(3, 1)
    found, expected = policy.log_probs(groups), stock(reference, groups)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(
        gradients(policy.model, found), gradients(reference, expected), atol=1e-5, rtol=0
    )


@pytest.mark.slow
@pytest.mark.parametrize("budget", [1 << 20, 3000])
def test_three_quarters_of_a_graphs_slots_hold_a_live_reply(monkeypatch, budget):
    capture, sizes = CountingCapture(), watch_caches(monkeypatch)
    replies = sample(Policy.of(skewed_model(400), CPU), 8, 8, 400, budget, Graphs(capture))
    live = sum(len(reply.tokens) - 1 for reply in replies)
    print(f"{live / sum(capture.slots):.0%} live, {capture.captures} captures")
    assert live >= 0.75 * sum(capture.slots) and capture.captures < len(capture.slots) / 10
    assert max(sizes) <= budget


@pytest.mark.slow
def test_the_kv_cache_follows_what_is_written_and_not_the_limit(monkeypatch):
    sizes = watch_caches(monkeypatch)
    replies = sample(Policy.of(skewed_model(200), CPU), 8, 8, 16000, 1 << 20)
    lengths = np.array([len(reply.tokens) for reply in replies])
    most_live = max(step * (lengths > step).sum() for step in range(lengths.max()))
    assert max(sizes) < 2 * most_live + 64 * 32 < 64 * 200


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "draws", "is_graphed"),
    [
        ("llama", "independent", False),
        ("gemma2", "stratified", True),
        ("qwen3_5_text", "independent", True),
    ],
)
def test_replies_that_outgrow_the_budget_are_paused_and_end_the_same(
    monkeypatch, architecture, draws, is_graphed
):
    monkeypatch.setattr(scheduling, "LEAST_ROOM", 1)
    monkeypatch.setattr(sampler, "LEAST_GROWTH", 8)
    policy = tiny_policy(architecture)
    expected = sample(policy, 3, 4, 70, 1 << 20, draws=draws)
    sizes, pauses, split = watch_caches(monkeypatch), [], OpenReplies.split_off_half
    monkeypatch.setattr(OpenReplies, "split_off_half", lambda own: pauses.append(1) or split(own))
    graphed = Graphs(CountingCapture()) if is_graphed else None
    found = sample(policy, 3, 4, 70, 300, graphed, draws=draws)
    assert len(pauses) > 1 and max(sizes) <= 300
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.tokens == theirs.tokens
        np.testing.assert_allclose(ours.log_probs_T, theirs.log_probs_T, atol=1e-4)


def test_episodes_keep_their_caches_within_the_same_budget(monkeypatch):
    sizes, engine, totals = watch_caches(monkeypatch), Sampler(tiny_policy(), CHAT, 600), []
    sampling, prompts = Sampling(max_tokens=12), [[30 + number] * 20 for number in range(12)]
    for turn in range(4):
        replies = engine.complete(
            prompts,
            [[turn * 12 + number] for number in range(12)],
            sampling,
            lambda *_: totals.append(engine.kept.tokens + max(sizes[-1:], default=0)),
            are_turns=True,
        )
        prompts = [
            Continued(
                opening := getattr(p, "opening", p), [*p[len(opening) :], *r.tokens], [60] * 9
            )
            for p, (r,) in zip(prompts, replies, strict=True)
        ]
    assert 200 < engine.kept.tokens <= 300 and max(totals) <= 1.2 * 600


@pytest.mark.parametrize(
    "sampling",
    [{}, {"top_p": 0.9}, {"temperature": 0}, {"draws": "stratified"}, {"draws": "distinct"}],
)
def test_choosing_a_token_waits_for_the_device_once(monkeypatch, sampling):
    """The meta device has no values, so any other look at one would raise."""
    waits = []
    monkeypatch.setattr(
        torch.Tensor,
        "cpu",
        lambda t: waits.append(1) or torch.arange(t.numel()).view(t.shape) + 30.0,
    )
    replies = OpenReplies(range(4), Sampling(**sampling), 8, CHAT, [()] * 4)
    replies.extend(Logits(torch.empty(4, 258, device=META)))
    assert len(waits) == 1 and replies.tokens(3) == [33]


def decode(policy, graphed):
    """Two turns, in cohorts that join as others end."""
    engine, seeds = Sampler(policy, CHAT, 70, graphed), [range(0, 3), range(3, 6), range(6, 9)]
    first = list(chain(*engine.complete(PROMPTS, seeds, Sampling(max_tokens=7), are_turns=True)))
    later = [Continued(each.prompt, each.tokens, [60, 61]) for each in first[:4]]
    return [*first, *chain(*engine.complete(later, [[9]] * 4, Sampling(max_tokens=3)))]


def assert_same_replies(policy, graphed):
    found, expected = decode(policy, graphed), decode(policy, None)
    assert len({len(each.tokens) for each in expected}) > 2
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.tokens == theirs.tokens
        np.testing.assert_allclose(ours.log_probs_T, theirs.log_probs_T, atol=1e-4)


def refusing_after(captures):
    left = iter(range(captures))

    def capture(step):
        if next(left, None) is None:
            raise RuntimeError("operation not permitted when stream is capturing")
        return step

    return capture


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "capture", "is_refused"),
    [
        ("gpt_oss", lambda step: step, False),
        ("gemma3_text", traced, False),
        pytest.param("qwen3_5_text", traced, False, marks=pytest.mark.slow),
        ("qwen3_5_text", refusing_after(0), True),
        ("llama", refusing_after(1), True),
        ("qwen3", lambda step: lambda: -step(), True),
    ],
)
def test_replayed_decoding_gives_the_same_replies(monkeypatch, architecture, capture, is_refused):
    monkeypatch.setattr(sampler, "LEAST_GROWTH", 4)
    assert_same_replies(tiny_policy(architecture), graphed := Graphs(capture))
    assert (graphed.capture is None) == is_refused


@NEEDS_CUDA
@pytest.mark.parametrize("architecture", ["qwen3", "gemma2", "gemma3_text", "qwen3_5_text"])
def test_so_does_compiled_decoding_under_cuda_graphs(architecture):
    torch.compiler.reset()
    policy = tiny_policy(architecture, placement=Placement(torch.device("cuda"), torch.float32))
    assert_same_replies(policy, graphed := Graphs(graphs.cuda_graph, CompiledLayers(policy.model)))
    assert graphed.capture and graphed.compiled


@pytest.mark.slow
def test_a_models_layers_share_their_compiled_code():
    torch.compiler.reset()
    policy, compiled = tiny_policy("qwen3", num_hidden_layers=12), []
    layers = CompiledLayers(policy.model, lambda graph, _: compiled.append(1) or graph)
    found = sample(policy, 2, 3, 5, 1000, graphed := Graphs(lambda step: step, layers))
    assert graphed.compiled and 0 < len(compiled) < 12
    assert [r.tokens for r in found] == [r.tokens for r in sample(policy, 2, 3, 5, 1000)]


def test_matrices_that_are_rounded_once_give_autocasts_values_and_come_back_exact():
    policy = tiny_policy("qwen3", placement=Placement(CPU.device, torch.bfloat16))
    groups, before = ragged_groups(0), [each.clone() for each in policy.model.parameters()]
    with torch.no_grad(), rounded_matrices(policy.model, torch.bfloat16):
        assert policy.model.model.layers[0].mlp.up_proj.weight.dtype == torch.bfloat16
        found = policy.log_probs(groups)
    assert torch.equal(found, policy.log_probs(groups))
    assert all(map(torch.equal, policy.model.parameters(), before))


def test_code_that_compiles_wrongly_is_given_up_and_the_graph_is_kept(capsys):
    class Wrong:
        def in_use(self):
            return policy.model.lm_head.register_forward_hook(lambda *given: -given[2])

    policy = tiny_policy()
    assert_same_replies(policy, graphed := Graphs(lambda step: step, Wrong()))
    assert graphed.capture and not graphed.compiled
    assert "cannot be compiled" in capsys.readouterr().err
