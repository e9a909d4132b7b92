import math
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import pytest
import torch

from divsearch.config.options import TrainOptions
from divsearch.training.local.learner import kl_estimate, policy_loss
from tests.support.learning import TEMPERATURE, drift, group, learn_once, rollout
from tests.support.tiny_models import stock_log_probs, tiny_model


@pytest.fixture(scope="module")
def batch():
    return [
        group([1, 2, 3], [(4, 5, 6, 7), (8,), (9, 9)], [1.0, -2.0, 0.5]),
        group([5], [(1, 2), (3, 4, 5)], [0.0, 0.0]),
        group([7, 7, 2, 1, 9], [(3,), (2, 8, 1)], [0.0, -1.0]),
        group([6, 1], [(3, 3), (2,)], [0.3, -0.3]),
    ]


def with_given_token(made, position):
    """As if an environment, and not the model, had written that token."""
    if position is None or position >= len(made.tokens):
        return made
    sampled = np.arange(len(made.tokens)) != position
    return replace(made, sampled_T=sampled, log_probs_T=made.log_probs_T[sampled])


@pytest.fixture
def learn(letters, tiny_llama):
    return partial(learn_once, letters, tiny_llama)


@pytest.mark.parametrize("average", ["token", "sequence"])
@pytest.mark.parametrize("kl", [0, 0.5])
@pytest.mark.parametrize("given", [None, 1], ids=["all sampled", "a token given"])
def test_the_gradient_is_that_of_the_objective_written_out(learn, batch, average, kl, given):
    batch = [[with_given_token(each, given) for each in own] for own in batch]
    model, reference, losses = tiny_model(), tiny_model(), []
    drift(model)
    for each in chain(*batch):
        arguments = (each.prompt, each.tokens, TEMPERATURE)
        log_probs = stock_log_probs(model, *arguments)
        delta = stock_log_probs(reference, *arguments).detach() - log_probs
        losses.append((-each.advantage * log_probs + kl * (delta.exp() - delta - 1))[each.mask_T])
    per_item = torch.cat(losses) if average == "token" else torch.stack([x.mean() for x in losses])
    per_item.mean().backward()
    _, (found,) = learn(batch, drift, loss_average=average, kl=kl)
    expected = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)


def plain_loss(name, log_probs, old_log_probs, advantage):
    """Of one reply's tokens, as the papers write it."""
    low, high, dual = {"ppo": (0.2, 0.2, 3), "dapo": (0.2, 0.28, 10), "gspo": (3e-4, 4e-4, 0)}[name]
    log_ratio = log_probs - old_log_probs
    ratio = (log_ratio.mean(dim=0, keepdim=True) if name == "gspo" else log_ratio).exp()
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - low, 1 + high) * advantage)
    return -(gain.clamp(min=dual * advantage) if dual and advantage < 0 else gain)


@pytest.mark.parametrize("name", ["ppo", "dapo", "gspo"])
@pytest.mark.parametrize("micro_batch_tokens", [1, 2048])
def test_a_replayed_reply_is_weighed_against_the_policy_that_sampled_it(
    learn, batch, name, micro_batch_tokens
):
    model, losses = tiny_model(), []
    batch = [
        [with_given_token(replace(each, replayed=at < count), 2) for at, each in enumerate(own)]
        for own, count in zip(batch, [2, 0, 2, 1], strict=True)
    ]
    drift(model)
    for each in chain(*batch):
        log_probs = stock_log_probs(model, each.prompt, each.tokens, TEMPERATURE)[each.mask_T]
        old = torch.tensor(each.log_probs_T) if each.replayed else log_probs.detach()
        losses.append(plain_loss(name, log_probs, old, each.advantage))
    loss = torch.cat(losses).mean()
    loss.backward()
    metrics, (found,) = learn(batch, drift, loss=name, micro_batch_tokens=micro_batch_tokens)
    expected = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)
    assert metrics["loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert 0 < metrics["clipped"] < 1


def test_the_entropy_bonus_follows_the_gradient_of_the_mean_entropy(learn, batch):
    model, entropies = tiny_model(), []
    for each in chain(*batch):
        logits = model(torch.tensor([[*each.prompt, *each.tokens]])).logits
        predicting = logits[0, len(each.prompt) - 1 : -1] / TEMPERATURE
        entropies.append(torch.distributions.Categorical(logits=predicting).entropy())
    (-0.3 * torch.cat(entropies).mean()).backward()
    _, (with_bonus,) = learn(batch, entropy_bonus=0.3)
    _, (without,) = learn(batch)
    expected = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    torch.testing.assert_close(with_bonus - without, expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("lora_rank", [0, 2])
@pytest.mark.parametrize(
    "hardware",
    [
        {"micro_batch_tokens": 1},
        {"micro_batch_tokens": 12},
        {"gradient_checkpointing": True},
        {"engine": {"share_prompt": False}, "gradient_checkpointing": True},
    ],
    ids=str,
)
def test_fitting_the_hardware_leaves_the_gradient_alone(learn, batch, lora_rank, hardware):
    _, (expected,) = learn(batch, lora_rank=lora_rank, kl=0.1)
    _, (found,) = learn(batch, lora_rank=lora_rank, kl=0.1, **hardware)
    assert expected.abs().max() > 0.01
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)


def test_gradient_checkpointing_computes_each_layer_again(learn, batch):
    calls = []

    def watch(model):
        model.model.layers[0].self_attn.register_forward_hook(lambda *_: calls.append(1))

    learn(batch, watch, gradient_checkpointing=True)
    assert len(calls) == 2


def test_the_ratio_is_one_before_any_update(learn, batch):
    """User report 9."""
    metrics, _ = learn(batch)
    assert metrics["sampler_gap"] < 1e-5
    assert metrics["clipped"] == 0


def test_later_updates_are_clipped_against_the_policy_that_sampled(learn, batch):
    metrics, gradients = learn(batch, updates=2, lr=0.05)
    assert len(gradients) == 2
    assert metrics["clipped"] > 0
    assert metrics["sampler_gap"] < 1e-5


@pytest.mark.parametrize("average", ["token", "sequence"])
@pytest.mark.parametrize("masked", [{"truncated": True}, {"error": "the grader is down"}], ids=str)
def test_a_masked_reply_does_not_dilute_the_loss(learn, batch, average, masked):
    """User reports 4 and 5."""
    options = {"mask_truncated": True, "loss_average": average, "kl": 0.1}
    extra = [rollout([1, 2, 3], (2,) * 9, advantage=5.0, **masked)]
    expected_metrics, (expected,) = learn(batch, drift, **options)
    metrics, (found,) = learn([batch[0] + extra, *batch[1:]], drift, **options)
    assert metrics["loss"] == expected_metrics["loss"]
    assert (found == expected).all()

    metrics, gradients = learn([extra], drift, **options)
    assert not gradients
    assert metrics["loss"] is None


@pytest.mark.parametrize("advantage", [2.0, -2.0])
@pytest.mark.parametrize("ratio", [0.5, 0.9, 1.0, 1.25, 1.5, 4.0])
def test_the_clipped_loss_is_ppos_with_a_dual_clip(advantage, ratio):
    objective = min(ratio * advantage, min(max(ratio, 0.8), 1.28) * advantage)
    objective = max(objective, 3 * advantage) if advantage < 0 else objective
    log_probs = torch.tensor([math.log(ratio)], requires_grad=True)
    options = TrainOptions(ratio="token", clip_low=0.2, clip_high=0.28, dual_clip=3)
    loss, clipped = policy_loss(log_probs, torch.zeros(1), torch.tensor([advantage]), [1], options)
    loss.backward()
    assert loss.item() == pytest.approx(-objective)
    assert clipped.item() == (objective != ratio * advantage)
    assert log_probs.grad.item() == pytest.approx(0 if clipped else -ratio * advantage)


def test_the_kl_estimate_averages_to_the_divergence():
    policy, reference = torch.tensor([0.2, 0.5, 0.3]), torch.tensor([0.6, 0.1, 0.3])
    estimate = policy @ kl_estimate(policy.log(), reference.log())
    assert estimate.item() == pytest.approx((policy @ (policy / reference).log()).item())
