import math
import random
from collections import Counter
from itertools import chain

import numpy as np
import pytest
import torch
from transformers import GenerationConfig

import divsearch
from divsearch.core.engine import Request
from divsearch.core.messages import as_messages
from divsearch.core.sampling import Sampling
from divsearch.engines.local.sampler import Sampler
from divsearch.models.chat import Chat
from divsearch.models.devices import Placement
from divsearch.models.policy import Policy
from divsearch.models.shared_prompt import decoder
from divsearch.models.source import ModelSource
from divsearch.models.token_groups import Continued, TokenGroup
from tests.support.tiny_models import (
    ACCELERATORS,
    CPU,
    END,
    FAMILIES,
    byte_tokenizer,
    constant_logits_model,
    stock_log_probs,
    tiny_model,
    tiny_policy,
)

PROMPTS = ["a", "a longer prompt than that", "middling"]
# Many stop ids, so that a random model's replies are ragged.
CHAT = Chat.of(byte_tokenizer(), 1024, list(range(20)))
A, B, C = b"abc"

both_paths = pytest.mark.parametrize("shared", [True, False], ids=["shared", "plain"])


def generate(policy, prompts=("a",), samples=5, chat=CHAT, batch_tokens=32768, **sampling):
    requests = [
        Request(as_messages(prompt), [1000 * len(prompt) + i for i in range(samples)])
        for prompt in prompts
    ]
    engine = Sampler(policy, chat, batch_tokens)
    return engine.generate(requests, Sampling(**{"max_tokens": 24} | sampling))


def constant(logits, shared=True):
    return Policy.of(constant_logits_model(logits), CPU, share_prompt=shared)


def tokens_of(groups):
    return [[completion.tokens for completion in group] for group in groups]


@pytest.mark.parametrize(
    ("architecture", "shared", "changes"),
    [
        ("llama", True, {}),
        ("llama", False, {}),
        ("qwen2", True, {}),
        ("qwen3", True, {}),
        ("gpt2", True, {}),
        *((family, True, {}) for family in FAMILIES),
        ("lfm2", True, {"layer_types": ["conv", "full_attention"]}),
    ],
)
def test_sampled_log_probs_are_the_stock_models(architecture, shared, changes):
    policy = tiny_policy(architecture, shared=shared, **changes)
    groups = generate(policy, PROMPTS, temperature=0.7)
    assert len({len(tokens) for group in tokens_of(groups) for tokens in group}) > 3
    reference = tiny_model(architecture, **changes)
    prompts = CHAT.encode_prompts([as_messages(prompt) for prompt in PROMPTS], Sampling())
    for prompt, group in zip(prompts, groups, strict=True):
        for completion in group:
            expected = stock_log_probs(reference, prompt, completion.tokens, 0.7).detach()
            np.testing.assert_allclose(completion.log_probs_T, expected, atol=2e-5)


@pytest.mark.parametrize("device", ["cpu", *ACCELERATORS])
def test_the_sampler_and_the_trainer_agree_in_bfloat16(device):
    policy = tiny_policy("qwen3", placement=Placement(torch.device(device), torch.bfloat16))
    (group,) = generate(policy)
    (prompt,) = CHAT.encode_prompts([as_messages("a")], Sampling())
    trained = policy.log_probs([TokenGroup(prompt, [c.tokens for c in group])]).detach().cpu()
    assert abs(np.concatenate([c.log_probs_T for c in group]) - trained.numpy()).mean() < 0.05


def test_the_prompt_passes_through_the_model_once_and_finished_replies_leave():
    policy, seen = tiny_policy(), []
    policy.model.model.embed_tokens.register_forward_pre_hook(
        lambda _, x: seen.append(x[0].numel())
    )
    (group,) = generate(policy, ["x" * 49], samples=8)
    assert sum(seen) == 50 + len({c.tokens[:n] for c in group for n in range(1, len(c.tokens))})


def test_replies_that_begin_alike_are_computed_once():
    policy, seen = constant({A: 0, B: 0, END: -1}), []
    policy.model.model.embed_tokens.register_forward_pre_hook(
        lambda _, x: seen.append(x[0].numel())
    )
    groups = tokens_of(generate(policy, ["same x", "same y"], samples=30))
    openings = [{t[:end] for t in group for end in range(1, len(t))} for group in groups]
    assert sum(seen) == len("same ") + 2 * len("x\n") + sum(map(len, openings))


def test_new_replies_begin_before_the_longest_have_ended():
    policy, seen = constant({A: 0, B: 0, END: -1}), []
    policy.model.model.embed_tokens.register_forward_pre_hook(lambda *_: seen.append(1))
    prompts = ["x" * length for length in range(1, 13)]
    groups = tokens_of(generate(policy, prompts, samples=8, max_tokens=60, batch_tokens=1100))
    one_pair_at_a_time = sum(max(map(len, a + b)) for a, b in zip(*[iter(groups)] * 2, strict=True))
    assert len(seen) < 0.8 * one_pair_at_a_time
    assert groups == tokens_of(generate(policy, prompts, samples=8, max_tokens=60))


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gpt_oss", "qwen3_5_text"])
@pytest.mark.parametrize("keeps", [True, False])
def test_a_later_turn_goes_on_from_what_was_read(monkeypatch, architecture, keeps):
    monkeypatch.setattr(decoder, "MOST_FED", 5)
    policy, reference, rng = tiny_policy(architecture), tiny_model(architecture), random.Random(0)
    sampler, sampling, seen = Sampler(policy, CHAT), Sampling(max_tokens=8), []
    policy.model.model.embed_tokens.register_forward_pre_hook(
        lambda _, x: seen.append(x[0].numel())
    )
    openings = [[30, 31, 32, 33, 34, 35], [40, 41]]
    groups = sampler.complete(openings, [[0, 1, 2], [3, 4]], sampling, are_turns=keeps)
    turns = [(each.prompt, (), each.tokens) for group in groups for each in group]
    for turn in (1, 2):
        news = [rng.choices(range(50, 99), k=rng.randrange(12)) for _ in turns]
        prompts = [Continued(o, (*a, *b), n) for (o, a, b), n in zip(turns, news, strict=True)]
        seen.clear()
        seeds = [[10 * turn + index] for index in range(len(prompts))]
        replies = [own[0] for own in sampler.complete(prompts, seeds, sampling, are_turns=keeps)]
        for prompt, reply in zip(prompts, replies, strict=True):
            expected = stock_log_probs(reference, prompt, reply.tokens).detach()
            np.testing.assert_allclose(reply.log_probs_T, expected, atol=2e-5)
        assert (sum(seen) == sum(map(len, news)) + sum(len(r.tokens) for r in replies)) == keeps
        pairs = zip(prompts, replies, strict=True)
        turns = [(p.opening, p[len(p.opening) :], r.tokens) for p, r in pairs][1:]


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "qwen3_5_text"])
@pytest.mark.parametrize(("batch_tokens", "read_again"), [(None, 0), (150, 1)])
def test_distinct_draws_read_again_only_the_prompts_that_did_not_fit(
    architecture, batch_tokens, read_again
):
    policy, seen = tiny_policy(architecture), []
    policy.model.model.embed_tokens.register_forward_pre_hook(
        lambda _, x: seen.extend(x[0].flatten().tolist())
    )
    prompts, sampling = [[n] * 30 for n in (30, 31, 32)], Sampling(max_tokens=3, draws="distinct")
    sampler = Sampler(policy, CHAT, batch_tokens)
    sampler.complete(prompts, [[0, 1]] * 3, sampling)
    for seeds in ([[2, 3], [4], [5, 6, 7]], [[8], [9], [10]]):
        seen.clear()
        groups = sampler.complete(prompts, seeds, sampling)
        assert sum(seen.count(prompt[0]) >= 30 for prompt in prompts) == read_again
        afresh = Sampler(policy, CHAT).complete(prompts, seeds, sampling)
        assert tokens_of(groups) == tokens_of(afresh)
        for reply, expected in zip(chain(*groups), chain(*afresh), strict=True):
            np.testing.assert_allclose(reply.log_probs_T, expected.log_probs_T, atol=2e-5)


def test_first_and_later_turns_can_be_asked_for_together():
    opening, sampler = [30, 31], Sampler(tiny_policy(), CHAT)
    prompts = [opening, Continued(opening, [40], [50, 51]), [33]]
    replies = sampler.complete(prompts, [[0]] * 3, Sampling(max_tokens=4))
    for prompt, (reply,) in zip(prompts, replies, strict=True):
        expected = stock_log_probs(tiny_model(), prompt, reply.tokens).detach()
        np.testing.assert_allclose(reply.log_probs_T, expected, atol=2e-5)


def test_replies_depend_on_their_seeds_alone():
    """User report 10."""
    expected = tokens_of(generate(tiny_policy(), PROMPTS, 16, stop=("zz",)))
    assert len({tokens for tokens in expected[0] if len(tokens) > 1}) >= 14
    assert tokens_of(generate(tiny_policy(), PROMPTS, 16)) == expected
    assert tokens_of(generate(tiny_policy(), PROMPTS[::-1], 16, batch_tokens=150))[::-1] == expected
    assert tokens_of(generate(tiny_policy(shared=False), PROMPTS, 16)) == expected
    assert tokens_of(generate(tiny_policy(), PROMPTS[1:2], 7)) == [expected[1][:7]]


@both_paths
def test_the_stop_token_is_kept_once_even_if_it_is_the_padding(shared):
    """User report 6."""
    assert CHAT.tokenizer.pad_token_id == END
    for completion in generate(constant({A: 0.5, END: 0}, shared), samples=20, max_tokens=60)[0]:
        assert completion.tokens == (A,) * len(completion.text) + (END,)
        assert len(completion.log_probs_T) == len(completion.tokens)
        assert not completion.truncated


@both_paths
def test_every_stop_id_and_stop_string_ends_a_reply(shared):
    """User report 7."""
    chat = Chat.of(byte_tokenizer(), 1024, [1, 106])
    for completion in generate(constant({A: 0, 106: 0}, shared), chat=chat)[0]:
        assert completion.tokens == (A,) * len(completion.text) + (106,)
        assert not completion.truncated
    for completion in generate(constant({A: 0, B: 0}, shared), stop=("ab",))[0]:
        assert completion.text.index("ab") == len(completion.tokens) - 2
        assert not completion.truncated


def test_stop_ids_come_from_the_template_and_the_generation_config(tmp_path):
    """User report 7."""
    model, tokenizer = tiny_model(), byte_tokenizer()
    model.generation_config = GenerationConfig(eos_token_id=[1, 106])
    tokenizer.chat_template = "{% for m in messages %}{{ m['content'] }}<|reply|>\n{% endfor %}"
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert ModelSource.open(str(tmp_path)).chat.stop_ids == (257, END, 1, 106)


def test_a_reply_is_truncated_only_if_it_did_not_stop():
    group = generate(constant({A: 0, END: 0}), samples=30, max_tokens=2)[0]
    assert {(c.text, c.truncated) for c in group} == {("", False), ("a", False), ("aa", True)}


@both_paths
def test_the_checkpoints_generation_config_changes_nothing(shared):
    """User report 8."""
    policy = constant({token: token * 1e-4 for token in range(28, 128)}, shared)
    expected = tokens_of(generate(policy, samples=30))
    policy.model.generation_config = GenerationConfig(
        do_sample=True, top_k=1, temperature=0.01, repetition_penalty=5.0, suppress_tokens=[50]
    )
    assert tokens_of(generate(policy, samples=30)) == expected
    assert len({token for tokens in expected[0] for token in tokens}) > 90


@both_paths
def test_temperature_means_the_same_to_the_sampler_and_the_trainer(shared):
    """User report 9."""
    policy = constant({A: 0, B: math.log(3)}, shared)
    group = generate(policy, samples=2000, max_tokens=1, temperature=0.5)[0]
    assert {c.text: math.exp(c.log_probs_T[0]) for c in group} == pytest.approx(
        {"a": 0.1, "b": 0.9}
    )
    assert np.mean([c.text == "a" for c in group]) == pytest.approx(0.1, abs=0.02)
    assert group[0].entropy == pytest.approx(-0.1 * math.log(0.1) - 0.9 * math.log(0.9))
    trained = policy.log_probs([TokenGroup([1], [[A], [B]])], 0.5).exp()
    assert trained.tolist() == pytest.approx([0.1, 0.9])


@pytest.mark.parametrize(
    ("sampling", "shares"),
    [
        ({}, {"a": 0.5, "b": 0.3, "c": 0.2}),
        ({"top_k": 2}, {"a": 0.625, "b": 0.375}),
        ({"top_p": 0.7}, {"a": 0.625, "b": 0.375}),
        ({"top_k": 2, "top_p": 0.6}, {"a": 1}),
        ({"temperature": 0}, {"a": 1}),
    ],
)
def test_tokens_are_drawn_in_the_right_shares(sampling, shares):
    policy = constant({A: math.log(0.5), B: math.log(0.3), C: math.log(0.2)})
    text = "".join(c.text for c in generate(policy, samples=200, **sampling)[0])
    found = {token: count / len(text) for token, count in Counter(text).items()}
    assert found == pytest.approx(shares, abs=0.025)


def test_logits_that_are_not_finite_are_an_error():
    with pytest.raises(divsearch.DivsearchError, match="not finite"):
        generate(constant({A: math.nan}))
