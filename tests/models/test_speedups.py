"""Each shortcut gives the plain path's numbers, and is really taken."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoConfig, AutoModelForCausalLM

import divsearch
from divsearch.core.engine import Request
from divsearch.core.messages import as_messages
from divsearch.core.sampling import Sampling
from divsearch.engines.local import sampler
from divsearch.engines.local.engine import LocalEngine
from divsearch.engines.local.sampler import Sampler
from divsearch.models import head, memory
from divsearch.models.cpu import half_weights, matmul
from divsearch.models.cpu.activations import ActivationCache
from divsearch.models.devices import Placement
from divsearch.models.policy import Policy
from divsearch.models.shared_prompt import attention
from divsearch.models.source import ModelSource
from divsearch.models.token_groups import TokenGroup
from tests.models.test_shared_prompt import gradients, ragged_groups, stock
from tests.support.fixtures import BRIEF_STEPS
from tests.support.long_replies import CHAT, PROMPTS
from tests.support.runs import history, interrupt_at, weights
from tests.support.tiny_models import (
    CPU,
    FAMILIES,
    SHAPE,
    VOCABULARY,
    byte_tokenizer,
    stock_log_probs,
    tiny_model,
    tiny_policy,
)

NEEDS_X86 = pytest.mark.skipif(not matmul.ON_X86, reason="the kernels are for x86")


@pytest.fixture
def counts_as_large(monkeypatch):
    monkeypatch.setattr(matmul, "FEWEST_WEIGHTS", 1)
    monkeypatch.setattr(matmul, "MKL_IS_SLOW", False)  # torch counts only MKL's operations.


def assert_is_stock(policy, groups, found, architecture="llama"):
    reference = tiny_model(architecture)
    expected = stock(reference, groups)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(
        gradients(policy.model, found), gradients(reference, expected), atol=1e-5, rtol=0
    )


def heads_operations(groups):
    pasts = {(*g.prompt, *r[:end]) for g in groups for r in g.replies for end in range(len(r))}
    return 2 * len(pasts) * 32 * VOCABULARY


@pytest.mark.usefixtures("counts_as_large")
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gemma2", "qwen3_5_text"])
def test_an_update_reuses_the_samplers_products(architecture):
    policy = tiny_policy(architecture)
    activations = ActivationCache(policy.model, 1 << 24)
    engine = Sampler(policy, CHAT, 120, activations=activations)  # In several batches.
    sampled = engine.complete(PROMPTS, [range(5)] * 3, Sampling(max_tokens=9))
    groups = [
        TokenGroup(p, [r.tokens for r in own[1:]]) for p, own in zip(PROMPTS, sampled, strict=True)
    ]
    unseen = [TokenGroup(PROMPTS[0], [(99, 98, 97)])]
    with activations.playing(unseen):
        assert_is_stock(policy, unseen, policy.log_probs(unseen), architecture)

    with activations.playing(groups[::-1]):
        with FlopCounterMode(display=False) as counter:
            found = policy.log_probs(groups[::-1])
        assert_is_stock(policy, groups[::-1], found, architecture)
    products = counter.get_flop_counts()["Global"]
    assert torch.ops.aten.addmm not in products
    assert products[torch.ops.aten.mm] == heads_operations(groups)


SHARING_KEYS = {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 4,
    "num_kv_shared_layers": 2,
    "vocab_size_per_layer_input": VOCABULARY,
    "pad_token_id": 0,
}


def gemma_with_a_tower():
    torch.manual_seed(0)
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 2, "image_size": 8, "patch_size": 2}
    text = SHAPE | FAMILIES["gemma3_text"]
    config = AutoConfig.for_model("gemma3", text_config=text, vision_config=vision)
    config.mm_tokens_per_image = 4
    return AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.usefixtures("counts_as_large")
@pytest.mark.parametrize(
    "make",
    [
        gemma_with_a_tower,
        lambda: tiny_model(
            "gemma4_text", **SHARING_KEYS, hidden_size_per_layer_input=0, global_head_dim=16
        ),
        lambda: tiny_model(
            "gemma3n_text",
            **SHARING_KEYS,
            hidden_size_per_layer_input=8,
            activation_sparsity_pattern=[0.0] * 4,
        ),
    ],
    ids=["gemma3", "gemma4", "gemma3n"],
)
def test_so_does_a_model_with_a_tower_or_with_layers_that_share_keys(make):
    policy, reference = Policy.of(make(), CPU), make()
    activations = ActivationCache(policy.model, 1 << 24)
    (sampled,) = Sampler(policy, CHAT, activations=activations).complete(
        PROMPTS[:1], [range(3)], Sampling(max_tokens=8)
    )
    groups = [TokenGroup(PROMPTS[0], [reply.tokens for reply in sampled])]
    with activations.playing(groups):
        found = gradients(policy.model, policy.log_probs(groups))
    expected = gradients(reference, stock(reference, groups))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)


@pytest.mark.usefixtures("counts_as_large")
@pytest.mark.parametrize("lora_rank", [0, 2])
def test_no_step_of_a_run_repeats_the_samplers_forward_pass(
    letters, tiny_llama, monkeypatch, lora_rank
):
    assess, extra = Policy.assess, []

    def counted(policy, *arguments, **keywords):
        with FlopCounterMode(display=False) as counter:
            found = assess(policy, *arguments, **keywords)
        if torch.is_grad_enabled():
            products = counter.get_flop_counts()["Global"]
            products.pop(torch.ops.aten.bmm, None)  # Rotary positions, in older transformers.
            extra.append(sum(products.values()) - heads_operations(arguments[0]))
        return found

    monkeypatch.setattr(Policy, "assess", counted)
    options = BRIEF_STEPS | {"engine.device": "cpu", "train.lora_rank": lora_rank}
    divsearch.train("grpo", data=letters, model=tiny_llama, steps=2, options=options)
    assert extra[-2:] == [0, 0]


@pytest.mark.slow
@pytest.mark.usefixtures("counts_as_large")
def test_validation_keeps_no_products(letters, tiny_llama, monkeypatch):
    recording, recorded = ActivationCache.recording, {0: [], 1: []}
    for every, own in recorded.items():
        monkeypatch.setattr(
            ActivationCache, "recording", lambda c, n, own=own: own.append(n) or recording(c, n)
        )
        options = BRIEF_STEPS | {"engine.device": "cpu", "train.validate_every": every}
        out = f"every-{every}"
        divsearch.train("grpo", data=letters, model=tiny_llama, steps=2, options=options, out=out)
        assert ("validation/reward" in history(out)[0]) == bool(every)
    assert recorded[1] == recorded[0] != []


@pytest.mark.slow
@pytest.mark.usefixtures("counts_as_large")
@pytest.mark.parametrize(
    "options",
    [
        {"train.micro_batch_tokens": 60, "train.updates": 3},
        {"train.lora_rank": 2, "train.validate_every": 1},
        {"train.replay_share": 0.5},
    ],
)
def test_a_run_with_every_shortcut_is_the_plain_paths_run(letters, tiny_llama, options):
    options = BRIEF_STEPS | {"train.lr": 1e-3, "train.kl": 0.1} | options
    for name, shared in (("tuned", True), ("plain", False)):
        own = options | {"engine.share_prompt": shared}
        divsearch.train("grpo", data=letters, model=tiny_llama, steps=3, out=name, options=own)
    for tuned, plain in zip(history("tuned"), history("plain"), strict=True):
        assert tuned == pytest.approx(plain, abs=1e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("counts_as_large")
def test_a_run_with_every_shortcut_resumes_to_the_same_bytes(letters, tiny_llama, monkeypatch):
    options = BRIEF_STEPS | {"train.lr": 1e-3, "train.validate_every": 2, "engine.device": "cpu"}
    asked = {"data": letters, "model": tiny_llama, "steps": 4, "options": options}
    divsearch.train("grpo", out="whole", **asked)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 2)
        divsearch.train("grpo", out="stopped", **asked)
    divsearch.train(out="stopped", resume=True)
    assert weights("stopped") == weights("whole")


@pytest.mark.usefixtures("counts_as_large")
@NEEDS_X86
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gemma3_text", "qwen3_5_text"])
@pytest.mark.parametrize("replayed", [True, False])
def test_an_update_on_onednns_products_is_the_stock_models(monkeypatch, architecture, replayed):
    monkeypatch.setattr(matmul, "MKL_IS_SLOW", True)
    monkeypatch.setattr(matmul, "CACHED_WEIGHTS", 1)  # The head's gradient is then in pieces.
    policy = tiny_policy(architecture)
    activations = ActivationCache(policy.model, replayed << 24)
    engine = Sampler(policy, CHAT, 1000, activations=activations)
    sampled = engine.complete(PROMPTS, [range(5)] * 3, Sampling(max_tokens=9))
    groups = [
        TokenGroup(p, [r.tokens for r in own]) for p, own in zip(PROMPTS, sampled, strict=True)
    ]
    assert activations.holds(groups) == replayed
    with activations.playing(groups):
        assert_is_stock(policy, groups, policy.log_probs(groups), architecture)


@pytest.mark.usefixtures("counts_as_large")
@NEEDS_X86
@pytest.mark.parametrize("rows", [33, 200])
@pytest.mark.parametrize("frozen", [True, False])
def test_onednns_gradients_add_up_over_batches(monkeypatch, rows, frozen):
    monkeypatch.setattr(matmul, "MKL_IS_SLOW", True)
    monkeypatch.setattr(matmul, "CACHED_WEIGHTS", 1)
    torch.manual_seed(0)
    reference = torch.nn.Linear(37, 300)
    reference.weight.requires_grad_(not frozen)
    matmul.speed_up(layer := copy.deepcopy(reference))
    batches, found = torch.randn(2, 1, 37, rows).mT, []
    for each in (reference, layer):
        inputs = batches.clone().requires_grad_()
        with FlopCounterMode(display=False) as counter:
            for batch in inputs:
                each(batch).relu_().square().mean().backward()
        assert (counter.get_total_flops() == 0) == (each is layer)
        found.append([inputs.grad, each.weight.grad, each.bias.grad])
    torch.testing.assert_close(*found)


@pytest.mark.usefixtures("counts_as_large")
@NEEDS_X86
@pytest.mark.parametrize("bias", [True, False])
def test_a_few_rows_take_the_decoding_kernel_and_follow_changed_weights(bias):
    torch.manual_seed(0)
    layer = torch.nn.Linear(37, 21, bias=bias)
    matmul.speed_up(layer)
    for rows in range(1, matmul.FEW_ROWS.stop + 2):
        inputs = torch.randn(1, 37, rows).mT
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            layer.weight += 0.01
            found = layer(inputs)
        assert (counter.get_total_flops() == 0) == (rows in matmul.FEW_ROWS)
        torch.testing.assert_close(found, layer(inputs))
        assert found.is_contiguous()


@pytest.mark.usefixtures("counts_as_large")
@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("shared", [True, False])
def test_a_tied_embedding_adds_only_its_rows_and_leaves_a_dense_gradient(tied, shared):
    model, reference = (tiny_model("llama", tie_word_embeddings=tied) for _ in range(2))
    policy, groups = Policy.of(model, CPU, share_prompt=shared), ragged_groups(2)
    assert model.get_input_embeddings().sparse == tied
    torch.testing.assert_close(
        gradients(model, policy.log_probs(groups)),
        gradients(reference, stock(reference, groups)),
        atol=1e-5,
        rtol=0,
    )


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gemma3_text", "gpt_oss"])
def test_the_attention_of_other_devices_is_right_too(monkeypatch, architecture):
    monkeypatch.setattr(attention, "MERGING_DEVICES", ())
    monkeypatch.setitem(attention.MOST_SCORES, "cpu", 1)
    policy, groups = tiny_policy(architecture), ragged_groups(2, 30)
    assert policy.shares_prompt
    assert_is_stock(policy, groups, policy.log_probs(groups), architecture)


@pytest.mark.parametrize("shared", [True, False])
def test_logits_are_made_a_few_tokens_at_a_time(monkeypatch, shared):
    monkeypatch.setitem(head.MOST_LOGITS, "cpu", 4 * VOCABULARY)
    monkeypatch.setattr(head, "FEWEST_ROWS", 1)
    policy, groups, sizes = tiny_policy(shared=shared), ragged_groups(2), []
    policy.head.linear.register_forward_hook(lambda _, __, output: sizes.append(output.shape))
    assert_is_stock(policy, groups, policy.log_probs(groups))
    assert max(size.numel() for size in sizes if size[-1] == VOCABULARY) == 4 * VOCABULARY


def test_a_model_that_changes_its_logits_keeps_its_own_head():
    model = tiny_model()
    model.register_forward_hook(
        lambda _, __, output: output.logits.add_(1).square_() is None or None
    )
    assert Policy.of(model, Placement(torch.device("cpu"), torch.float32)).head is None


@pytest.mark.slow
@pytest.mark.download
def test_a_pretrained_models_tuned_gradient_is_the_stock_one():
    source = ModelSource.open("HuggingFaceTB/SmolLM2-135M-Instruct")
    policy = Policy.of(source.load(torch.float32), Placement(torch.device("cpu"), torch.float32))
    activations, prompts = (
        ActivationCache(policy.model, 1 << 28),
        [list(range(900, 930)), list(range(700, 720))],
    )
    engine = Sampler(policy, source.chat, activations=activations)
    sampled = engine.complete(prompts, [range(4)] * 2, Sampling(max_tokens=12))
    groups = [
        TokenGroup(p, [r.tokens for r in own]) for p, own in zip(prompts, sampled, strict=True)
    ]
    assert activations.holds(groups)
    with activations.playing(groups):
        found = gradients(policy.model, policy.log_probs(groups))
    reference = source.load(torch.float32)
    expected = gradients(reference, stock(reference, groups))
    # Over 30 layers the stock model's own rounding nears 1e-5, so float64 judges both.
    exact = gradients(reference.double(), stock(reference, groups))
    ours, theirs = ((own - exact).norm() / exact.norm() for own in (found, expected))
    print(f"The relative error is {ours:.1e}, and the stock model's {theirs:.1e}.")
    # From one sample to the next, rounding alone moves their ratio between 1.2 and 2.2.
    assert ours < min(4 * theirs, 1e-4)
    assert theirs < 5e-5


def test_a_head_whose_weights_are_derived_passes_its_gradient_on():
    policy, groups = tiny_policy(), ragged_groups(3)
    linear = policy.head.linear
    torch.nn.utils.parametrize.register_parametrization(linear, "weight", torch.nn.Tanh())
    policy.log_probs(groups).sum().backward()
    assert linear.parametrizations.weight.original.grad.abs().sum() > 0


def test_batches_follow_the_devices_memory(monkeypatch):
    sizes = []
    for megabytes in (0, 20, 40):
        monkeypatch.setattr(memory, "device_bytes", lambda _, total=megabytes << 20: total)
        fitted = memory.Memory.of(tiny_policy())
        sizes.append(fitted.learning_tokens(checkpointing=False))
    assert sizes[0] == memory.FEWEST_TOKENS and sizes[2] == pytest.approx(2 * sizes[1], rel=0.05)
    assert fitted.learning_tokens(checkpointing=True) > sizes[2] < fitted.sampling_tokens()


@pytest.mark.slow
def test_a_micro_batch_that_does_not_fit_is_halved_and_the_step_is_the_same(
    letters, tiny_llama, monkeypatch, capsys
):
    def train(name):
        options = BRIEF_STEPS | {"train.kl": 0}
        divsearch.train("grpo", data=letters, model=tiny_llama, steps=1, out=name, options=options)
        return history(Path(name))[0]

    expected, assess = train("roomy"), Policy.assess

    def cramped(policy, groups, *more, **keywords):
        if len(groups) > 2:
            raise torch.OutOfMemoryError
        return assess(policy, groups, *more, **keywords)

    monkeypatch.setattr(Policy, "assess", cramped)
    assert train("cramped") == pytest.approx(expected, abs=1e-5)
    assert "Memory ran out" in capsys.readouterr().err


@pytest.fixture
def half_passes(monkeypatch, counts_as_large):
    """Whether each matrix multiplication used a float16 copy, by whether it was for an update."""
    monkeypatch.setattr(half_weights, "FEWEST_PARAMETERS", 1)
    seen, linear = set(), matmul._linear

    def watched(layer, inputs):
        seen.add((torch.is_grad_enabled(), layer in matmul.HALF_COPIES))
        return linear(layer, inputs)

    monkeypatch.setattr(matmul, "_linear", watched)
    return seen


@NEEDS_X86
def test_long_replies_are_sampled_from_float16_and_learned_in_float32(
    letters, tiny_llama, monkeypatch, half_passes
):
    monkeypatch.setattr(sampler, "LONG_REPLY", 1)
    options = BRIEF_STEPS | {"train.lr": 1e-2, "train.format_steps": 0, "engine.device": "cpu"}
    divsearch.train("grpo", data=letters, model=tiny_llama, steps=3, options=options, out="run")
    assert (False, True) in half_passes and (True, True) not in half_passes
    # The gap is measured, and stale copies would make it far wider.
    assert all(1e-5 < line["sampler_gap"] < 1e-2 for line in history("run"))


@pytest.mark.slow
@NEEDS_X86
@pytest.mark.parametrize("is_published", [True, False])
def test_an_evaluation_uses_float16_only_where_that_changes_no_weight(half_passes, is_published):
    model = tiny_model().bfloat16().float() if is_published else tiny_model()
    model.save_pretrained("model")
    byte_tokenizer().save_pretrained("model")
    engine, sampling = LocalEngine(device="cpu"), Sampling(max_tokens=300)
    engine.load(ModelSource.open("model"), sampling)
    ((reply,),) = engine.generate([Request(as_messages("Hi"), [0])], sampling)
    assert ((False, True) in half_passes) == is_published
    expected = stock_log_probs(
        ModelSource.open("model").load(torch.float32), reply.prompt, reply.tokens
    )
    np.testing.assert_allclose(reply.log_probs_T, expected.detach(), atol=1e-4)
