"""Decoding the replies of a group against one copy of its prompt's keys and values.

On a GPU the shapes are fixed, so that each step replays as one graph. Otherwise its thousands of
small kernels wait on Python. Every reply is then fed at every step, finished or not, and sees a
window of its cache that doubles as the replies grow.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from divsearch.core.console import warn
from divsearch.core.errors import describe
from divsearch.models.shared_prompt.attention import (
    Sequences,
    gather_rows,
    packed_logits,
    padded_indices,
)
from divsearch.models.vision.prompts import ImageInputs

FIRST_WINDOW = 128

Step = Callable[[], Tensor]


class SharedDecoder:
    """Reply r answers prompt r // samples. Call `start`, then `advance` once for each token."""

    def __init__(
        self,
        model: Any,
        prompts: Sequence[Sequence[int]],
        samples: int,
        max_tokens: int,
        device: torch.device,
    ) -> None:
        self._model, self._samples, self._max_tokens = model, samples, max_tokens
        lengths_P = np.array([len(prompt) for prompt in prompts])
        indices_PL, real_PL = padded_indices(lengths_P)
        self._prompts = Sequences(indices_PL, real_PL, device)
        self._tokens_T = torch.tensor(list(chain.from_iterable(prompts)), device=device)
        self._images = ImageInputs.of(prompts, device)
        self._positions_T, self._next_positions_P = (
            torch.as_tensor(each, device=device)
            for each in self._images.packed_positions(lengths_P)
        )
        self._lengths_P = torch.as_tensor(lengths_P, device=device)
        self._padding = None if real_PL.all() else torch.as_tensor(~real_PL, device=device)
        self.rows = torch.arange(len(prompts) * samples, device=device)
        """The reply that each slot of the reply cache holds, and each packed token belongs to."""
        self._fed, self._is_whole = 0, True
        self._prompt_cache: dict[object, list[Tensor]] = {}
        self._reply_cache: dict[object, list[Tensor]] = {}

    def start(self) -> Tensor:
        """Every reply's first logits."""
        ends_P = self._lengths_P.cumsum(0) - 1
        logits_PV = packed_logits(
            self._model, self, self._tokens_T, self._positions_T, ends_P, **self._images.pixels
        )
        return logits_PV.repeat_interleave(self._samples, dim=0)

    def advance(self, rows: Tensor, tokens: Tensor) -> Tensor:
        """The next logits of the replies in `rows`, which ascend. The rest have ended for good."""
        if len(rows) < len(self.rows):
            self._keep_only(rows)
        order = torch.searchsorted(rows, self.rows)
        positions = self._next_positions_P[self.rows // self._samples] + self._fed
        self._fed += 1
        return packed_logits(self._model, self, tokens[order], positions, order.argsort())

    def _keep_only(self, rows: Tensor) -> None:
        """Moves the last open replies into the slots of finished ones, and forgets the tail."""
        is_open, count = (self.rows[:, None] == rows).any(dim=1), len(rows)
        holes = (~is_open[:count]).nonzero()[:, 0]
        movers = is_open[count:].nonzero()[:, 0] + count
        self.rows[holes] = self.rows[movers]
        self.rows, self._is_whole = self.rows[:count], False
        for cache in chain.from_iterable(self._reply_cache.values()):
            cache[holes, :, : self._fed] = cache[movers, :, : self._fed]

    def attend(
        self, layer: object, query_THC: Tensor, key_TJC: Tensor, value_TJC: Tensor, scale: float
    ) -> Tensor:
        if self._fed:
            return self._attend_step(layer, query_THC * scale, key_TJC, value_TJC)
        replies, indices_PL = len(self.rows), self._prompts.indices_NL
        states = (key_TJC, value_TJC)
        self._prompt_cache[layer] = [gather_rows(s, indices_PL).contiguous() for s in states]
        self._reply_cache[layer] = [
            s.new_zeros(replies, s.shape[1], self._max_tokens, s.shape[2]) for s in states
        ]
        return self._prompts.attend(query_THC, key_TJC, value_TJC, scale)

    def _attend_step(
        self, layer: object, query_THC: Tensor, key_TJC: Tensor, value_TJC: Tensor
    ) -> Tensor:
        """Scores the prompt for a whole group in one product, each reply apart, and merges."""
        prompt_keys, prompt_values = self._prompt_cache[layer]
        own_keys, own_values, unwritten = self._own_states(layer, key_TJC, value_TJC)
        # (R, J, H / J, C): the heads that share a key head act as its queries.
        query = query_THC.unflatten(1, (key_TJC.shape[1], -1))

        to_prompt = self._by_prompt(query) @ prompt_keys.mT
        if self._padding is not None:
            to_prompt.masked_fill_(self._padding[:, None, None], -torch.inf)
        to_own = query @ own_keys.mT
        to_own = to_own if unwritten is None else to_own.masked_fill_(unwritten, -torch.inf)
        scores = torch.cat([self._by_reply(to_prompt), to_own], dim=-1)
        shares = scores.softmax(dim=-1, dtype=torch.float32).to(query.dtype)
        on_prompt, on_own = shares.split([prompt_keys.shape[2], own_keys.shape[2]], dim=-1)
        output = self._by_reply(self._by_prompt(on_prompt) @ prompt_values) + on_own @ own_values
        return output.flatten(1, 2)

    def _own_states(
        self, layer: object, key_TJC: Tensor, value_TJC: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Each reply's keys and values, with the new ones, and a mask of any that are unwritten."""
        keys, values = (
            cache[: len(self.rows), :, : self._fed] for cache in self._reply_cache[layer]
        )
        keys[:, :, -1], values[:, :, -1] = key_TJC, value_TJC
        return keys, values, None

    def _by_prompt(self, by_reply: Tensor) -> Tensor:
        """(R, J, Q, …) to (P, J, G × Q, …), with zeros for the finished replies."""
        _, key_heads, queries, last = by_reply.shape
        grid = by_reply
        if not self._is_whole:
            grid = by_reply.new_zeros(
                len(self._lengths_P) * self._samples, key_heads, queries, last
            )
            grid.index_copy_(0, self.rows, by_reply)
        return grid.unflatten(0, (-1, self._samples)).transpose(1, 2).flatten(2, 3)

    def _by_reply(self, by_prompt: Tensor) -> Tensor:
        grid = by_prompt.unflatten(2, (self._samples, -1)).transpose(1, 2).flatten(0, 1)
        return grid if self._is_whole else grid.index_select(0, self.rows)


def cuda_graph(step: Step) -> Step:
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # Libraries set themselves up on a stream's first use.
        step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph, stream=side):
        logits_RV = step()

    def replay() -> Tensor:
        graph.replay()
        return logits_RV

    return replay


class GraphedDecoder(SharedDecoder):
    def __init__(
        self,
        model: Any,
        prompts: Sequence[Sequence[int]],
        samples: int,
        max_tokens: int,
        device: torch.device,
        capture: Callable[[Step], Step] = cuda_graph,
    ) -> None:
        super().__init__(model, prompts, samples, max_tokens, device)
        self._capture = capture
        self._tokens_R, self._slot = torch.zeros_like(self.rows), torch.zeros_like(self.rows[:1])
        self._window = 0
        self._step: Step | None = None

    def advance(self, rows: Tensor, tokens: Tensor) -> Tensor:
        self._tokens_R[rows] = tokens
        self._slot.fill_(self._fed)
        self._fed += 1
        if self._step is None or self._fed > self._window:
            self._window = min(self._max_tokens, max(FIRST_WINDOW, 2 * self._window))
            self._step = self._captured()
        return self._step()[rows]

    def _captured(self) -> Step:
        """A step only writes its own slot, so it can be taken again to check the graph."""
        if getattr(self._model, "refuses_graphs", False):
            return self._take_step
        expected_RV = self._take_step().float()
        try:
            replay = self._capture(self._take_step)
            if (replay() - expected_RV).std() <= 0.05 * expected_RV.std():
                return replay
            reason = "it gave other logits"
        except RuntimeError as error:
            reason = describe(error)
        warn(f"this model's decoding cannot be replayed as a graph ({reason}), so it is slower.")
        self._model.refuses_graphs = True
        return self._take_step

    def _take_step(self) -> Tensor:
        positions_R = self._next_positions_P[self.rows // self._samples] + self._slot
        return packed_logits(self._model, self, self._tokens_R, positions_R)

    def _own_states(
        self, layer: object, key_TJC: Tensor, value_TJC: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        keys, values = (
            cache.index_copy_(2, self._slot, new[:, :, None])[:, :, : self._window]
            for cache, new in zip(self._reply_cache[layer], (key_TJC, value_TJC), strict=True)
        )
        return keys, values, torch.arange(self._window, device=keys.device) > self._slot
