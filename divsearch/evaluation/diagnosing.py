"""The diagnostics of a pool, and in plain words whether VPO would have anything to use."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from divsearch.config.metrics import DIAGNOSE, DIAGNOSTICS, EMBEDDING_DIVERSITY, REWARD_DIVERSITY
from divsearch.core.diversity import reward_diversity
from divsearch.core.embedder import Embedder, embed_each
from divsearch.core.group import Pool
from divsearch.evaluation.measuring import Measured
from divsearch.search import diagnosis
from divsearch.search.intervals import open_span

# Our own rules of thumb, for rewards between 0 and 1.
CLEAR_GAIN, NO_GAIN = 0.02, 0.005
ENOUGH_PROBLEMS = 0.5
"""The share that must have two readable answers, and some reward."""


def diagnose(
    pools: Sequence[Pool], named: Collection[str], embedder: Embedder | None
) -> dict[str, Measured]:
    statistics: dict[str, Callable[[Pool], float | None]] = {
        REWARD_DIVERSITY: reward_diversity,
        "distinct-answers": diagnosis.distinct_answers,
        EMBEDDING_DIVERSITY: partial(_embedding_diversity, embedder),
        "pareto-count": diagnosis.pareto_count,
        "collinearity": diagnosis.collinearity,
        "trade-off": diagnosis.trade_off,
    }
    wanted = DIAGNOSTICS if DIAGNOSE in named else dict.fromkeys([REWARD_DIVERSITY, *named])
    measured = {name: _measure(name, statistics[name], pools) for name in wanted}
    if embedder:
        measured[EMBEDDING_DIVERSITY].figures["embedder"] = embedder.spec()
    return measured


def _measure(
    name: str, statistic: Callable[[Pool], float | None], pools: Sequence[Pool]
) -> Measured:
    values_P = np.array([statistic(pool) if len(pool) else None for pool in pools], dtype=float)
    if not (count := int((~np.isnan(values_P)).sum())):
        lack = "components that vary" if name == "collinearity" else "answers that could be read"
        return Measured.undefined(f"no problem has two {lack}")
    span = (-1.0, 1.0) if name == "collinearity" else open_span(values_P)
    measured = Measured.of(values_P, pools, is_share=False, span=span)
    if count < len(pools):
        measured.figures["problems"] = count
    return measured


def _embedding_diversity(embedder: Embedder | None, pool: Pool) -> float | None:
    """Between whole replies, reasoning included."""
    assert embedder
    texts = [text for text, read in zip(pool.texts, pool.parsed_GM, strict=True) if read.any()]
    return diagnosis.mean_distance(embed_each(embedder, texts)) if len(texts) > 1 else None


def verdict(pools: Sequence[Pool], measured: Mapping[str, Measured]) -> dict[str, Any]:
    """`trade_offs` is yes, weak, no or unknown, and `summary` says why."""

    def saying(trade_offs: str, *sentences: str) -> dict[str, Any]:
        return {"trade_offs": trade_offs, "summary": " ".join(sentences)}

    if all(len(pool.problem.components) == 1 for pool in pools):
        return saying(
            "no",
            "No trade-offs: the reward has one component, so VPO has nothing to weigh.",
            "Give it more, or use a method that needs none, such as mupo or max-at-k.",
        )
    telling = sum(pool.parsed_GM.sum() > 1 and pool.rewards_GMD.any() for pool in pools)
    gain = measured["trade-off"].figures["value"]
    if gain is None or telling < ENOUGH_PROBLEMS * len(pools):
        return saying(
            "unknown",
            f"Too little to tell: only {telling} of {len(pools)} problems have two readable "
            "answers and any reward.",
            "Raise --n, or use a model that can do the task, if need be after `divsearch warmup`.",
        )
    fronts = int((measured["pareto-count"].values_P > 1).sum())
    evidence = (
        f"On {fronts} of {len(pools)} problems no answer is best in every component. Choosing "
        f"among the answers to suit a random weighting gains {gain:.3f} over the best single one."
    )
    if (correlation := measured["collinearity"].figures["value"]) is not None:
        evidence += f" The components' mean correlation is {correlation:.2f}."
    if gain >= CLEAR_GAIN:
        return saying("yes", "The reward has real trade-offs for VPO to use.", evidence)
    caveat = "A model that RL has collapsed hides them, and a stronger one may find more."
    if gain >= NO_GAIN:
        return saying("weak", "The trade-offs are weak: expect little from VPO.", evidence, caveat)
    opening = "No real trade-offs: VPO would have nothing to add to max-at-k."
    return saying("no", opening, evidence, caveat)
