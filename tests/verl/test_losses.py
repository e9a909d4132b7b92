"""The local trainer's losses against veRL's own functions, on the same tensors."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import divsearch
from divsearch.config.defaults import resolve_train
from divsearch.config.options import TrainOptions
from divsearch.estimators.gdpo import GDPO
from divsearch.estimators.grpo import GRPO
from divsearch.models.policy import Policy
from divsearch.training.local.learner import kl_estimate, policy_loss
from tests.estimators.plain import random_group
from tests.support.fixtures import FIRST_STEP
from tests.support.learning import drift, learn_once, rollout

pytestmark = pytest.mark.verl

AVERAGES = {"token": "token-mean", "sequence": "seq-mean-token-mean"}
# veRL's name for the loss, and its clips, from the papers and not from our own table.
LOSSES = {
    "ppo": ("vanilla", {"clip_ratio_low": 0.2, "clip_ratio_high": 0.2, "clip_ratio_c": 3.0}),
    "dapo": ("vanilla", {"clip_ratio_low": 0.2, "clip_ratio_high": 0.28, "clip_ratio_c": 10.0}),
    "gspo": ("gspo", {"clip_ratio_low": 3e-4, "clip_ratio_high": 4e-4}),
}


@pytest.fixture(scope="module")
def verl():
    return pytest.importorskip("verl.trainer.ppo.core_algos")


def padded(values_T, lengths):
    return pad_sequence(values_T.split(lengths), batch_first=True)


def verls_policy_loss(verl, name, average, lengths, log_probs_T, old_T, advantages_T):
    from verl.workers.config import ActorConfig

    mode, clips = LOSSES[name]
    loss, _ = verl.get_policy_loss_fn(mode)(
        old_log_prob=padded(old_T, lengths),
        log_prob=padded(log_probs_T, lengths),
        advantages=padded(advantages_T, lengths),
        response_mask=padded(torch.ones(len(old_T), dtype=torch.bool), lengths),
        loss_agg_mode=average,
        config=ActorConfig(strategy="fsdp2", rollout_n=1, use_dynamic_bsz=True, **clips),
    )
    return loss


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("average", AVERAGES)
@pytest.mark.parametrize(("kl", "bonus"), [(0, 0), (0.3, 0), (0, 0.2), (0.3, 0.2)])
def test_a_real_update(verl, letters, tiny_llama, monkeypatch, name, average, kl, bonus):
    """Replayed replies bring their own old log-probabilities, which reach every clip."""
    rng, passes, assess = np.random.default_rng(0), [], Policy.assess

    def watched(*arguments, **keywords):
        passes.append(assess(*arguments, **keywords))
        for tensor in passes[-1]:
            if tensor is not None and tensor.requires_grad:
                tensor.retain_grad()
        return passes[-1]

    def replayed(length, advantage):
        made = rollout([1, 2], tuple(rng.integers(256, size=length).tolist()))
        old_T = made.log_probs_T + rng.normal(0, 1.5, length).astype(np.float32)
        return replace(made, log_probs_T=old_T, advantage=advantage, replayed=True)

    lengths, advantages_G = rng.integers(1, 9, 24).tolist(), rng.normal(size=24)
    rollouts = list(map(replayed, lengths, advantages_G))
    monkeypatch.setattr(Policy, "assess", watched)
    options = {"loss": name, "loss_average": average, "kl": kl, "entropy_bonus": bonus}
    metrics, _ = learn_once(letters, tiny_llama, [rollouts], drift, **options)

    ours = [tensor for tensor in passes[-1] if tensor is not None]
    theirs = [tensor.detach().requires_grad_() for tensor in ours]
    old_T = torch.tensor(np.concatenate([each.log_probs_T for each in rollouts]))
    advantages_T = torch.tensor(advantages_G.repeat(lengths), dtype=torch.float32)
    loss = verls_policy_loss(verl, name, AVERAGES[average], lengths, theirs[0], old_T, advantages_T)

    def mean(values_T):
        mask = padded(torch.ones_like(old_T), lengths)
        return verl.agg_loss(padded(values_T, lengths), mask, AVERAGES[average])

    if bonus:
        loss = loss - bonus * mean(theirs[1])
    if kl:
        loss = loss + kl * mean(verl.kl_penalty(theirs[0], passes[0][0], "low_var_kl"))
    loss.backward()
    assert 0.1 < metrics["clipped"] < 0.9
    assert metrics["loss"] == pytest.approx(loss.item(), abs=1e-6)
    assert_close([tensor.grad for tensor in ours], [tensor.grad for tensor in theirs])


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("spread", [0, 1e-3, 0.3, 3, 30])
def test_the_policy_loss_from_equal_policies_to_distant_ones(verl, name, spread):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 6, 200).tolist()
    old_T = torch.tensor(-rng.exponential(size=sum(lengths)))
    new_T = (old_T + torch.tensor(rng.normal(0, spread, len(old_T)))).requires_grad_()
    advantages_T = torch.tensor(rng.normal(size=200).round(1).repeat(lengths))
    options = resolve_train(TrainOptions(), name, GRPO(), 100, 12)
    ours = policy_loss(new_T, old_T, advantages_T, lengths, options)[0].sum()
    theirs = verls_policy_loss(verl, name, "token-sum", lengths, new_T, old_T, advantages_T)
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(ours, new_T), torch.autograd.grad(theirs, new_T))


def test_the_kl_estimate_within_and_beyond_its_bounds(verl):
    log_probs_T = torch.linspace(-60, 0, 601, dtype=torch.float64, requires_grad=True)
    reference_T = torch.full_like(log_probs_T, -30)
    ours = kl_estimate(log_probs_T, reference_T)
    theirs = verl.kl_penalty(log_probs_T, reference_T, "low_var_kl")
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(each.sum(), log_probs_T) for each in (ours, theirs)))


def test_grpos_and_gdpos_advantages(verl):
    groups = [random_group(np.random.default_rng(i), size=6, components=2) for i in range(4)]
    rewards_ND = torch.tensor(np.concatenate([group.rewards_GMD[:, 0] for group in groups]))
    lengths_N = torch.tensor(np.concatenate([group.lengths_G for group in groups]))
    mask, index = (torch.arange(8) < lengths_N[:, None]).double(), np.arange(4).repeat(6)

    first, _ = verl.compute_grpo_outcome_advantage(rewards_ND[:, :1], mask, index)
    ours = [divsearch.advantages("grpo", group.rewards_GMD[:, 0, 0]) for group in groups]
    np.testing.assert_allclose(np.concatenate(ours), first[:, 0], atol=1e-6)

    whitened, _ = verl.compute_gdpo_outcome_advantage(
        mask,
        mask,
        index,
        config={"gdpo_reward_keys": ["a", "b"]},
        non_tensor_batch=dict(zip("ab", rewards_ND.T.numpy(), strict=True)),
        batch={"prompts": torch.zeros(24, 0), "attention_mask": mask.long()},
    )
    ours = GDPO().estimate(groups, FIRST_STEP).advantages
    np.testing.assert_allclose(np.concatenate(ours), whitened[:, 0], atol=1e-6)
