"""What every kind's checks share, with made-up inputs of the kinds that plugins often forget."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from divsearch.core.embedder import Embedder
from divsearch.core.errors import UsageError, describe
from divsearch.core.group import Group
from divsearch.core.plugin import Plugin
from divsearch.core.problem import Problem, Prompting
from divsearch.core.seeds import derive_rng
from divsearch.core.task import Task

Make = Callable[[], Any]
"""Builds the plugin afresh."""

Loadable = TypeVar("Loadable", bound=Task | Embedder)

CASES = ("random rewards", "equal rewards", "no parsed answer", "rewards of 0 and 1")
COMPONENTS = (2, 1, 3, 4)


class Broken(Exception):
    """What the plugin did, and what to change."""


class Skipped(Exception):
    """Why a check cannot be made here."""


class NotApplicable(Exception):
    """The check is for other plugins of the kind, and is left out."""


@dataclass(frozen=True)
class Contract:
    kind: type[Plugin]
    prefix: str
    """Of its options in `--set`."""
    behaviour: Callable[[Any], Any]
    """JSON of what a plugin does on fixed inputs, which must be the same in every process."""
    chance: str
    """Where it should take its random numbers from."""
    checks: Mapping[str, Callable[[Make], None]]


def require(condition: object, advice: str) -> None:
    if not condition:
        raise Broken(advice)


def loaded(plugin: Loadable) -> Loadable:
    if plugin.outside_need:
        raise Skipped(f"it needs {plugin.outside_need}")
    try:
        plugin.load()
    except UsageError as error:
        raise Skipped(error.cause.rstrip(".")) from error
    except OSError as error:
        raise Skipped(f"it cannot load here ({describe(error)})") from error
    return plugin


def problem(components: int, name: str = "p") -> Problem:
    return Problem(id=name, data={}, components=[f"c{index}" for index in range(components)])


def group(case: str, of: Problem, size: int, prompting: Prompting, seed: int = 0) -> Group:
    rng, shape = derive_rng(case, seed), (size, prompting.answers)
    rewards_GMD = rng.random((*shape, len(of.components)))
    answers: Any = rng.integers(4, size=shape).astype(str).tolist()
    if case == "equal rewards":
        rewards_GMD[:] = 0.7
    elif case == "no parsed answer":
        rewards_GMD[:], answers = 0, [[None] * prompting.answers] * size
    elif case == "rewards of 0 and 1":
        rewards_GMD = rewards_GMD.round()
    lengths_G = rng.integers(1, 9, size)
    return Group(
        problem=of,
        prompting=prompting,
        rewards_GMD=rewards_GMD,
        solved_GM=rewards_GMD[..., 0] > 0.5,
        answers=answers,
        texts=[f"Reply {index}: {own}" for index, own in enumerate(answers)],
        log_probs=[-rng.random(length) for length in lengths_G],
        lengths_G=lengths_G,
        ratings_GM=rng.random(shape),
        embeddings_GE=np.asarray(rng.normal(size=(size, 8))),
    )
