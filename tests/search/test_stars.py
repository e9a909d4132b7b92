"""How often luck alone earns a star. `pytest -s -m ""` shows the rates."""

import numpy as np
import pytest

from divsearch.report.columns import Column
from divsearch.search.intervals import SHARE, TAIL
from divsearch.search.stars import Claim, shared_tail, stars
from tests.support.fixtures import by_hand, slow

GAPS = np.random.default_rng(0).standard_normal((10, 4000))
ALONE = range(4000)


def test_one_comparison_pays_nothing_however_often_it_is_made():
    assert shared_tail(GAPS[:1], ALONE) == TAIL
    assert shared_tail(GAPS[:1] * [[1], [2], [-1]], ALONE) == pytest.approx(TAIL)
    assert shared_tail(GAPS[:2] * [[1], [0]], ALONE) == TAIL


def test_independent_comparisons_get_sidaks_level():
    assert shared_tail(GAPS, ALONE) == pytest.approx((1 - 0.95**0.1) / 2, rel=0.03)


def test_a_difference_that_stands_out_no_longer_counts_against_the_rest():
    def starred(*tails):
        claims = [
            Claim(gaps_P, lambda tail, own=own: own < tail)
            for gaps_P, own in zip(GAPS, tails, strict=False)
        ]
        return stars(claims, ALONE)

    assert starred(0.02, 0.5) == [False, False]
    assert starred(0.02, 0.001) == [True, True]
    assert starred(0.02, 0.001, 0.5) == [False, True, False]


def identical_models(rng, arms, problems, seeds):
    """pass@1, pass@2 and pass@4 of four samples. A seed has its own skill, if there are several."""
    skill_AS1 = rng.normal(0, 0.3 * (seeds > 1), (arms, seeds, 1))
    right_ASP = rng.binomial(4, rng.beta(1, 2, problems) ** np.exp(skill_AS1))
    metrics = right_ASP / 4, 1 - (4 - right_ASP) * (3 - right_ASP) / 12, (right_ASP > 0) * 1.0
    return [Column(list(values_ASP[:, None]), range(problems), SHARE) for values_ASP in metrics]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arms", "problems", "seeds", "tables"),
    [
        (6, 100, 1, 100),
        by_hand(12, 100, 1, 1000),
        by_hand(12, 30, 1, 1000),
        slow(4, 100, 3, 1000),
        slow(2, 500, 1, 1000),
    ],
)
def test_about_one_table_in_twenty_has_a_false_star_or_a_false_lead(arms, problems, seeds, tables):
    rng, unguarded, starred, led = np.random.default_rng(0), 0, 0, 0
    for _ in range(tables):
        columns = identical_models(rng, arms, problems, seeds)
        cells = [column.differs(arm, 0) for column in columns for arm in range(1, arms)]
        unguarded += any(cell.holds(TAIL) for cell in cells)
        starred += any(stars(cells, range(problems)))
        led += any(stars([c.differs(*c.ranking()) for c in columns], range(problems)))
    print(f"{arms} x {problems} x {seeds}: {starred} starred, {led} led, {unguarded} unguarded")
    assert max(starred, led) / tables < 0.05 + 2 * (0.05 * 0.95 / tables) ** 0.5
