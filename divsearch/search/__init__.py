"""The built-in search strategies, and the statistics of their results."""

from divsearch.core.plugin import hookimpl
from divsearch.core.search import SearchStrategy
from divsearch.search.adaptive_votes import AdaptiveMajority
from divsearch.search.best import Accuracy, Best, Greedy, Pass
from divsearch.search.evolve import Evolve
from divsearch.search.expected_best import ExpectedBest
from divsearch.search.rerank import Rerank
from divsearch.search.votes import Majority, WeightedMajority


@hookimpl
def divsearch_search_strategies() -> list[type[SearchStrategy]]:
    votes = [AdaptiveMajority, Majority, WeightedMajority]
    return [Accuracy, Best, Evolve, ExpectedBest, Greedy, Pass, Rerank, *votes]
