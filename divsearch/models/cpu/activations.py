"""An update on a CPU that takes its forward pass from the sampler.

A step's first update learns from the very weights that sampled, so the sampler has already made
every product of its forward pass. They are kept, with each block's output. The update looks the
outputs up. Its backward pass then rebuilds one block at a time around the kept products.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from divsearch.core.arrays import Ints
from divsearch.models.cpu.matmul import large_linears, product
from divsearch.models.prefixes import distinct_tokens
from divsearch.models.token_groups import TokenGroup

Name = tuple[tuple[int, ...], ...]


class ActivationCache:
    """Each layer's outputs, a row for each token fed since the weights last changed."""

    def __init__(self, model: Any, most_bytes: int) -> None:
        widths: dict[nn.Module, int] = {}
        for block in model.modules():
            if isinstance(block, GradientCheckpointingLayer) and (linears := large_linears(block)):
                widths[block] = model.config.get_text_config().hidden_size
                widths |= {layer: layer.out_features for layer in linears}
        for layer in widths:
            wrapper: Any = self._linear if isinstance(layer, nn.Linear) else self._block
            layer.forward = partial(wrapper, layer, layer.forward)
        self._room = most_bytes // (4 * sum(widths.values())) if widths else 0
        # Rows take no memory until they are written, and every step writes the same ones.
        sizes = [self._room * width for width in widths.values()]
        parts = torch.empty(sum(sizes)).split(sizes)
        self._outputs = {
            layer: part.view(self._room, width)
            for (layer, width), part in zip(widths.items(), parts, strict=True)
        }
        self._playing: Tensor | None = None
        self._recording = 0
        self.clear()

    def clear(self) -> None:
        self._length, self.is_full = 0, False
        self._tokens_seen = dict.fromkeys(self._outputs, 0)
        self._places: dict[Name, Ints] = {}

    @contextmanager
    def recording(self, tokens: int) -> Iterator[Ints | None]:
        """For one forward pass. Gives its tokens' places, until a pass finds no room."""
        self.is_full |= self._length + tokens > self._room
        if self.is_full:
            yield None
            return
        self._recording, self._length = tokens, self._length + tokens
        try:
            yield np.arange(self._length - tokens, self._length)
        finally:
            self._recording = 0

    def name(self, places: Ints, prompt: Sequence[int], *reply: Sequence[int]) -> None:
        """Says whose these places are: a prompt's, or those of one of its replies."""
        self._places[tuple(prompt), *map(tuple, reply)] = places

    def holds(self, groups: Sequence[TokenGroup]) -> bool:
        return bool(self._places) and all(name in self._places for name in _names(groups))

    @contextmanager
    def playing(self, groups: Sequence[TokenGroup]) -> Iterator[None]:
        """For one pass forwards and back on the shared path, as usual unless it `holds` them."""
        if self.holds(groups):
            places = np.concatenate([self._places[name] for name in _names(groups)])
            self._playing = torch.as_tensor(places[distinct_tokens(groups).firsts_U])
        try:
            yield
        finally:
            self._playing = None

    def _block(self, block: nn.Module, compute: Any, *inputs: Any, **settings: Any) -> Any:
        others = [*inputs[1:], *settings.values()]
        # Some blocks hand their keys to later ones through a dictionary.
        has_one_input = not any(
            isinstance(o, Mapping) or (isinstance(o, Tensor) and o.requires_grad) for o in others
        )
        if not (has_one_input and self._can_play(block)):
            return self._recorded(block, compute(*inputs, **settings))

        def rebuild(states: Tensor) -> Tensor:
            return compute(states, *inputs[1:], **settings)

        # Under LoRA, nothing that the first block is given asks for a gradient.
        anchor = torch.empty(0, requires_grad=True)
        return _KnownBlock.apply(inputs[0], anchor, partial(self._played, block), rebuild)

    def _linear(self, layer: nn.Linear, compute: Any, inputs: Tensor) -> Tensor:
        if self._can_play(layer):
            return product(layer, inputs, partial(self._played, layer))
        return self._recorded(layer, compute(inputs))

    def _recorded(self, layer: nn.Module, outputs: Any) -> Any:
        if not self._recording:
            return outputs
        rows = self._outputs[layer][self._length - self._recording : self._length]
        # Not every layer meets each token once: an expert does not.
        if isinstance(outputs, Tensor) and outputs.shape == (1, *rows.shape):
            rows.copy_(outputs[0])
            self._tokens_seen[layer] += self._recording
        return outputs

    def _can_play(self, layer: nn.Module) -> bool:
        return self._playing is not None and self._tokens_seen[layer] == self._length

    def _played(self, layer: nn.Module) -> Tensor:
        assert self._playing is not None
        return self._outputs[layer].index_select(0, self._playing)[None]


def _names(groups: Sequence[TokenGroup]) -> list[Name]:
    """In the order of the shared path's row."""
    names: list[Name] = [(tuple(group.prompt),) for group in groups]
    return names + [(tuple(g.prompt), tuple(reply)) for g in groups for reply in g.replies]


class _KnownBlock(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, states: Tensor, _: Tensor, look_up: Callable[[], Tensor], rebuild: Any
    ) -> Tensor:
        context.save_for_backward(states)
        context.rebuild = rebuild
        return look_up()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        states = context.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():
            context.rebuild(states).backward(gradient)
        return states.grad, None, None, None
