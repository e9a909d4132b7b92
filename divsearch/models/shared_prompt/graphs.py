"""Decoding on a GPU, where each step replays as one graph.

Otherwise its thousands of small kernels wait on Python. Shapes are fixed, so every reply is fed at
every step, finished or not, and sees a part of its cache that doubles as the replies grow.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from divsearch.core.arrays import Ints
from divsearch.core.console import warn
from divsearch.core.errors import describe
from divsearch.models.shared_prompt.cache import Cache
from divsearch.models.shared_prompt.decoder import Logits
from divsearch.models.shared_prompt.layout import Packed

FIRST_WIDTH = 128

Step = Callable[[], Tensor]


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


class GraphedSteps:
    """Advances one cohort that has started."""

    def __init__(self, model: Any, cache: Cache, capture: Callable[[Step], Step]) -> None:
        self._model, self._cache, self._capture = model, cache, capture
        self._capacity, cache.width = cache.fix_shapes(), 0
        self._offsets_R = torch.as_tensor(cache.lengths_R - 1, device=cache.device)
        self._starts_R = torch.as_tensor(
            cache.next_positions_P[cache.owners_R], device=cache.device
        )
        self._tokens_R = torch.zeros_like(self._offsets_R)
        self._step: Step = self._take_step

    def advance(self, replies_N: Ints, tokens_N: Ints) -> Logits:
        cache = self._cache
        replies, tokens = (torch.as_tensor(x, device=cache.device) for x in (replies_N, tokens_N))
        self._tokens_R[replies] = tokens
        self._offsets_R += 1
        cache.lengths_R += 1
        if (longest := int(cache.lengths_R.max())) > cache.width:
            cache.width = min(self._capacity, max(FIRST_WIDTH, 2 * (longest - 1)))
            self._step = self._captured()
        return Logits(self._step()[replies])

    def _captured(self) -> Step:
        """A step writes only its own slot, so with the states put back it can be taken again."""
        if getattr(self._model, "refuses_graphs", False):
            return self._take_step
        states = self._cache.recurrent_states
        before = [state.clone() for state in states]

        def trial(work: Callable[[], Any]) -> Any:
            try:
                return work()
            finally:
                for state, kept in zip(states, before, strict=True):
                    state.copy_(kept)

        expected_RV = trial(self._take_step).float()
        try:
            replay = trial(lambda: self._capture(self._take_step))
            if (trial(replay) - expected_RV).std() <= 0.05 * expected_RV.std():
                return replay
            reason = "it gave other logits"
        except RuntimeError as error:
            reason = describe(error)
        warn(f"this model's decoding cannot be replayed as a graph ({reason}), so it is slower.")
        self._model.refuses_graphs = True
        return self._take_step

    def _take_step(self) -> Tensor:
        self._cache.aim(self._offsets_R[:, None], self._offsets_R)
        positions_R = self._starts_R + self._offsets_R
        return Packed(self._cache, self._tokens_R, positions_R).logits(self._model)
