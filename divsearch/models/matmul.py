"""Faster matrix products on a CPU: choosing the kernel, and weights packed for decoding.

An ordinary product lays its weights out for MKL again each time, which for a few rows is most of
its work.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

FEWEST_WEIGHTS = 1 << 16
"""A smaller layer's product costs less than any shortcut to it."""
FEW_ROWS = range(4, 65)
STEADY_PASSES = 4
"""Packing costs several passes, so it waits until the number of rows has settled."""


def product(layer: nn.Linear, inputs: Tensor, outputs: Callable[[], Tensor]) -> Tensor:
    """`layer(inputs)`, given a way to its value. For `backward`, and not for `autograd.grad`."""
    return _Product.apply(inputs, layer.weight, layer.bias, layer, outputs)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, *others: Any) -> Tensor:
        *_, context.layer, outputs = others
        context.save_for_backward(inputs)
        return outputs()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, needs = context.layer.weight, context.needs_input_grad
        rows, inputs = gradient.flatten(0, -2), context.saved_tensors[0].flatten(0, -2)
        if needs[1] and weight.grad is None:
            weight.grad = rows.T @ inputs
        elif needs[1]:  # A new matrix of this size would cost more to make than to fill.
            weight.grad.addmm_(rows.T, inputs)
        of_inputs = gradient @ weight if needs[0] else None
        return of_inputs, None, rows.sum(dim=0) if needs[2] else None, None, None


def large_linears(model: nn.Module) -> list[nn.Linear]:
    return [
        m for m in model.modules() if type(m) is nn.Linear and m.weight.numel() >= FEWEST_WEIGHTS
    ]


@dataclass
class _Copy:
    """It serves only the number of rows that it was made for, so fewer are padded."""

    weight: Tensor | None = None
    rows: int = 0
    last_rows: int = 0
    passes: int = 0
    """Those in a row that have had `last_rows`."""

    def serves(self, rows: int) -> bool:
        return 0.75 * self.rows <= rows <= self.rows


class PackedWeights:
    def __init__(self, model: nn.Module) -> None:
        self._copies: dict[nn.Linear, _Copy] | None = None
        has_kernel = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
        layers = large_linears(model) if has_kernel else []
        self.bytes = sum(4 * layer.weight.numel() for layer in layers)
        for layer in layers:
            layer.forward = partial(self._product, layer)  # type: ignore[method-assign]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """For a block with no gradients, in which the weights do not change."""
        self._copies = defaultdict(_Copy)
        try:
            yield
        finally:
            self._copies = None

    def _product(self, layer: nn.Linear, inputs: Tensor) -> Tensor:
        rows = inputs.numel() // layer.in_features
        if self._copies is None or rows not in FEW_ROWS:
            return nn.functional.linear(inputs, layer.weight, layer.bias)
        copy = self._copies[layer]
        copy.passes, copy.last_rows = copy.passes + 1 if rows == copy.last_rows else 1, rows
        if not copy.serves(rows) and copy.passes >= STEADY_PASSES:
            copy.rows, copy.weight = (
                rows,
                torch.ops.mkl._mkl_reorder_linear_weight(layer.weight, rows),
            )
        if not copy.serves(rows):
            return nn.functional.linear(inputs, layer.weight, layer.bias)
        flat = inputs.flatten(0, -2)
        padded = flat if rows == copy.rows else nn.functional.pad(flat, (0, 0, 0, copy.rows - rows))
        outputs = torch.ops.mkl._mkl_linear(
            padded, copy.weight, layer.weight, layer.bias, copy.rows
        )
        return outputs[:rows].unflatten(0, inputs.shape[:-1])
