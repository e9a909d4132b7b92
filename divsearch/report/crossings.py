"""Where one arm's curve of best@k or pass@k overtakes another's."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from divsearch.evaluation.scales import Scales
from divsearch.report.arms import Arm
from divsearch.report.columns import Column
from divsearch.search.intervals import TAIL
from divsearch.search.stars import shared_tail

EVERY_K_UP_TO = 256
LEVEL = 1e-9


def budgets(most: int, dense_up_to: int = EVERY_K_UP_TO) -> list[int]:
    """Every k at first, and then a few dozen spread on a log scale."""
    spread = np.geomspace(1, max(1, most), 48).round().astype(int).tolist()
    return sorted(k for k in {*range(1, dense_up_to + 1), *spread} if k <= most)


def crossings(
    arms: Sequence[Arm], index: int, against: int, scales: Scales
) -> list[dict[str, Any]]:
    """Each k at which an arm and its reference change places, and from which the new lead is clear.

    That allows for looking at every k of both curves, and at every arm.
    """
    reference, other = pair = arms[against], arms[index]
    if not (index and reference.curves and other.curves) or not (
        ks := budgets(min(reference.pool_size, other.pool_size))
    ):
        return []
    names, families = min(reference.curves, other.curves, key=len), reference.families
    curves = {name: [arm.curve(name, ks) for arm in pair] for name in names}
    gaps = {name: (ours[0].mean(0) - its[0].mean(0)).T for name, (its, ours) in curves.items()}

    @cache
    def tail() -> float:
        return shared_tail(np.concatenate(list(gaps.values())), families, TAIL / (len(arms) - 1))

    found = []
    for name, values in curves.items():
        scale = scales.of_metric(name, np.concatenate(values, axis=None), is_share=name == "pass")
        lead, latest = 0, None
        for at, (k, gap) in enumerate(zip(ks, gaps[name].mean(axis=1), strict=True)):
            if abs(gap) < LEVEL:
                continue
            if lead and np.sign(gap) != lead:
                ahead, behind = (other, reference) if gap > 0 else (reference, other)
                latest = {"metric": f"{name}@k", "k": k, "ahead": ahead.label}
                latest |= {"behind": behind.label, "clear_from": None}
                found.append(latest)
            lead = np.sign(gap)
            if latest and latest["clear_from"] is None:
                claim = Column([own[..., at] for own in values], families, scale).differs(1, 0)
                if claim.holds(TAIL) and claim.holds(tail()):
                    latest["clear_from"] = k
    return found
