"""The seam through which a stock `transformers` model attends over a shared prompt.

The model sees one row of packed tokens and their positions. Its attention layers call `_attend`,
which hands the queries, keys and values to a layout that knows which tokens belong together.
Further axes: H heads, J key-value heads, C channels of a head, R replies, L a padded length.

On a CPU, replies attend to their prompt and to themselves apart, and the results are merged, so no
reply gets a copy of its prompt's keys. That needs each softmax's normaliser, which torch returns
only from its own kernels.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from divsearch.core.arrays import Bools, Ints

SHARED_ATTENTION = "divsearch_shared"
UNSUPPORTED_ARGUMENTS = ("sliding_window", "softcap", "s_aux")

FORWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward


class Layout(Protocol):
    def attend(
        self, layer: object, query_THC: Tensor, key_TJC: Tensor, value_TJC: Tensor, scale: float
    ) -> Tensor:
        """The output for each packed token, as (T, H, C)."""


def packed_logits(
    model: Any,
    layout: Layout,
    tokens_T: Tensor,
    positions_T: Tensor,
    keep: Tensor | int = 0,
    **pixels: Tensor,
) -> Tensor:
    """The logits at the packed indices `keep`; 0 keeps them all. Positions may be (3, T)."""
    output = model(
        input_ids=tokens_T[None],
        position_ids=positions_T.unsqueeze(-2),
        **pixels,
        logits_to_keep=keep,
        use_cache=False,
        shared_layout=layout,
    )
    return output.logits[0]


def _attend(
    module: object,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    shared_layout: Layout,
    scaling: float | None = None,
    **arguments: Any,
) -> tuple[Tensor, None]:
    if used := [name for name in UNSUPPORTED_ARGUMENTS if arguments.get(name) is not None]:
        raise NotImplementedError(f"its attention uses {used[0]}")
    # Under autocast the rotary embedding promotes queries and keys, and leaves values alone.
    packed = [states[0].transpose(0, 1).to(value.dtype) for states in (query, key, value)]
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    return shared_layout.attend(module, packed[0], packed[1], packed[2], scale)[None], None


AttentionInterface.register(SHARED_ATTENTION, _attend)


def padded_indices(lengths_N: Ints, first: int = 0) -> tuple[Ints, Bools]:
    """For sequences packed from index `first`: each one's indices as a row, and which are real."""
    offsets_L = np.arange(lengths_N.max(initial=0))
    real_NL = offsets_L < lengths_N[:, None]
    starts_N = first + np.cumsum(lengths_N) - lengths_N
    return np.where(real_NL, starts_N[:, None] + offsets_L, 0), real_NL


def gather_rows(states_THC: Tensor, indices_NL: Tensor) -> Tensor:
    """Packed states as padded rows, in attention's (N, H, L, C) order."""
    rows = states_THC.index_select(0, indices_NL.flatten())
    return rows.unflatten(0, indices_NL.shape).transpose(1, 2)


class Sequences:
    """Packed sequences that each attend to the keys at `key_indices_NL`, causally unless masked."""

    def __init__(
        self,
        indices_NL: Ints,
        real_NL: Bools,
        device: torch.device,
        keys: tuple[Ints, Tensor] | None = None,
    ) -> None:
        self.indices_NL = torch.as_tensor(indices_NL, device=device)
        self._real = torch.as_tensor(np.flatnonzero(real_NL), device=device)
        self._key_indices = (
            self.indices_NL if keys is None else torch.as_tensor(keys[0], device=device)
        )
        self._mask = None if keys is None else keys[1]

    def attend(self, query_THC: Tensor, key_TJC: Tensor, value_TJC: Tensor, scale: float) -> Tensor:
        repeats = query_THC.shape[1] // key_TJC.shape[1]
        if repeats > 1 and query_THC.device.type != "cpu":  # Its masked kernel needs equal heads.
            key_TJC = key_TJC.repeat_interleave(repeats, dim=1)
            value_TJC = value_TJC.repeat_interleave(repeats, dim=1)
        output_NHLC = torch.nn.functional.scaled_dot_product_attention(
            gather_rows(query_THC, self.indices_NL),
            gather_rows(key_TJC, self._key_indices),
            gather_rows(value_TJC, self._key_indices),
            attn_mask=self._mask,
            is_causal=self._mask is None,
            scale=scale,
            enable_gqa=key_TJC.shape[1] < query_THC.shape[1],
        )
        return output_NHLC.transpose(1, 2).flatten(0, 1).index_select(0, self._real)


class _Rows:
    """Packed sequences, from index `first`, as padded rows and back."""

    def __init__(self, lengths_N: Ints, first: int = 0) -> None:
        indices_NL, real_NL = padded_indices(lengths_N)
        self._span = slice(first, first + int(lengths_N.sum()))
        self._indices_NL, self.real_NL = torch.as_tensor(indices_NL), torch.as_tensor(real_NL)
        self._real = None if real_NL.all() else torch.as_tensor(np.flatnonzero(real_NL))

    def padded(self, packed_THC: Tensor) -> Tensor:
        if self._real is None:
            return packed_THC[self._span].unflatten(0, self.real_NL.shape).transpose(1, 2)
        return gather_rows(packed_THC[self._span], self._indices_NL)

    def packed(self, padded_NHLC: Tensor) -> Tensor:
        every = padded_NHLC.transpose(1, 2).flatten(0, 1)
        return every if self._real is None else every.index_select(0, self._real)


@dataclass(frozen=True)
class _Part:
    queries: _Rows
    keys: _Rows
    arguments: dict[str, Any]

    def inputs(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        return [self.queries.padded(query), self.keys.padded(key), self.keys.padded(value)]


class MergedReplies:
    def __init__(self, lengths_P: Ints, lengths_R: Ints, owners_R: Ints) -> None:
        """The packed row holds the prompts, and then the replies in their prompts' order."""
        self._first = int(lengths_P.sum())
        prompts, replies = _Rows(lengths_P), _Rows(lengths_R[lengths_R > 0])
        groups = _Rows(np.bincount(owners_R, lengths_R, len(lengths_P)).astype(np.int64))
        own = _Rows(lengths_R[lengths_R > 0], self._first)
        padding = torch.where(prompts.real_NL, 0.0, -torch.inf)[:, None, None]
        self._parts = (
            _Part(groups, prompts, {"is_causal": False, "attn_mask": padding}),
            _Part(replies, own, {"is_causal": True, "attn_mask": None}),
        )

    def attend(self, query_THC: Tensor, key_TJC: Tensor, value_TJC: Tensor, scale: float) -> Tensor:
        """The outputs of the replies' tokens."""
        states = (query_THC[self._first :], key_TJC, value_TJC)
        return _Merge.apply(self._parts, scale, *(each.float() for each in states)).to(
            value_TJC.dtype
        )


class _Merge(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, parts: tuple[_Part, _Part], scale: float, *states: Tensor) -> Tensor:
        outputs, normalisers = [], []
        for part in parts:
            output, normaliser = FORWARD(*part.inputs(*states), scale=scale, **part.arguments)
            outputs.append(part.queries.packed(output))
            normalisers.append(part.queries.packed(normaliser[..., None]))
        whole_TH1 = torch.logaddexp(*normalisers)
        merged_THC = torch.lerp(outputs[0], outputs[1], (normalisers[1] - whole_TH1).exp())
        context.parts, context.scale = parts, scale
        context.save_for_backward(merged_THC, whole_TH1, *states)
        return merged_THC

    @staticmethod
    def backward(context: Any, gradient_THC: Tensor) -> tuple[Tensor | None, ...]:
        """Given the merged output and normaliser, each part's own backward gives its true share."""
        merged_THC, whole_TH1, *states = context.saved_tensors
        found = []
        for part in context.parts:
            rows = part.queries
            real = rows.real_NL[:, None, :, None]
            query, key, value = BACKWARD(
                rows.padded(gradient_THC) * real,
                *part.inputs(*states),
                rows.padded(merged_THC),
                # Padding has another row's normaliser, under which its weights could overflow.
                rows.padded(whole_TH1).masked_fill(~real, torch.inf)[..., 0],
                0.0,
                scale=context.scale,
                **part.arguments,
            )
            found.append((rows.packed(query), part.keys.packed(key), part.keys.packed(value)))
        queries, keys, values = zip(*found, strict=True)
        return None, None, torch.add(*queries), torch.cat(keys), torch.cat(values)
