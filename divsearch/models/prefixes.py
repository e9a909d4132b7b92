"""Finding the tokens of a packed row that are the same token after the same past.

Such tokens have the same states in every layer, so only the first of them is computed. That shares
a system message between prompts, and an opening between replies.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from divsearch.core.arrays import Ints
from divsearch.models.token_groups import TokenGroup
from divsearch.models.vision.prompts import ImagePrompt


@dataclass(frozen=True)
class Distinct:
    """Of a row of T tokens, the U that are computed."""

    firsts_U: Ints
    places_T: Ints
    """The one among those that stands for each token."""

    @staticmethod
    def of(names_T: Ints) -> "Distinct":
        _, firsts_U, places_T = np.unique(names_T, return_index=True, return_inverse=True)
        order_U = firsts_U.argsort()
        return Distinct(firsts_U[order_U], order_U.argsort()[places_T])

    @property
    def is_all(self) -> bool:
        return len(self.firsts_U) == len(self.places_T)


def prefix_names(sequences: Sequence[Sequence[int]], first: int = 0) -> Ints:
    """A number from `first` for each token, end to end, that is equal just where prefixes are."""
    starts = np.cumsum([0, *map(len, sequences)])
    names_T = first + np.arange(starts[-1])
    # In sorted order, no earlier sequence shares more with one than its neighbour does.
    ordered = sorted(zip(map(tuple, sequences), starts.tolist(), strict=False))
    for (earlier, source), (later, target) in pairwise(ordered):
        differing = (i for i, (a, b) in enumerate(zip(earlier, later, strict=False)) if a != b)
        common = next(differing, len(earlier))
        names_T[target : target + common] = names_T[source : source + common]
    return names_T


def prompt_names(prompts: Sequence[Sequence[int]]) -> Ints:
    if any(isinstance(prompt, ImagePrompt) for prompt in prompts):  # Images have the same tokens.
        return np.arange(sum(map(len, prompts)))
    return prefix_names(prompts)


def distinct_tokens(groups: Sequence[TokenGroup]) -> Distinct:
    """Of the row that holds the prompts, and then each reply without its last token."""
    names = [prompt_names([group.prompt for group in groups])]
    for group in groups:
        names.append(prefix_names([r[:-1] for r in group.replies], sum(map(len, names))))
    return Distinct.of(np.concatenate(names))
