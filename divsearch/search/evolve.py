"""evolve@N. `Population` decides what to try next, for `eval`, `solve` and `divsearch evolve`."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from divsearch.core.search import AdaptiveSearch, Brief, Call, Candidate, Exploration, Rejected
from divsearch.search.archive import Island, Payoffs
from divsearch.search.edits import SEARCH, edit_request, read_edits

KINDS = ("fresh", "rewrite", "edit", "crossover")


@dataclass(frozen=True)
class Mutation:
    kind: str
    island: int
    parents: Sequence[Candidate] = ()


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
    """Each reward is rounded to this many parts of its range, and equal vectors share one place."""
    elites: PositiveInt = 32
    """The most that an island keeps."""
    pressure: float = Field(3.0, ge=0, le=50)
    """An elite of rank r is a parent in proportion to r to the minus this. 0 draws evenly."""
    fresh: NonNegativeFloat = 1.0
    """The odds of a call with no parent. An empty island makes only these."""
    rewrite: NonNegativeFloat = 0.4
    """The odds of asking for whole new answers, from one parent."""
    edit: NonNegativeFloat = 0.3
    """The odds of asking for search-and-replace edits."""
    crossover: NonNegativeFloat = 0.2
    """The odds of asking to combine two parents. With one elite it is a rewrite."""
    adapt: float = Field(2.0, ge=0, le=10)
    """Each kind's odds follow its recent rate of records, to this power. 0 keeps them fixed."""

    @model_validator(mode="after")
    def _has_a_kind(self) -> Self:
        if not any(getattr(self, kind) for kind in KINDS):
            raise ValueError(f"one of {', '.join(KINDS)} must be above 0")
        return self

    def calls_in_a_round(self, answers: int) -> int:
        return math.ceil(self.children / answers)

    def explore(self, brief: Brief) -> Exploration:
        population, turns = Population(self), itertools.count()
        while True:
            own_turns = itertools.islice(turns, self.calls_in_a_round(brief.answers))
            mutations = [population.choose(turn, brief.rng) for turn in own_turns]
            by_call = yield [_call(brief, mutation) for mutation in mutations]
            for mutation, children in zip(mutations, by_call, strict=True):
                population.add(mutation.kind, mutation.island, brief.answers, children)
            population.end_round()


class Population:
    """Its state follows from what it has been told alone, so telling it again resumes it."""

    def __init__(self, options: Evolve, start: Candidate | None = None) -> None:
        self._options, self._rounds = options, 0
        self._islands = [Island(options.bins, options.elites) for _ in range(options.islands)]
        self._payoffs = Payoffs(start.score if start else -math.inf)
        if start:
            for island in self._islands:
                island.add(start)

    def choose(self, turn: int, rng: np.random.Generator) -> Mutation:
        options, home = self._options, turn % len(self._islands)
        if not (island := self._islands[home]):
            return Mutation("fresh", home)
        odds = {kind: getattr(options, kind) for kind in KINDS}
        if len(island) < 2:  # Where rewrites are off, it is an edit.
            odds["edit" if options.edit and not options.rewrite else "rewrite"] += odds["crossover"]
            odds["crossover"] = 0
        weights = np.array([*self._payoffs.weigh(odds, options.adapt).values()])
        kind = KINDS[rng.choice(len(KINDS), p=weights / weights.sum())]
        if kind == "fresh":
            return Mutation(kind, home)
        return Mutation(kind, home, island.draw(1 + (kind == "crossover"), options.pressure, rng))

    def add(self, kind: str, island: int, tries: int, children: Sequence[Candidate]) -> None:
        """One call's new candidates, out of the `tries` that it spent."""
        self._payoffs.add(kind, tries, (child.score for child in children))
        for child in children:
            self._islands[island].add(child)

    def end_round(self) -> None:
        self._rounds += 1
        if self._options.migrate_every and self._rounds % self._options.migrate_every == 0:
            migrants = [island.ranked()[:1] for island in self._islands]
            for home, leaving in enumerate(migrants):
                for migrant in leaving:
                    self._islands[(home + 1) % len(self._islands)].add(migrant)


def _call(brief: Brief, mutation: Mutation) -> Call:
    kind, parents = mutation.kind, mutation.parents
    notes = {"kind": kind, "island": mutation.island}
    if kind == "fresh":
        return Call(notes=notes)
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
