"""Decoding the replies of a group against one copy of its prompt's keys and values.

The replies that begin together are a cohort, with a cache of its own. One forward pass can advance
several cohorts, so new replies begin while the longest of the earlier ones go on.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from divsearch.core.arrays import Ints
from divsearch.models.cpu.activations import ActivationCache
from divsearch.models.prefixes import Distinct, prompt_names
from divsearch.models.shared_prompt.cache import KVCache, ReplyCache
from divsearch.models.shared_prompt.layout import Packed
from divsearch.models.vision.prompts import ImageInputs

MOST_FED = 64
"""Tokens of each reply in one pass, whose scores are all written out."""


@dataclass(frozen=True)
class Logits:
    """Replies that are the same so far share a row."""

    values_UV: Tensor
    rows_N: Ints | None = None
    """The row of each open reply, in the order of their numbers, unless it is its own."""


class Cohort:
    """Call `start`, and then `advance` once for each token. Replies are numbered from 0."""

    def __init__(
        self,
        model: Any,
        prompts: Sequence[Sequence[int]],
        counts: Sequence[int],
        max_tokens: int,
        activations: ActivationCache | None = None,
    ) -> None:
        self.model, self.prompts, self.activations = model, prompts, activations
        self.cache = KVCache(list(map(len, prompts)), counts, max_tokens, model.device)
        self._names_R = self.cache.owners_R.copy()
        """Equal for replies that are the same so far."""
        self._prompt_places: list[Ints] = [np.empty(0, np.int64) for _ in prompts]
        self._places: list[list[int]] = [[] for _ in self._names_R]
        """Where `activations` has the tokens that each reply was fed."""

    @property
    def first_replies_P(self) -> Ints:
        return np.unique(self.cache.owners_R, return_index=True)[1]

    def start(
        self, so_far: Sequence[Sequence[int]] = (), pasts: Sequence[ReplyCache] | None = None
    ) -> Logits:
        """Each reply goes on from its tokens `so_far`, of which its past holds all but some."""
        if pasts:
            self.cache.restore(pasts)
            firsts = [pasts[first] for first in self.first_replies_P]
            self._prompt_places = [past.prompt_places for past in firsts]
            self._places = [list(past.places) for past in pasts]
            if not any(so_far):
                rows = [cast(Tensor, past.logits_V) for past in firsts]
                return Logits(torch.stack(rows), self.cache.owners_R)
        else:
            logits = self._read_prompts()
            if not any(so_far):
                return logits
        self._names_R = np.arange(len(so_far))
        read = self.cache.lengths_R.tolist()
        unread = [own[length:] for own, length in zip(so_far, read, strict=True)]
        # Cut from the end, so that the last pass has the last token of each.
        for end in reversed(range(0, max(map(len, unread)), MOST_FED)):
            pieces = [own[::-1][end : end + MOST_FED][::-1] for own in unread]
            logits = self._read(pieces)
        return logits

    def packed_step(self, replies_N: Ints, tokens_N: Ints) -> tuple[Packed, Ints]:
        """A token for each open reply, in ascending order, and the index that each gets."""
        cache = self.cache
        cache.keep_only(replies_N)
        order_N = np.searchsorted(replies_N, cache.replies_R)
        tokens_N = tokens_N[order_N]
        distinct = Distinct.of(self._names_R[cache.replies_R] << 32 | tokens_N)
        self._names_R[cache.replies_R] = distinct.places_T
        positions_N = cache.make_room(np.ones_like(tokens_N))
        packed = Packed(cache, torch.as_tensor(tokens_N, device=cache.device), positions_N)
        return packed.without_repeats(distinct), distinct.places_T[order_N.argsort()]

    def fix_shapes(self, replies_N: Ints) -> None:
        """For steps that feed every slot, and so do not follow which replies are the same."""
        self.cache.fix_shapes(replies_N)
        self._names_R = np.arange(len(self._names_R))

    def record(self, replies_N: Ints, places_N: Ints) -> None:
        for reply, place in zip(replies_N.tolist(), places_N.tolist(), strict=True):
            self._places[reply].append(place)

    def end(self, reply: int, tokens: Sequence[int]) -> None:
        """Tells `activations` what the reply came to, with all that it went on from."""
        if self.activations and not self.activations.is_full:
            owner = self.cache.owners_R[reply]
            self.activations.name(self._prompt_places[owner], self.prompts[owner])
            places = np.array(self._places[reply], dtype=np.int64)
            self.activations.name(places, self.prompts[owner], tokens)

    def past(self, reply: int) -> ReplyCache:
        """What a reply has read so far, for a later cohort to go on from."""
        owner = self.cache.owners_R[reply]
        return self.cache.past(reply, self._prompt_places[owner], self._places[reply])

    def _read_prompts(self) -> Logits:
        cache, device = self.cache, self.cache.device
        images = ImageInputs.of(self.prompts, device)
        positions_T, cache.next_positions_P = images.packed_positions(cache.lengths_P)
        distinct, ends_P = Distinct.of(prompt_names(self.prompts)), np.cumsum(cache.lengths_P)
        packed = Packed(
            cache.prompt_layout(),
            torch.tensor(list(chain(*self.prompts)), device=device),
            torch.as_tensor(positions_T, device=device),
            images.pixels,
        ).without_repeats(distinct)
        logits_PV, places_U = _run(self, packed, distinct.places_T[ends_P - 1])
        if places_U is not None:
            self._prompt_places = np.split(places_U[distinct.places_T], ends_P[:-1])
        return Logits(logits_PV, cache.owners_R)

    def _read(self, pieces: Sequence[Sequence[int]]) -> Logits:
        counts_R = np.array(list(map(len, pieces)))
        tokens_T = torch.tensor(list(chain(*pieces)), device=self.cache.device)
        packed = Packed(self.cache, tokens_T, self.cache.make_room(counts_R))
        logits_RV, places_T = _run(self, packed, np.cumsum(counts_R) - 1)
        if places_T is not None:
            self.record(np.arange(len(pieces)).repeat(counts_R), places_T)
        return Logits(logits_RV)


def advance(cohorts: Sequence[Cohort], steps: Sequence[tuple[Ints, Ints]]) -> list[Logits]:
    """Each step has a cohort's open replies and their last tokens. The rest have ended for good."""
    parts = [cohort.packed_step(*step) for cohort, step in zip(cohorts, steps, strict=True)]
    logits_UV, places_U = _run(cohorts[0], Packed.joined([packed for packed, _ in parts]))
    found, first = [], 0
    for cohort, (replies_N, _), (packed, rows_N) in zip(cohorts, steps, parts, strict=True):
        if places_U is not None:
            cohort.record(replies_N, places_U[first + rows_N])
        found.append(Logits(logits_UV[first : first + len(packed.tokens_T)], rows_N))
        first += len(packed.tokens_T)
    return found


def _run(cohort: Cohort, packed: Packed, keep: Ints | None = None) -> tuple[Tensor, Ints | None]:
    activations = cohort.activations
    with activations.recording(len(packed.tokens_T)) if activations else nullcontext() as places:
        return packed.logits(cohort.model, keep), places
