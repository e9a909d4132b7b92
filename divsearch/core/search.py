"""The search plugins: those that choose from a pool, and those that make their own candidates."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np
from pydantic import model_validator

from divsearch.core.errors import UsageError
from divsearch.core.group import Pool
from divsearch.core.plugin import Plugin
from divsearch.core.problem import Problem


@dataclass(frozen=True)
class Outcome:
    value: float
    """What the search is expected to achieve on this problem."""
    pick: tuple[int, int] | None = None
    """The (rollout, answer) that it chooses among the pool's first k answers, if any."""
    solved: float | None = None
    """Beside a value that is a score, the chance that the choice solves the problem."""
    samples: float | None = None
    """For a search that may stop early, the answers that it is expected to draw."""


class SearchStrategy(Plugin):
    """`--metric NAME@K` names one."""

    kind: ClassVar[str] = "search-strategy"
    selects_on_rewards: ClassVar[bool] = True
    """If so, its result is labelled "oracle" wherever a component is hidden from search."""
    is_share: ClassVar[bool] = False
    """Its values lie in [0, 1], and so must its intervals."""
    takes_k: ClassVar[bool] = True
    """If not, it is named alone, and its budget is one answer."""
    makes_a_pick: ClassVar[bool] = True
    """If not, it only measures, and `solve` refuses it."""
    takes_distinct_draws: ClassVar[bool] = False
    """It does not read how often an answer comes, as a vote or a mean does."""

    def check_problem(self, problem: Problem) -> None:
        """Raise `UsageError`, before any sampling, if this problem cannot be searched."""

    def is_greedy(self, k: int) -> bool:
        """Whether its pool is one reply at temperature 0, in place of the sampled ones."""
        return False

    def is_oracle(self, problem: Problem, k: int) -> bool:
        """Whether its choice uses something that a deployed system could not compute."""
        return self.selects_on_rewards and bool(problem.hidden_components)

    @abstractmethod
    def search(self, pool: Pool, k: int) -> Outcome:
        """Spend k answers of a pool that holds at least k."""

    def curve(self, pool: Pool, ks: Sequence[int]) -> Sequence[Outcome]:
        """`search` at each k, for a strategy that can share work among them. It needs no picks."""
        return [self.search(pool, k) for k in ks]


class VerifiedSearch(SearchStrategy):
    """Its pools come with `ratings_GM`, from a verifier that never sees gold."""

    selects_on_rewards = False

    verifier: Literal["visible", "log-prob", "reward-model", "judge"] = "visible"
    """What rates an answer: its visible components, its reply's probability for each token,
    `search.reward_model`, or the judge of `judge.*`."""
    reward_model: str | None = None
    """A sequence classifier's hub id or folder. Its rating is the mean of its outputs."""
    reward_outputs: tuple[str, ...] | None = None
    """The outputs that count, such as `POSITIVE`. By default all."""
    criterion: str = "The answer is correct, and does all that the request asks."
    """What earns a high rating from the judge."""

    @model_validator(mode="after")
    def _has_its_model(self) -> Self:
        if (self.verifier == "reward-model") != bool(self.reward_model):
            raise ValueError("verifier=reward-model and reward_model go together")
        return self


@dataclass(frozen=True)
class Candidate:
    """A new answer, as the search sees it."""

    number: int
    """Its place among the problem's candidates, from 0."""
    answer: str
    rewards: Mapping[str, float]
    """The visible components, or for an oracle all of them."""
    score: float
    """Their mean under w*."""


def in_full(reward: float) -> str:
    """For a prompt: every digit that is not the noise of rounding, since parents may be close."""
    return f"{reward:.15g}"


@dataclass(frozen=True)
class Rejected:
    """In place of an answer that could not be made. It is not scored, and still counts."""

    reason: str


@dataclass(frozen=True, kw_only=True)
class Call:
    request: str = ""
    """Text to follow the task's prompt. Without it, the call is an independent draw."""
    read: Callable[[str], Sequence[str | Rejected | None]] | None = None
    """From the reply to its answers. By default, as the task reads any reply."""
    parents: Sequence[int] = ()
    notes: Mapping[str, Any] = field(default_factory=dict)
    """JSON values to store beside each child."""


class Brief(Protocol):
    """All that a search is told of a problem. No gold is in it."""

    answers: int
    """m, the children of one call."""
    rng: np.random.Generator

    def describe(self, candidate: Candidate) -> str:
        """For a prompt: the answer, its visible components and the task's feedback."""

    def format_request(self) -> str:
        """The sentence that asks for m whole answers."""

    def read(self, reply: str) -> Sequence[str | None]:
        """The whole answers in a reply."""


Exploration = Generator[Sequence[Call], Sequence[Sequence[Candidate]], None]


class AdaptiveSearch(SearchStrategy):
    """Its budget counts candidates, the rejected ones too, and its result is the best one seen."""

    oracle: bool = False
    """Let hidden components steer the search. They still never enter a prompt."""

    @abstractmethod
    def explore(self, brief: Brief) -> Exploration:
        """Yields each round's calls, and is sent the new candidates of each. It never ends."""

    def check_problem(self, problem: Problem) -> None:
        if not self.oracle and not problem.visible_weights_D.any():
            raise UsageError(
                f"{self.name} has nothing to go by: no reward of problem '{problem.id}' can be "
                "computed without gold.",
                "Use maj@k or rerank@k, or in `eval` allow gold with --set search.oracle=true.",
            )

    def is_oracle(self, problem: Problem, k: int) -> bool:
        return self.oracle and bool(problem.hidden_components)

    def search(self, pool: Pool, k: int) -> Outcome:
        """The pool holds a candidate in each rollout, in the order in which they were made."""
        return self.curve(pool, [k])[0]

    def curve(self, pool: Pool, ks: Sequence[int]) -> list[Outcome]:
        scores_N, parsed_N = pool.scores_GM[:, 0], pool.parsed_GM[:, 0]
        seen_N = scores_N if self.oracle else pool.visible_scores_GM[:, 0]
        seen_N = np.where(parsed_N, seen_N, -np.inf)
        picks = [int(seen_N[:k].argmax()) for k in ks]
        return [
            Outcome(scores_N[i], (i, 0) if parsed_N[i] else None, float(pool.solved_GM[i, 0]))
            for i in picks
        ]
