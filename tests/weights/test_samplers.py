import numpy as np
import pytest

import divsearch
from divsearch.estimators.base import SMALLEST_ALPHA
from divsearch.weights.dirichlet import Dirichlet
from divsearch.weights.fixed import Fixed
from divsearch.weights.sobol import Sobol
from divsearch.weights.sobol_seq import SobolSeq
from tests.benchmarks.estimators import sampler_errors

SAMPLERS = [Dirichlet(), Sobol(), SobolSeq()]
ALPHAS = [[1.0], [1.0, 1.0], [1.0] * 4, [0.3] * 3, [5.0] * 4, [0.5, 2.0, 1.0], [0.01] * 4]


@pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda sampler: sampler.name)
@pytest.mark.parametrize("alpha", ALPHAS, ids=str)
def test_weights_have_the_dirichlet_moments(sampler, alpha):
    alpha, rng = np.array(alpha), np.random.default_rng(0)
    weights = np.concatenate([sampler.sample(100, alpha, rng) for _ in range(200)])
    assert weights.shape == (20_000, len(alpha))
    assert (weights >= 0).all()
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    mean = alpha / alpha.sum()
    covariance = (np.diag(mean) - np.outer(mean, mean)) / (alpha.sum() + 1)
    np.testing.assert_allclose(weights.mean(axis=0), mean, atol=0.01)
    np.testing.assert_allclose(np.cov(weights.T), covariance.squeeze(), atol=0.005)


def test_sobol_points_are_unbiased_and_the_default_ones_eight_times_less_noisy():
    errors = sampler_errors(sets=30, draws=300, reference_draws=2**17)
    rms = {name: np.sqrt((errors_SN**2).mean()) for name, errors_SN in errors.items()}
    assert rms["dirichlet"] >= 8 * rms["sobol"]
    assert rms["dirichlet"] >= 6 * rms["sobol-seq"]
    for errors_SN in errors.values():
        standard_errors_N = errors_SN.std(axis=0) / np.sqrt(len(errors_SN))
        assert (np.abs(errors_SN.mean(axis=0)) < 4 * standard_errors_N).all()


@pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda sampler: sampler.name)
def test_a_draw_depends_on_the_generator_alone(sampler):
    first, again, other = (
        sampler.sample(8, np.ones(3), np.random.default_rng(s)) for s in (1, 1, 2)
    )
    assert (first == again).all()
    assert not np.allclose(first, other)


@pytest.mark.parametrize("sampler", [Sobol(), SobolSeq()], ids=lambda sampler: sampler.name)
@pytest.mark.parametrize("count", [1, 3])
def test_even_the_fewest_points_are_unbiased(sampler, count):
    rng = np.random.default_rng(0)
    largest = [sampler.sample(count, np.ones(4), rng).max(axis=1).mean() for _ in range(2000)]
    assert np.mean(largest) == pytest.approx(25 / 48, abs=4 * np.std(largest) / np.sqrt(2000))


@pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda sampler: sampler.name)
@pytest.mark.parametrize("idle", range(3))
def test_a_component_without_weight_gets_none(sampler, idle):
    alpha = np.where(np.arange(3) == idle, SMALLEST_ALPHA, 1.5)
    weights = sampler.sample(256, alpha, np.random.default_rng(0))
    assert weights[:, idle].max() < 1e-9
    np.testing.assert_allclose(weights.sum(axis=1), 1)


def test_sobol_seq_serves_as_many_components_as_it_says():
    def problem(components):
        return divsearch.Problem(id="p", data={}, components=[str(i) for i in range(components)])

    SobolSeq().check_problem(problem(41))
    weights = SobolSeq().sample(256, np.ones(41), np.random.default_rng(0))
    np.testing.assert_allclose(weights.mean(axis=0), 1 / 41, rtol=0.1)
    with pytest.raises(divsearch.UsageError, match="at most 41"):
        SobolSeq().check_problem(problem(42))


def test_a_fixed_list_is_scaled_and_used_whole():
    weights = Fixed(weights=[[2, 0], [1, 3]]).sample(128, np.ones(2), np.random.default_rng(0))
    assert weights.tolist() == [[1, 0], [0.25, 0.75]]
