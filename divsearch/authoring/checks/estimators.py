import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from divsearch.authoring.checks import contract
from divsearch.authoring.checks.contract import Broken, Contract, Make, Skipped, require
from divsearch.core.errors import UsageError
from divsearch.core.estimator import Estimate, Estimator, Step
from divsearch.core.group import Group
from divsearch.core.problem import Problem

STEPS = 4


def _step(index: int) -> Step:
    return Step(index=index, total=STEPS, seed=0)


def _problems(estimator: Estimator) -> Iterator[Problem]:
    """With those numbers of components that its options allow."""
    for components in contract.COMPONENTS:
        try:
            estimator.check_problem(problem := contract.problem(components, str(components)))
        except UsageError:
            continue
        yield problem


def _groups(estimator: Estimator, index: int, size: int | None = None) -> dict[str, Group]:
    size = size or estimator.default_group_size
    groups = {
        f"{case}, with d = {len(problem.components)}": contract.group(
            case, problem, size, estimator.prompting(problem, _step(index)), index
        )
        for problem in _problems(estimator)
        for case in contract.CASES
    }
    if not groups:
        raise Skipped("its options suit no problem of up to four components")
    return groups


def _take(estimator: Estimator, index: int) -> list[list[float]]:
    estimate = estimator.estimate(list(_groups(estimator, index).values()), _step(index))
    return [np.asarray(own, dtype=float).tolist() for own in estimate.advantages]


def behaviour(estimator: Estimator) -> Any:
    return [_take(estimator, index) for index in range(2)]


def shapes(make: Make) -> None:
    estimator = make()
    estimator.check(estimator.default_group_size)
    for size in (estimator.default_group_size, 2):  # Failures can leave a group two rollouts.
        groups = _groups(estimator, 0, size)
        estimate = estimator.estimate(list(groups.values()), _step(0))
        require(isinstance(estimate, Estimate), "`estimate` must return a divsearch.Estimate.")
        require(len(estimate.advantages) == len(groups), "Return advantages for every group.")
        for own in estimate.advantages:
            shape = np.shape(own)
            require(
                shape == (size,),
                f"A group of {size} got advantages of shape {shape}. Return one for each rollout, "
                "as from `group.scores_GM[:, 0]` or `group.scores_GM.max(axis=1)`.",
            )


def finite_values(make: Make) -> None:
    estimator = make()
    groups = _groups(estimator, 0)
    estimate = estimator.estimate(list(groups.values()), _step(0))
    for case, own in zip(groups, estimate.advantages, strict=False):
        require(
            np.isfinite(own).all(),
            f"A group with {case}, got {own}. Guard each division, or use `divsearch.z_score`.",
        )
    for name, value in estimate.diagnostics.items():
        require(math.isfinite(value), f"The diagnostic '{name}' is {value}. Log a finite number.")


def leaves_groups_alone(make: Make) -> None:
    estimator = make()
    groups, before = (list(_groups(estimator, 0).values()) for _ in range(2))
    estimator.estimate(groups, _step(0))
    require(
        all(
            np.array_equal(a.rewards_GMD, b.rewards_GMD)
            for a, b in zip(groups, before, strict=True)
        ),
        "It changed `group.rewards_GMD`, which the run goes on to read. Work on a copy.",
    )


def state(make: Make) -> None:
    going, resumed = make(), make()
    for index in range(STEPS - 1):
        _take(going, index)
    try:
        stored = json.dumps(going.state(), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise Broken(f"`state` is not JSON ({error}). Turn arrays into lists.") from error
    resumed.load_state(json.loads(stored))
    require(
        _take(going, STEPS - 1) == _take(resumed, STEPS - 1),
        "A resumed run would get other advantages. Return all that changes from `state`, and "
        "restore it in `load_state`. JSON turns a dictionary's keys into text.",
    )


CONTRACT = Contract(
    Estimator,
    "method",
    behaviour,
    "`step.rng(group.problem)`",
    {
        "shapes": shapes,
        "finite values": finite_values,
        "inputs unchanged": leaves_groups_alone,
        "state round trip": state,
    },
)
