"""Choosing among problems without breaking up a family, in a few bytes for each problem."""

import json
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from divsearch.core.errors import UsageError
from divsearch.core.problem import Problem
from divsearch.core.seeds import derive_seed

VALIDATION_SHARE = 0.1
MOST_VALIDATION_PROBLEMS = 1000


def first_problems(problems: Sequence[Problem], limit: int | None) -> list[Problem]:
    """The first `limit` problems, and the rest of their families."""
    families = {problem.family_key for problem in problems[:limit]}
    return [problem for problem in problems if problem.family_key in families]


def held_out(
    problems: Sequence[Problem], count: int, ranks: NDArray[np.int64] | None = None
) -> NDArray[np.bool_]:
    """Which to hold out: whole families, in the order of their hashes, until there are `count`.

    At least one family is kept. No hash depends on `count` or on other rows, so a new row moves at
    most those at the boundary. Test and validation are taken in the same order, so a problem that
    crosses into test comes from validation, and was not trained on.
    """
    if ranks is None:
        ranks = np.fromiter(map(holdout_rank, problems), np.int64, len(problems))
    if ranks.min() == ranks.max():
        # A task may keep no data, and tell its problems apart by id.
        ranks = np.array([derive_seed("holdout", *problem.family_key) for problem in problems])
    last = min(count, len(ranks)) - 1
    return (ranks <= np.partition(ranks, last)[last]) & (ranks < ranks.max())


def holdout_rank(problem: Problem) -> int:
    """From the family, or else what the prompt may show. An id may be only a row's number."""
    if problem.family is not None:
        return derive_seed("holdout", problem.family)
    images = [image.digest or image.path for image in problem.images]
    data = json.loads(json.dumps(dict(problem.data)))  # As stored, where every key is text.
    return derive_seed("holdout", json.dumps([data, images], sort_keys=True))


def first_related(families: Sequence[Hashable], contents: Sequence[Hashable]) -> list[int]:
    """For each problem, the first that a chain of shared families and equal contents leads to."""
    firsts = list(range(len(families)))

    def first_of(index: int) -> int:
        while firsts[index] != index:
            firsts[index] = firsts[firsts[index]]
            index = firsts[index]
        return index

    for keys in (families, contents):
        seen: dict[Hashable, int] = {}
        for index, key in enumerate(keys):
            one, other = first_of(seen.setdefault(key, index)), first_of(index)
            firsts[max(one, other)] = min(one, other)
    return [first_of(index) for index in range(len(firsts))]


def joined_ranks(ranks: NDArray[np.int64], contents: NDArray[np.int64]) -> NDArray[np.int64]:
    """Families that hold copies of one problem take the lowest of their ranks."""
    order = contents.argsort()
    is_shared = (np.diff(contents[order]) == 0) & (np.diff(ranks[order]) != 0)
    linked = np.isin(ranks, [ranks[order[1:][is_shared]], ranks[order[:-1][is_shared]]])
    places = np.flatnonzero(linked)[ranks[linked].argsort()]
    joined = ranks.copy()
    joined[places] = ranks[places][first_related(ranks[places].tolist(), contents[places].tolist())]
    # If all share their data, it is not what tells the problems apart.
    return joined if len(np.unique(joined)) > 1 else ranks


def held_for_validation(
    train: Sequence[Problem], ranks: NDArray[np.int64] | None = None
) -> NDArray[np.bool_]:
    return held_out(train, _validation_count(train), ranks)


def ranks_by_id(train: Sequence[Problem]) -> NDArray[np.int64]:
    """The order in which a run of the first release held out its validation problems."""
    count = _validation_count(train)
    return np.array([derive_seed("holdout", count, *problem.family_key) for problem in train])


def _validation_count(train: Sequence[Problem]) -> int:
    return min(MOST_VALIDATION_PROBLEMS, max(1, round(VALIDATION_SHARE * len(train))))


def repeated(hashes: ArrayLike) -> NDArray[np.int64]:
    ordered = np.sort(hashes)
    return ordered[1:][ordered[1:] == ordered[:-1]]


def check_unique_ids(problems: Sequence[Problem], where: str) -> None:
    hashes = np.fromiter((hash(problem.id) for problem in problems), np.int64, len(problems))
    seen = set()
    for index in np.flatnonzero(np.isin(hashes, repeated(hashes))):
        if (problem_id := problems[int(index)].id) in seen:
            raise UsageError(
                f"Several problems of {where} share the id '{problem_id}'.",
                "Give each its own id, joining several fields if need be.",
            )
        seen.add(problem_id)
