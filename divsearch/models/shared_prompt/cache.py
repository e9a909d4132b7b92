"""A cohort's keys, values and recurrent states, and attention over them.

A prompt's are held once. A reply's lie in a slot, and the open replies fill the first slots.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from divsearch.core.arrays import Ints
from divsearch.models.shared_prompt.attention import PromptAttention
from divsearch.models.shared_prompt.layout import Attention, Layout, PaddedRows
from divsearch.models.shared_prompt.recurrent import State, advance, scan

GROWTH = 0.25
"""The share by which a full cache grows."""

Layers = dict[object, list[Tensor]]


@dataclass(frozen=True)
class ReplyCache:
    """What one reply has read. Keys and values are (J, L, C)."""

    prompt: Layers
    next_position: int
    own: Layers
    length: int
    states: Layers
    prompt_places: Ints
    places: Sequence[int]
    logits_V: Tensor | None = None
    """Of the next token, where the reply has read its prompt alone."""


class KVCache:
    def __init__(
        self, lengths: Sequence[int], counts: Sequence[int], max_tokens: int, device: torch.device
    ) -> None:
        """Each prompt has a length, and a count of replies."""
        self.device, self._max_tokens, self.least_growth = device, max_tokens, 32
        self.lengths_P = self.next_positions_P = np.array(lengths)
        self.owners_R = np.repeat(np.arange(len(counts)), counts)
        self.replies_R = np.arange(len(self.owners_R))
        """The reply in each slot."""
        self.lengths_R = np.zeros_like(self.replies_R)
        """The tokens in each slot."""
        self.slots, self._capacity, self._longest_start = len(self.owners_R), 0, 0
        self._group = max(counts)
        self._cells_R = np.flatnonzero(np.arange(self._group) < np.array(counts)[:, None])
        self._prompts: Layers = {}
        self._own: Layers = {}
        self._states: Layers = {}
        self._prompt_pasts: dict[int, Layers] = {}
        self._arrange()

    @property
    def is_full(self) -> bool:
        return int(self.lengths_R.max()) >= self._capacity

    def tokens_with(self, replies: int, room: int = 0) -> int:
        """What it holds after a step of so many replies, or once each has written `room`."""
        held = replies * self._grown() if self.is_full else self.slots * self._capacity
        held = max(held, replies * (self._longest_start + min(room, self._max_tokens)))
        return len(self.lengths_P) * int(self.lengths_P.max()) + held

    @property
    def recurrent_states(self) -> list[Tensor]:
        return list(chain(*self._states.values()))

    def prompt_layout(self) -> Layout:
        """For the pass that reads the prompts, and so fills the cache."""
        return _Filling(self)

    def past(self, reply: int, prompt_places: Ints, places: Sequence[int]) -> ReplyCache:
        slot, owner = int((self.replies_R == reply).argmax()), int(self.owners_R[reply])
        if owner not in self._prompt_pasts:
            self._prompt_pasts[owner] = _taken(self._prompts, owner, self.lengths_P[owner])
        length = int(self.lengths_R[slot])
        return ReplyCache(
            prompt=self._prompt_pasts[owner],
            next_position=int(self.next_positions_P[owner]),
            own=_taken(self._own, slot, length),
            length=length,
            states=_taken(self._states, slot),
            prompt_places=prompt_places,
            places=places,
        )

    def restore(self, pasts: Sequence[ReplyCache]) -> None:
        firsts = [pasts[first] for first in np.unique(self.owners_R, return_index=True)[1]]
        self._prompt_pasts = {owner: past.prompt for owner, past in enumerate(firsts)}
        self.next_positions_P = np.array([past.next_position for past in firsts])
        self.lengths_R = np.array([past.length for past in pasts])
        self._capacity = self._longest_start = int(self.lengths_R.max())
        self._prompts = _stacked([past.prompt for past in firsts])
        self._own = _stacked([past.own for past in pasts])
        self._states = _stacked([past.states for past in pasts])

    def keep_only(self, replies_N: Ints, *, frees: bool = False) -> None:
        """Moves the last open replies into the slots of the others.

        The memory of the rest is given up once it is half of all, or at once if it `frees`.
        """
        count = len(replies_N)
        if count == (self.slots if frees else len(self.replies_R)):
            return
        is_open = np.isin(self.replies_R, replies_N)
        holes, movers = np.flatnonzero(~is_open[:count]), np.flatnonzero(is_open[count:]) + count
        for each in (self.replies_R, self.lengths_R):
            each[holes] = each[movers]
        self.replies_R, self.lengths_R = self.replies_R[:count], self.lengths_R[:count]
        if len(holes):
            to, source = (torch.as_tensor(each, device=self.device) for each in (holes, movers))
            used = (own[:, :, : self.lengths_R.max()] for own in chain(*self._own.values()))
            for held in chain(used, self.recurrent_states):
                held[to] = held[source]
        if frees or 2 * count <= self.slots:
            self._resize(self._capacity)
        self._arrange()

    def make_room(self, counts_R: Ints) -> Tensor:
        """Gets ready for a pass with so many tokens for each slot, and gives their positions."""
        before_R, self.lengths_R = self.lengths_R, self.lengths_R + counts_R
        self.width = int(self.lengths_R.max())
        self._feed = None if (counts_R == 1).all() else PaddedRows(counts_R, self.device)
        if self._feed or self.width > self._longest_start + self._max_tokens:
            self._longest_start = self.width
        if self.width > self._capacity:
            self._resize(self._grown(self.width))
        offsets_RL = before_R[:, None] + np.arange(counts_R.max())
        slots_T, steps_T = np.nonzero(offsets_RL < self.lengths_R[:, None])
        offsets_T = offsets_RL[slots_T, steps_T]
        self._slots_T = torch.as_tensor(slots_T, device=self.device)
        self.aim(*(torch.as_tensor(each, device=self.device) for each in (offsets_RL, offsets_T)))
        self.is_aligned = not self._feed and before_R.min() == before_R.max()
        starts_T = self.next_positions_P[self.owners_R[self.replies_R[slots_T]]]
        return torch.as_tensor(starts_T + offsets_T, device=self.device)

    def aim(self, offsets_RL: Tensor, offsets_T: Tensor) -> None:
        """Says where in their slots the next pass's tokens go, padded and packed."""
        self._offsets_RL, self._offsets_T = offsets_RL, offsets_T
        self._masks: dict[int | None, Tensor | None] = {}

    def fix_shapes(self, replies_N: Ints) -> None:
        """Leaves a slot for each of these replies, all of which every pass then reads whole."""
        self.keep_only(replies_N, frees=True)
        if self.is_full:
            self._resize(self._grown())
        self._slots_T = torch.arange(self.slots, device=self.device)
        self._feed, self.is_aligned, self.width = None, False, self._capacity
        self._arrange(always_gathers=True)  # One form of the step, and so one compilation.

    def slots_of(self, replies_N: Ints) -> Ints:
        order_R = self.replies_R.argsort()
        return order_R[np.searchsorted(self.replies_R, replies_N, sorter=order_R)]

    def next_places(self, slots_N: Ints) -> tuple[Ints, Ints]:
        """The offset in its slot, and the position, of each one's next token."""
        offsets_N, owners_N = self.lengths_R[slots_N], self.owners_R[self.replies_R[slots_N]]
        return offsets_N, self.next_positions_P[owners_N] + offsets_N

    def attend(
        self, how: Attention, query_THC: Tensor, key_TJC: Tensor, value_TJC: Tensor
    ) -> Tensor:
        output_RHLC = cached_attention(
            replace(how, layer=None),
            self._grid,
            self._hidden(how.window),
            self._feed.by_head(query_THC) if self._feed else query_THC[:, :, None],
            *self._prompts[how.layer],
            *self._written(how.layer, key_TJC, value_TJC),
        )
        return self._feed.from_heads(output_RHLC) if self._feed else output_RHLC[:, :, 0]

    def recur(self, layer: Any, *inputs: Tensor) -> Tensor:
        state = State(*(each[: len(self.replies_R)] for each in self._states[layer]))
        if not self._feed:
            return advance(layer, state, *inputs)
        output_THC, left = scan(layer, self._feed, state, *inputs)
        self._states[layer] = [each.contiguous() for each in left]
        return output_THC

    def _written(self, layer: object, *new: Tensor) -> Iterator[Tensor]:
        """The open replies' keys and values, with this pass's."""
        for held, states_TJC in zip(self._own[layer], new, strict=True):
            used = held[: len(self.replies_R), :, : self.width]
            if self.is_aligned:
                used[:, :, -1] = states_TJC
            else:
                held[self._slots_T, :, self._offsets_T] = states_TJC
            yield used

    def _hidden(self, window: int | None) -> Tensor | None:
        """(R, 1, L, K): which of the prompt's keys, and then of its own, a query does not see."""
        longest = int(self.lengths_P.max())
        is_even = self.is_aligned and self.lengths_P.min() == longest
        if is_even and (window or np.inf) >= longest + self.width:
            return None
        if window not in self._masks:
            # Keys are placed by how far they lie after the prompt's end.
            prompt_RK = torch.arange(longest, device=self.device) - self._prompt_lengths_R[:, None]
            own_RK = torch.arange(self.width, device=self.device).expand(len(prompt_RK), -1)
            distances = self._offsets_RL[..., None] - torch.cat([prompt_RK, own_RK], 1)[:, None]
            is_padding = torch.cat([prompt_RK >= 0, own_RK < 0], dim=1)[:, None]
            hidden = is_padding | (distances < 0)
            if window:  # A padded query may lie far past its row's end, and must see something.
                hidden |= distances >= window
                hidden &= ~hidden.all(dim=-1, keepdim=True)
            self._masks[window] = hidden[:, None]
        return self._masks[window]

    def _arrange(self, *, always_gathers: bool = False) -> None:
        cells_R = self._cells_R[self.replies_R]
        slots_G = np.zeros(len(self.lengths_P) * self._group, np.int64)
        slots_G[cells_R] = np.arange(len(cells_R))
        places = (torch.as_tensor(each, device=self.device) for each in (cells_R, slots_G))
        is_whole = len(cells_R) == len(slots_G) and not always_gathers
        self._grid = _Grid(self._group) if is_whole else _Grid(self._group, *places)
        lengths_R = self.lengths_P[self.owners_R[self.replies_R]]
        self._prompt_lengths_R = torch.as_tensor(lengths_R, device=self.device)

    def _grown(self, width: int | None = None) -> int:
        """The capacity for `width` tokens in a slot, by default one more than any has."""
        width = width or int(self.lengths_R.max()) + 1
        ample = width - 1 + max(self.least_growth, int(GROWTH * width))
        return max(width, min(ample, self._longest_start + self._max_tokens))

    def _resize(self, capacity: int) -> None:
        """Also gives up the slots of finished replies."""
        count, kept = len(self.replies_R), min(capacity, self._capacity)
        for pair in self._own.values():
            for index, old in enumerate(pair):
                pair[index] = old.new_zeros(count, old.shape[1], capacity, old.shape[3])
                pair[index][:, :, :kept] = old[:count, :, :kept]
        if count < self.slots:
            self._states = {n: [s[:count].clone() for s in own] for n, own in self._states.items()}
        self.slots, self._capacity = count, capacity


class _Grid(NamedTuple):
    """Against the prompts, replies form a grid with a row of `group` cells for each prompt."""

    group: int
    cells_R: Tensor | None = None
    """None if every cell has its reply, in order."""
    slots_G: Tensor | None = None
    """A cell whose reply has ended repeats the first slot."""

    def by_prompt(self, by_reply: Tensor) -> Tensor:
        """(R, J, Q, …) to (P, J, G × Q, …)."""
        grid = by_reply if self.slots_G is None else by_reply.index_select(0, self.slots_G)
        return grid.unflatten(0, (-1, self.group)).transpose(1, 2).flatten(2, 3)

    def by_reply(self, by_prompt: Tensor) -> Tensor:
        grid = by_prompt.unflatten(2, (self.group, -1)).transpose(1, 2).flatten(0, 1)
        return grid if self.cells_R is None else grid.index_select(0, self.cells_R)


def cached_attention(
    how: Attention, grid: _Grid, hidden: Tensor | None, query_RHLC: Tensor, *states: Tensor
) -> Tensor:
    """Scores the prompt for a whole group in one multiplication, and each reply's own keys
    apart."""
    prompt_keys, prompt_values, keys, values = states
    # (R, J, H / J × L, C): the heads that share a key head act as its queries.
    query = query_RHLC.reshape(len(keys), keys.shape[1], -1, keys.shape[3])
    parts = [grid.by_reply(_scores(grid.by_prompt(query), prompt_keys)), _scores(query, keys)]
    scores = how.capped(torch.cat(parts, dim=-1).mul_(how.scale))
    by_head = scores.view(*query_RHLC.shape[:3], -1)
    if hidden is not None:
        by_head.masked_fill_(hidden, -torch.inf)
    shares = by_head.softmax(dim=-1)
    if how.sinks_H is not None:
        shares *= (by_head.logsumexp(-1, keepdim=True) - how.sinks_H[:, None, None]).sigmoid()
    widths = [prompt_keys.shape[2], keys.shape[2]]
    on_prompt, on_own = shares.view_as(scores).to(query.dtype).split(widths, dim=-1)
    output = (on_own @ values).add_(grid.by_reply(grid.by_prompt(on_prompt) @ prompt_values))
    return output.view(*query_RHLC.shape[:3], -1)


class _Filling:
    def __init__(self, cache: KVCache) -> None:
        self._cache, self._prompts = cache, PromptAttention(cache.lengths_P, cache.device)

    def attend(self, how: Attention, query_THC: Tensor, *states: Tensor) -> Tensor:
        cache, rows = self._cache, self._prompts.rows
        cache._prompts[how.layer] = [rows.by_head(each).contiguous() for each in states]
        cache._own[how.layer] = [
            s.new_zeros(cache.slots, s.shape[1], 0, s.shape[2]) for s in states
        ]
        return self._prompts.attend(how, query_THC, *states)

    def recur(self, layer: Any, *inputs: Tensor) -> Tensor:
        output_THC, left = scan(layer, self._prompts.rows, None, *inputs)
        owners_R = torch.as_tensor(self._cache.owners_R, device=output_THC.device)
        self._cache._states[layer] = [each.index_select(0, owners_R) for each in left]
        return output_THC


def _scores(query: Tensor, keys: Tensor) -> Tensor:
    """In float32, as the trainer's kernels keep them. Only CUDA does that without a copy."""
    if query.dtype == torch.float32:
        return query @ keys.mT
    with torch.autocast(query.device.type, enabled=False):
        if not query.is_cuda:
            return query.float() @ keys.float().mT
        scores = torch.bmm(query.flatten(0, 1), keys.flatten(0, 1).mT, out_dtype=torch.float32)
    return scores.unflatten(0, query.shape[:2])


def _taken(layers: Layers, index: int, length: int | None = None) -> Layers:
    return {name: [s[index, :, :length].clone() for s in own] for name, own in layers.items()}


def _stacked(rows: Sequence[Layers]) -> Layers:
    """Pads the second axis of each row's tensors."""

    def stack(tensors: Sequence[Tensor]) -> Tensor:
        swapped = [each.transpose(0, 1) for each in tensors]
        padded = torch.nn.utils.rnn.pad_sequence(swapped, batch_first=True)
        return padded.transpose(1, 2).contiguous()

    return {
        name: [stack(each) for each in zip(*(row[name] for row in rows), strict=True)]
        for name in rows[0]
    }
