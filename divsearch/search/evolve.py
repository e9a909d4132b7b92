import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from divsearch.core.search import AdaptiveSearch, Brief, Call, Candidate, Exploration, Rejected
from divsearch.search.edits import SEARCH, edit_request, read_edits

KINDS = ("fresh", "rewrite", "edit", "crossover")


@dataclass
class Island:
    """It keeps the best candidate of each cell, so an answer that alone passes one test lives."""

    bins: int
    capacity: int
    _elites: dict[tuple[int, ...], Candidate] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self._elites)

    def add(self, candidate: Candidate) -> None:
        """A newcomer wins a tie, so that the search drifts across a plateau."""
        cell = tuple(round(reward * self.bins) for reward in candidate.rewards.values())
        self._elites[cell] = min(candidate, self._elites.get(cell, candidate), key=_merit)
        if len(self._elites) > self.capacity:
            del self._elites[max(self._elites, key=lambda cell: _merit(self._elites[cell]))]

    def ranked(self) -> list[Candidate]:
        return sorted(self._elites.values(), key=_merit)

    def draw(self, count: int, pressure: float, rng: np.random.Generator) -> list[Candidate]:
        """Distinct elites. The one of rank r is drawn in proportion to r ** -pressure."""
        ranked = self.ranked()
        odds = np.arange(1.0, len(ranked) + 1) ** -pressure
        chosen = rng.choice(len(ranked), count, replace=False, p=odds / odds.sum())
        return [ranked[index] for index in chosen]


def _merit(candidate: Candidate) -> tuple[float, int]:
    return -candidate.score, -candidate.number


class Evolve(AdaptiveSearch):
    """The score w*·r of the best of N candidates, each written from the best so far."""

    name = "evolve"

    children: PositiveInt = 3
    """Candidates in a round, rounded up to whole calls."""
    islands: PositiveInt = 3
    """Archives that evolve apart. Calls go to each in turn."""
    migrate_every: NonNegativeInt = 10
    """Rounds after which each island's best is copied to the next. 0 is never."""
    bins: PositiveInt = 4
    """Each reward is rounded to this many parts of 1, and equal vectors compete for one place."""
    elites: PositiveInt = 32
    """The most that an island keeps."""
    pressure: float = Field(2.0, ge=0, le=50)
    """An elite of rank r is a parent in proportion to r to the minus this. 0 draws evenly."""
    fresh: NonNegativeFloat = 0.3
    """The odds of a call with no parent. An empty island makes only these."""
    rewrite: NonNegativeFloat = 0.4
    """The odds of asking for whole new answers, from one parent."""
    edit: NonNegativeFloat = 0.3
    """The odds of asking for search-and-replace edits."""
    crossover: NonNegativeFloat = 0.2
    """The odds of asking to combine two parents. With one elite it is a rewrite."""

    @model_validator(mode="after")
    def _has_a_kind(self) -> Self:
        if not any(getattr(self, kind) for kind in KINDS):
            raise ValueError(f"one of {', '.join(KINDS)} must be above 0")
        return self

    def explore(self, brief: Brief) -> Exploration:
        islands = [Island(self.bins, self.elites) for _ in range(self.islands)]
        turns = itertools.cycle(range(self.islands))
        for rounds in itertools.count(1):
            homes = list(itertools.islice(turns, math.ceil(self.children / brief.answers)))
            by_call = yield [self._call(brief, islands[home], home) for home in homes]
            for home, children in zip(homes, by_call, strict=True):
                for child in children:
                    islands[home].add(child)
            if self.migrate_every and rounds % self.migrate_every == 0:
                _migrate(islands)

    def _call(self, brief: Brief, island: Island, home: int) -> Call:
        odds = np.array([getattr(self, kind) for kind in KINDS])
        kind = KINDS[brief.rng.choice(len(KINDS), p=odds / odds.sum())] if island else "fresh"
        if kind == "crossover" and len(island) < 2:
            kind = "rewrite"
        notes = {"kind": kind, "island": home}
        if kind == "fresh":
            return Call(notes=notes)
        parents = island.draw(1 + (kind == "crossover"), self.pressure, brief.rng)
        shown = "\n\n".join(f"An earlier answer:\n{brief.describe(each)}" for each in parents)
        requests = {
            "rewrite": f"Do better than that, and do not repeat it. {brief.format_request()}",
            "crossover": f"Combine the strengths of both. {brief.format_request()}",
            "edit": edit_request(brief.answers),
        }
        return Call(
            request=f"{shown}\n\n{requests[kind]}",
            read=partial(_read_edit_reply, brief, parents[0].answer) if kind == "edit" else None,
            parents=[parent.number for parent in parents],
            notes=notes,
        )


def _read_edit_reply(brief: Brief, parent: str, reply: str) -> Sequence[str | Rejected | None]:
    """A model that writes whole answers all the same is taken at its word."""
    return read_edits(parent, reply, brief.answers) if SEARCH in reply else brief.read(reply)


def _migrate(islands: Sequence[Island]) -> None:
    migrants = [island.ranked()[:1] for island in islands]
    for home, leaving in enumerate(migrants):
        for migrant in leaving:
            islands[(home + 1) % len(islands)].add(migrant)
