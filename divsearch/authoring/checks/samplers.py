from typing import Any

import numpy as np

from divsearch.authoring.checks import contract
from divsearch.authoring.checks.contract import Contract, Make, Skipped, require
from divsearch.core.arrays import Floats
from divsearch.core.errors import UsageError
from divsearch.core.seeds import derive_rng
from divsearch.core.weight_sampler import WeightSampler


def _draws(sampler: WeightSampler) -> list[tuple[int, Floats]]:
    draws = []
    for components in contract.COMPONENTS:
        try:
            sampler.check_problem(contract.problem(components))
        except UsageError:
            continue
        for count, alpha in ((1, 1.0), (16, 0.05), (100, 5.0)):
            drawn = sampler.sample(count, np.full(components, alpha), derive_rng("check"))
            draws.append((components, np.asarray(drawn, dtype=float)))
    if not draws:
        raise Skipped("its options suit no problem of up to four components")
    return draws


def behaviour(sampler: WeightSampler) -> Any:
    return [weights_KD.tolist() for _, weights_KD in _draws(sampler)]


def shapes(make: Make) -> None:
    for components, weights_KD in _draws(make()):
        require(
            weights_KD.shape[1:] == (components,) and len(weights_KD),
            f"For {components} components it gave the shape {weights_KD.shape}. Return "
            "(count, len(alpha_D)).",
        )


def on_the_simplex(make: Make) -> None:
    for _, weights_KD in _draws(make()):
        for row in np.atleast_2d(weights_KD):
            require(
                (row >= 0).all() and abs(row.sum() - 1) < 1e-6,
                f"It gave the weights {row}. Keep them from 0 up, and divide each row by its sum.",
            )


CONTRACT = Contract(
    WeightSampler,
    "method.sampler",
    behaviour,
    "the `rng` that it is given",
    {"shapes": shapes, "weights on the simplex": on_the_simplex},
)
