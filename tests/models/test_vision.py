import random
from dataclasses import replace

import numpy as np
import pytest
import torch

import divsearch
from divsearch.core.engine import Request
from divsearch.core.sampling import Sampling
from divsearch.engines.local.sampler import Sampler
from divsearch.models.policy import Policy
from divsearch.models.source import ModelSource
from divsearch.models.token_groups import TokenGroup
from tests.support.tiny_models import CPU
from tests.support.vision import ARCHITECTURES, PLACEHOLDER, noise, save_tiny_vlm, showing

REPLIES = [[(5, 6, 7), (8,), (9, 10, 11, 12, 13)], [(14, 15), (16, 17, 18)], [(1, 2, 3), (4, 5)]]


@pytest.fixture(scope="module", params=ARCHITECTURES)
def source(request, tmp_path_factory):
    return ModelSource.open(str(save_tiny_vlm(tmp_path_factory.mktemp("vlm"), request.param)))


def policy_of(source, *, shared):
    policy = Policy.of(source.load(torch.float32), CPU, share_prompt=shared)
    assert policy.shares_prompt == shared, policy.plain_reason
    return policy


def ragged_prompts():
    return [
        showing("Before", noise(40, 16), "between", noise(16, 24, 1), "after"),
        showing("No image at all"),
        showing(noise(24, 32, 2), "Which?"),
    ]


def groups_of(source, replies=REPLIES):
    prompts = source.chat.encode_prompts(ragged_prompts(), Sampling())
    return [TokenGroup(*pair) for pair in zip(prompts, replies, strict=True)]


def test_the_shared_path_has_the_plain_ones_log_probabilities_and_gradients(source):
    """On the plain path the model works out its own positions."""
    results = []
    for shared in (True, False):
        policy = policy_of(source, shared=shared)
        log_probs_T = policy.log_probs(groups_of(source))
        (log_probs_T * torch.linspace(-1, 1, len(log_probs_T))).mean().backward()
        gradients = {name: p.grad for name, p in policy.model.named_parameters()}
        results.append((log_probs_T, gradients))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)
    tower = source.chat.vision.tower[0]
    assert any(gradient.any() for name, gradient in gradients.items() if tower in name)


def test_a_groups_images_are_encoded_once(source):
    rows = {}
    for shared in (True, False):
        policy = policy_of(source, shared=shared)
        tower = getattr(policy.model.model, source.chat.vision.tower[0])

        def count(_, arguments, keywords, shared=shared):
            rows[shared] = len(arguments[0] if arguments else keywords["pixel_values"])

        tower.register_forward_pre_hook(count, with_kwargs=True)
        policy.log_probs(groups_of(source)[:1])
    assert rows[False] == len(REPLIES[0]) * rows[True]


def test_both_samplers_agree_with_each_other_and_with_the_trainer(source):
    requests = [Request(messages, [1, 2, 3]) for messages in ragged_prompts()]
    shared, plain = (
        Sampler(policy_of(source, shared=each), source.chat, 4096) for each in (True, False)
    )
    ours, theirs = (e.generate(requests, Sampling(max_tokens=6)) for e in (shared, plain))
    replies = [[reply.tokens for reply in own] for own in ours]
    assert replies == [[reply.tokens for reply in own] for own in theirs]
    sampled = np.concatenate([reply.log_probs_T for own in ours for reply in own])
    trained = plain.policy.log_probs(groups_of(source, replies))
    assert sampled == pytest.approx(trained.tolist(), abs=1e-4)


def test_a_placeholder_is_never_sampled_and_does_not_break_the_log_probabilities(source):
    """User report 11."""
    found = []
    for shared in (True, False):
        policy = policy_of(source, shared=shared)
        found.append(policy.log_probs(groups_of(source, [[(5, PLACEHOLDER, 7)]] * 3)))
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-5)

    boost = torch.zeros(policy.model.lm_head.out_features).index_fill(
        0, torch.tensor(PLACEHOLDER), 20
    )
    policy.model.lm_head.register_forward_hook(lambda _, __, logits: logits + boost)
    requests, sampling = [Request(ragged_prompts()[2], [1, 2])], Sampling(max_tokens=4)
    for chat, is_sampled in ((source.chat, False), (replace(source.chat, vision=None), True)):
        prompts = source.chat.encode_prompts([requests[0].messages], sampling)
        (replies,) = Sampler(policy, chat, 4096).complete(prompts, [[1, 2]], sampling)
        assert any(PLACEHOLDER in reply.tokens for reply in replies) == is_sampled


def test_text_that_spells_a_placeholder_stays_text(source):
    mark = source.chat.tokenizer.convert_ids_to_tokens(PLACEHOLDER)
    plain, spelled = source.chat.encode_prompts(
        [showing(noise(16, 16), "a"), showing(noise(16, 16), mark)], Sampling()
    )
    assert spelled.count(PLACEHOLDER) == plain.count(PLACEHOLDER) > 0


def test_the_length_from_an_images_size_is_what_the_model_fills(source):
    """The model refuses a prompt whose placeholders and features differ in number."""
    rng, policy = random.Random(0), policy_of(source, shared=True)
    for _ in range(15):
        image = noise(rng.randint(3, 90), rng.randint(3, 90))
        limits = rng.choice([{}, {"max_pixels": 300}, {"min_pixels": 2000}])
        (prompt,) = source.chat.encode_prompts([showing(image)], Sampling(**limits))
        assert policy.log_probs([TokenGroup(prompt, [(1,)])]).isfinite().all()


def test_a_pixel_limit_shortens_the_prompt(source):
    whole, limited = (
        len(source.chat.encode_prompts([showing(noise(64, 64))], sampling)[0])
        for sampling in (Sampling(), Sampling(max_pixels=256))
    )
    assert limited < whole / 3


@pytest.mark.slow
@pytest.mark.download
def test_smolvlms_prompt_is_its_own_processors():
    from transformers import AutoProcessor

    name, images = "HuggingFaceTB/SmolVLM-256M-Instruct", [noise(300, 120), noise(50, 90)]
    (prompt,) = ModelSource.open(name).chat.encode_prompts([showing(*images, "Why?")], Sampling())
    processor = AutoProcessor.from_pretrained(name)
    content = [{"type": "image"}, {"type": "image"}, {"type": "text", "text": "Why?"}]
    text = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    theirs = processor(text=text, images=images, return_tensors="pt")
    assert prompt == theirs["input_ids"][0].tolist()
    torch.testing.assert_close(
        prompt.pixels()["pixel_values"][:, 0], theirs["pixel_values"][0], atol=0.02, rtol=0
    )


def test_another_kind_of_vision_model_is_sent_to_a_server(tmp_path):
    import transformers

    transformers.AutoConfig.for_model("internvl").save_pretrained(save_tiny_vlm(tmp_path))
    with pytest.raises(divsearch.UsageError, match="--base-url"):
        ModelSource.open(str(tmp_path))
