"""The whole plugin contract: one hook for each kind, each returning classes."""

import pluggy

from divsearch.core.embedder import Embedder
from divsearch.core.engine import Engine
from divsearch.core.estimator import Estimator
from divsearch.core.plugin import Plugin
from divsearch.core.search import SearchStrategy
from divsearch.core.task import Task
from divsearch.core.weight_sampler import WeightSampler

hookspec = pluggy.HookspecMarker("divsearch")

INTERFACE = 1
"""Rises only if plugins written for the last would break. A module says which it was written for,
in `DIVSEARCH_INTERFACE`."""

HOOKS: dict[str, type[Plugin]] = {
    "divsearch_tasks": Task,
    "divsearch_weight_samplers": WeightSampler,
    "divsearch_estimators": Estimator,
    "divsearch_search_strategies": SearchStrategy,
    "divsearch_embedders": Embedder,
    "divsearch_engines": Engine,
}


@hookspec
def divsearch_tasks() -> list[type[Task]] | None:
    """Tasks, for `preprocess TASK`."""


@hookspec
def divsearch_weight_samplers() -> list[type[WeightSampler]] | None:
    """Weight samplers, for `--set method.sampler=NAME`."""


@hookspec
def divsearch_estimators() -> list[type[Estimator]] | None:
    """Estimators, for `train --method NAME`."""


@hookspec
def divsearch_search_strategies() -> list[type[SearchStrategy]] | None:
    """Search strategies, for `eval --metric NAME@K`."""


@hookspec
def divsearch_embedders() -> list[type[Embedder]] | None:
    """Embedders, for `--set embedder.name=NAME`."""


@hookspec
def divsearch_engines() -> list[type[Engine]] | None:
    """Engines, for `eval --engine NAME`."""
