"""Faster matrix products on a CPU: a kernel for decoding, and gradients that add up in place.

An ordinary product first copies its weights into a layout of its own, which for a few rows is half
of its work. With the factors swapped, oneDNN copies the rows, and reads the weights where they lie.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

FEWEST_WEIGHTS = 1 << 16
"""A smaller layer's product costs less than any shortcut to it."""
FEW_ROWS = range(4, 33)
LANES = 8
"""Rows are padded to whole vectors, which also leaves oneDNN few shapes to make code for."""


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


def speed_up(model: nn.Module) -> None:
    """For a float32 model on a CPU."""
    layers = large_linears(model)
    if torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available():  # On x86.
        for layer in layers:
            layer.forward = partial(_linear, layer)  # type: ignore[method-assign]
    for table in model.modules():
        # A tied head has made the gradient dense by then, so only the rows read need be added.
        if isinstance(table, nn.Embedding) and any(table.weight is each.weight for each in layers):
            table.sparse = True


def _linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    rows = inputs.numel() // layer.in_features
    if torch.is_grad_enabled() or rows not in FEW_ROWS:
        return nn.functional.linear(inputs, layer.weight, layer.bias)
    flat = inputs.reshape(rows, -1)
    padded = nn.functional.pad(flat, (0, 0, 0, -rows % LANES)) if rows % LANES else flat
    turned = torch.ops.mkldnn._linear_pointwise(layer.weight, padded, None, "none", [], "")
    outputs = turned.T[:rows].contiguous()
    if layer.bias is not None:
        outputs += layer.bias
    return outputs.view(*inputs.shape[:-1], -1)
