import numpy as np
import pytest
from scipy import stats

from divsearch.search.intervals import SHARE, Scale, mean_interval, pooled_interval


@pytest.mark.parametrize("successes", [0, 3, 20])
def test_binary_outcomes_get_the_exact_interval(successes):
    found = mean_interval((np.arange(20) < successes) * 1.0, range(20), SHARE)
    expected = stats.binomtest(successes, 20).proportion_ci(method="exact")
    assert (found.method, found.low, found.high) == pytest.approx(("clopper-pearson", *expected))


@pytest.mark.parametrize("scale", [1, 50])
def test_varied_outcomes_get_about_students_interval(scale):
    one, other = scale * np.random.default_rng(0).random((2, 100))
    for found, values in (
        (mean_interval(one, range(100)), one),
        (pooled_interval([one[None], -other[None]], range(100)), one - other),
    ):
        low, high = stats.ttest_1samp(values, 0).confidence_interval()
        assert (found.low, found.high) == pytest.approx((low, high), abs=(high - low) / 20)


@pytest.mark.parametrize("value", [-2, 0, 0.25, 1, 4])
@pytest.mark.parametrize("seeds", [1, 3])
def test_equal_outcomes_do_not_give_certainty(value, seeds):
    same = np.full((seeds, 30), float(value))
    for terms in ([same], [same, -same]):
        found = pooled_interval(terms, range(30))
        assert found.low <= found.value <= found.high and found.high - found.low > 0.1


def test_copies_within_a_family_add_no_confidence():
    values = np.random.default_rng(0).random(12)
    alone = mean_interval(values, range(12))
    copied = mean_interval(values.repeat(5), np.arange(12).repeat(5).tolist())
    assert (copied.low, copied.high) == pytest.approx((alone.low, alone.high))


def test_a_share_stays_in_range_and_one_problem_has_no_spread():
    assert mean_interval(np.array([0.5, 1, 1]), range(3), SHARE).high <= 1
    assert mean_interval(np.array([0.5]), [0]).low is None


@pytest.mark.parametrize(("least", "most"), [(0, 1), (-1, 5)])
def test_two_seeds_far_apart_give_no_more_than_the_whole_scale(least, most):
    scale, width = Scale(least, most), most - least
    seeds_SP = least + width * (np.random.default_rng(0).random((2, 50)) / 10 + [[0.6], [0.9]])
    alone = pooled_interval([seeds_SP], range(50), scale)
    paired = pooled_interval([seeds_SP, -seeds_SP[:1]], range(50), scale)
    assert (alone.low, alone.high, paired.low, paired.high) == (least, most, -width, width)
