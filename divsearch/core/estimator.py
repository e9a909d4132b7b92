"""The estimator plugin: from groups of rewards to advantages."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from divsearch.core.arrays import Floats
from divsearch.core.group import Group
from divsearch.core.plugin import Plugin
from divsearch.core.problem import Problem, Prompting
from divsearch.core.seeds import derive_rng

Deviation = Literal["sample", "population", "none"]

EPSILON = 1e-6
# Equal sums taken in different orders can differ in their last few bits.
ROUNDING = 64 * np.finfo(np.float64).eps

Need = Literal["embeddings", "log_probs", "solved", "texts"]
LossAverage = Literal["token", "sequence"]


PATIENCE = 0.8
"""In `utility@k`, the chance that a reader goes on to the next reply."""


def z_score(values_G: Floats, deviation: Deviation = "sample", floor: float = 0.0) -> Floats:
    """(x − mean) / (deviation + 1e-6), in float64. Equal values, or one alone, give exactly 0.

    A deviation below `floor` counts as `floor`.
    """
    values_G = np.asarray(values_G, dtype=np.float64)
    # On so few values, NumPy's own mean and std spend far longer on their arguments than on sums.
    count, low, high = len(values_G), float(values_G.min()), float(values_G.max())
    if high - low <= ROUNDING * max(high, -low):
        return np.zeros_like(values_G)
    centred_G = values_G - values_G.sum() / count
    if deviation == "none":
        return centred_G
    spread = math.sqrt((centred_G * centred_G).sum() / (count - (deviation == "sample")))
    return centred_G / (max(spread, floor) + EPSILON)


def unit_rows(vectors_GE: Floats) -> Floats:
    """Rows scaled to length 1. A zero row stays zero."""
    norms = np.linalg.norm(vectors_GE, axis=1, keepdims=True)
    return vectors_GE / np.where(norms == 0, 1, norms)


@dataclass(frozen=True, kw_only=True)
class Step:
    """Where a run stands."""

    index: int
    """The number of steps already taken: 0 during the first."""
    total: int
    seed: int

    @property
    def cosine(self) -> float:
        """Falls from 1 at the start of the run to 0 at its end."""
        return (1 + math.cos(math.pi * self.index / self.total)) / 2

    def rng(self, problem: Problem, purpose: str = "advantages") -> np.random.Generator:
        """An estimator's only source of randomness, so that order and resuming change nothing."""
        return derive_rng(self.seed, self.index, problem.id, purpose)


@dataclass(frozen=True)
class Estimate:
    advantages: Sequence[Floats]
    """For each group, one advantage per rollout."""
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    """Logged as `method/NAME`. By custom, `objective` is what the method tries to raise."""
    views: Sequence[Mapping[str, Sequence[float] | NDArray[Any]]] = ()
    """For each group, what the method made of each rollout, by name. It is stored with them."""


class Estimator(Plugin):
    """Write `advantages`, or `estimate` to see the whole batch and to log diagnostics."""

    kind: ClassVar[str] = "estimator"
    default_group_size: ClassVar[int] = 8
    default_loss_average: ClassVar[LossAverage] = "token"
    default_entropy_floor: ClassVar[float] = 0.0
    """That of `train.entropy_floor`. The methods that train for diversity have 0.7."""
    default_step_kl: ClassVar[float | None] = None
    """That of `train.step_kl`, if it should not follow from the run's length."""
    compares_meanings: ClassVar[bool] = False
    """A group's `answers` are then equal wherever `sameness.*` finds them the same in meaning, and
    None for a reply that was cut off."""
    evaluation_options: ClassVar[frozenset[str]] = frozenset()
    """The options that `evaluation_prompting` reads, and so can be set on `eval`."""

    @property
    def answers_per_rollout(self) -> int:
        """m, which evaluation takes as its default too."""
        return 1

    @property
    def needs(self) -> frozenset[Need]:
        """What the method reads beyond rewards."""
        return frozenset()

    @property
    def search_blend(self) -> float:
        """Below 1, groups come from this blend of the trained weights with the starting ones.
        Their rollouts are then not samples of the model, so they give no policy gradient."""
        return 1.0

    def check(self, group_size: int) -> None:
        """Raise `UsageError` if the method cannot work on groups of this size."""

    def check_problem(self, problem: Problem) -> None:
        """Raise `UsageError` if the options do not suit this problem. A run asks for every one."""

    def prompting(self, problem: Problem, step: Step) -> Prompting:
        """How a problem is put at this step."""
        return Prompting(answers=self.answers_per_rollout)

    def evaluation_prompting(
        self, problem: Problem, answers: int, rng: np.random.Generator
    ) -> Prompting:
        """How to ask a model that this method trained for `answers` answers."""
        return Prompting(answers=answers)

    def text_to_embed(self, reply: str) -> str:
        """The part of a reply that the embedder is given."""
        return reply

    def advantages(self, group: Group, step: Step) -> Floats:
        """One advantage per rollout."""
        raise NotImplementedError(f"'{self.name}' defines neither advantages nor estimate")

    def estimate(self, groups: Sequence[Group], step: Step) -> Estimate:
        """The only method of the two that the framework calls."""
        return Estimate([self.advantages(group, step) for group in groups])

    def state(self) -> dict[str, Any]:
        """JSON that a checkpoint keeps, and `load_state` gets back on resume."""
        return {}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `state` returned."""
