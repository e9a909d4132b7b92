import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from divsearch.authoring.checks import contract
from divsearch.authoring.checks.contract import Contract, Make, require
from divsearch.core.group import Pool
from divsearch.core.problem import Prompting
from divsearch.core.search import AdaptiveSearch, Call, Candidate, Outcome, SearchStrategy
from divsearch.core.seeds import derive_rng

KS, ROUNDS = (1, 2, 4), 12


class _Brief:
    answers = 1

    def __init__(self) -> None:
        self.rng = derive_rng("check")

    def describe(self, candidate: Candidate) -> str:
        return candidate.answer

    def format_request(self) -> str:
        return "Answer."

    def read(self, reply: str) -> Sequence[str | None]:
        return [reply]


def _pools(strategy: SearchStrategy) -> Iterator[tuple[str, Pool]]:
    for answers in (1,) if isinstance(strategy, AdaptiveSearch) else (1, 3):
        for case in contract.CASES:
            yield case, contract.group(case, contract.problem(2), 4, Prompting(answers=answers))


def _calls(strategy: SearchStrategy) -> list[Call]:
    """Every third round makes no child, as when its replies cannot be read."""
    if not isinstance(strategy, AdaptiveSearch):
        return []
    exploration, rng, made = strategy.explore(_Brief()), derive_rng("scores"), list[Call]()
    calls = next(exploration)
    for turn in range(ROUNDS):
        require(calls and all(isinstance(c, Call) for c in calls), "Yield a list of `Call`s.")
        scores = enumerate(rng.random(len(calls)).tolist(), len(made))
        by_call = [
            [Candidate(n, str(n), {"c": score}, score)] * bool(turn % 3) for n, score in scores
        ]
        made += calls
        try:
            calls = exploration.send(by_call)
        except StopIteration:
            require(False, "`explore` ended. Loop for ever: the budget is what stops it.")
    return made


def behaviour(strategy: SearchStrategy) -> Any:
    outcomes = [strategy.search(pool, k) for _, pool in _pools(strategy) for k in KS]
    calls = [[call.request, list(call.parents)] for call in _calls(strategy)]
    return [[float(outcome.value) for outcome in outcomes], calls]


def finite_values(make: Make) -> None:
    strategy = make()
    for case, pool in _pools(strategy):
        for k in KS:
            outcome = strategy.search(pool, k)
            require(isinstance(outcome, Outcome), "`search` must return a divsearch.Outcome.")
            require(math.isfinite(outcome.value), f"With {case}, it gave {asdict(outcome)}.")
            require(
                not strategy.is_share or -1e-9 <= outcome.value <= 1 + 1e-9,
                f"It gave {outcome.value}, which is no share. Leave `is_share` out.",
            )


def keeps_to_its_budget(make: Make) -> None:
    strategy = make()
    for case, pool in _pools(strategy):
        for k in KS:
            if (pick := strategy.search(pool, k).pick) is not None:
                require(
                    0 <= pick[0] * pool.prompting.answers + pick[1] < k and pool.parsed_GM[pick],
                    f"With {case} and k = {k}, it picked {pick}. Pick a (rollout, answer) that was "
                    "parsed, among the first k answers, or else None.",
                )


def curve_agrees(make: Make) -> None:
    strategy = make()
    for _, pool in _pools(strategy):
        for k, outcome in zip(KS, strategy.curve(pool, KS), strict=True):
            require(
                math.isclose(outcome.value, strategy.search(pool, k).value, abs_tol=1e-6),
                f"`curve` and `search` differ at k = {k}. Make them one calculation.",
            )


CONTRACT = Contract(
    SearchStrategy,
    "search",
    behaviour,
    "`brief.rng`, or a generator seeded by the problem's id",
    {"finite values": finite_values, "budget": keeps_to_its_budget, "curve": curve_agrees},
)
