"""Attention over whole prompts and replies, with gradients.

On a CPU, replies attend to their prompt and to themselves apart, and the results are merged, so no
reply gets a copy of its prompt's keys. That needs each softmax's normaliser, which torch returns
only from its own kernels. No kernel caps its scores, so there they are written out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from divsearch.core.arrays import Ints
from divsearch.models.shared_prompt.layout import Attention, Rows

FORWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward

MERGING_DEVICES = ("cpu",)
UNSEEN = -1e30
"""The score of a key out of sight. It is finite, since a query may see none of a part's keys."""
MOST_SCORES = {"cpu": 1 << 22, "cuda": 1 << 27}


@dataclass(frozen=True)
class _Part:
    """Rows of queries, and the keys that each row attends to."""

    queries: Rows
    keys: Rows
    ahead_NL: Tensor | None = None
    """How far each query lies after its row's first key. None if they are the same tokens."""
    _masks: dict[int | None, dict[str, Any]] = field(default_factory=dict)

    def inputs(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        return [self.queries.by_head(query), self.keys.by_head(key), self.keys.by_head(value)]

    def sees(self, window: int | None, some: slice = slice(None)) -> Tensor:
        """(N, 1, L, K) or what broadcasts to it, for `some` of each row's queries."""
        real_NK = self.keys.real_NL
        offsets_K = torch.arange(real_NK.shape[1], device=real_NK.device)
        if self.ahead_NL is None:
            distances = offsets_K[some, None] - offsets_K
            return ((distances >= 0) & (distances < (window or len(offsets_K))))[None, None]
        if window is None:
            return real_NK[:, None, None]
        return (real_NK[:, None] & (self.ahead_NL[:, some, None] - offsets_K < window))[:, None]

    def masking(self, window: int | None) -> dict[str, Any]:
        """A kernel's arguments."""
        if self.ahead_NL is None and (window or np.inf) >= self.keys.real_NL.shape[1]:
            return {"is_causal": True, "attn_mask": None}
        if window not in self._masks:
            sees = self.sees(window)
            mask = None if sees.all() else torch.where(sees, 0.0, UNSEEN)
            self._masks[window] = {"is_causal": False, "attn_mask": mask}
        return self._masks[window]


class PromptAttention:
    """Packed sequences that each attend to their own past."""

    def __init__(self, lengths_P: Ints, device: torch.device) -> None:
        self.rows = Rows(lengths_P, device)
        self._part = _Part(self.rows, self.rows)

    def attend(self, how: Attention, *states: Tensor) -> Tensor:
        if how.softcap or how.sinks_H is not None:
            return _merged([self._part], how, *(each[self.rows.span] for each in states))
        is_causal = self._part.masking(how.window)["is_causal"]
        sees = None if is_causal else self._part.sees(how.window)
        return self.rows.from_heads(_fused(how, sees, *self._part.inputs(*states)))


class ReplyAttention:
    """They follow the prompts in the row, in the same order. Each attends to its own prompt."""

    def __init__(
        self, lengths_P: Ints, lengths_R: Ints, owners_R: Ints, device: torch.device
    ) -> None:
        self._first = int(lengths_P.sum())
        self.rows = Rows(lengths_R, device, self._first)
        self.owners_R = torch.as_tensor(owners_R, device=device)
        groups = Rows(np.bincount(owners_R, lengths_R, len(lengths_P)).astype(np.int64), device)
        offsets_T = np.nonzero(np.arange(lengths_R.max()) < lengths_R[:, None])[1]
        ahead_T = torch.as_tensor(lengths_P[owners_R].repeat(lengths_R) + offsets_T, device=device)
        self._to_prompt = _Part(groups, Rows(lengths_P, device), groups.padded(ahead_T))
        self._to_own = _Part(Rows(lengths_R, device), self.rows)
        self._ahead_RL = self._to_own.queries.padded(ahead_T)

    def attend(
        self, how: Attention, query_THC: Tensor, key_TJC: Tensor, value_TJC: Tensor
    ) -> Tensor:
        """The outputs of the replies' tokens."""
        if query_THC.device.type in MERGING_DEVICES or how.softcap or how.sinks_H is not None:
            parts = [self._to_prompt, self._to_own]
            return _merged(parts, how, query_THC[self._first :], key_TJC, value_TJC)
        # One fused kernel, on keys gathered for each reply.
        prompts, own, count = self._to_prompt.keys, self.rows, len(self.owners_R)
        keys, values = (
            torch.cat([prompts.by_head(each)[self.owners_R], own.by_head(each)], dim=2)
            for each in (key_TJC, value_TJC)
        )
        sees_own = self._to_own.sees(how.window).expand(count, -1, -1, -1)
        real_RK = prompts.real_NL[self.owners_R]
        distances = self._ahead_RL[..., None] - torch.arange(real_RK.shape[1], device=keys.device)
        sees_prompt = real_RK[:, None] & (distances < (how.window or np.inf))
        sees = torch.cat([sees_prompt[:, None], sees_own], dim=-1)
        return own.from_heads(_fused(how, sees, own.by_head(query_THC), keys, values))


def _fused(how: Attention, sees: Tensor | None, query: Tensor, *states: Tensor) -> Tensor:
    repeats = query.shape[1] // states[0].shape[1]
    if repeats > 1 and query.device.type != "cpu":  # Its masked kernel needs equal heads.
        states = tuple(each.repeat_interleave(repeats, dim=1) for each in states)
    return torch.nn.functional.scaled_dot_product_attention(
        query,
        states[0],
        states[1],
        attn_mask=sees,
        is_causal=sees is None,
        scale=how.scale,
        enable_gqa=states[0].shape[1] < query.shape[1],
    )


def _merged(parts: Sequence[_Part], how: Attention, *states: Tensor) -> Tensor:
    """The parts have the same queries, and between them all of the keys in order."""
    exact = [each.float() for each in states]
    with torch.autocast(states[0].device.type, enabled=False):
        if states[0].device.type in MERGING_DEVICES and not how.softcap:
            merged_THC = _Merge.apply(parts, how, how.sinks_H, *exact)
        else:
            found = [_written_out(part, how, *part.inputs(*exact)) for part in parts]
            merged_THC, _ = _merge(parts, found, how.sinks_H)
    return merged_THC.to(states[0].dtype)


def _merge(
    parts: Sequence[_Part], found: Sequence[Sequence[Tensor]], sinks_H: Tensor | None
) -> tuple[Tensor, Tensor]:
    """From each part's padded output and log-normaliser, the packed ones of a single softmax."""
    pairs = [
        (part.queries.from_heads(output), part.queries.from_heads(normaliser[..., None]))
        for part, (output, normaliser) in zip(parts, found, strict=True)
    ]
    merged_THC, whole_TH1 = pairs[0]
    if sinks_H is not None:
        pairs.append((merged_THC.new_zeros(()), sinks_H.float()[:, None]))
    for output, normaliser in pairs[1:]:
        whole_TH1 = torch.logaddexp(whole_TH1, normaliser)
        merged_THC = torch.lerp(merged_THC, output, (normaliser - whole_TH1).exp())
    return merged_THC, whole_TH1


def _written_out(
    part: _Part, how: Attention, query: Tensor, key: Tensor, value: Tensor
) -> tuple[Tensor, Tensor]:
    """A few queries at a time, whose scores the backward pass makes again."""

    def attend(some: slice, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        grouped = (query[:, :, some] * how.scale).unflatten(1, (key.shape[1], -1))
        scores = (grouped.flatten(2, 3) @ key.mT).unflatten(2, grouped.shape[2:4])
        scores = torch.where(part.sees(how.window, some)[:, None], how.capped(scores), UNSEEN)
        output = (scores.softmax(dim=-1).flatten(2, 3) @ value).unflatten(2, grouped.shape[2:4])
        return torch.cat([output, scores.logsumexp(dim=-1, keepdim=True)], dim=-1).flatten(1, 2)

    most = MOST_SCORES.get(query.device.type, MOST_SCORES["cpu"])
    size = max(16, most // (len(query) * query.shape[1] * key.shape[2]))
    again = partial(checkpoint, attend, use_reentrant=False) if query.requires_grad else attend
    starts = range(0, query.shape[2], size)
    joined = torch.cat([again(slice(at, at + size), query, key, value) for at in starts], dim=2)
    return joined[..., :-1], joined[..., -1]


class _Merge(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, parts: Sequence[_Part], how: Attention, sinks_H: Tensor, *states: Tensor
    ) -> Tensor:
        found = [
            FORWARD(*p.inputs(*states), scale=how.scale, **p.masking(how.window)) for p in parts
        ]
        merged_THC, whole_TH1 = _merge(parts, found, sinks_H)
        context.parts, context.how = parts, how
        context.save_for_backward(merged_THC, whole_TH1, sinks_H, *states)
        return merged_THC

    @staticmethod
    def backward(context: Any, gradient_THC: Tensor) -> tuple[Tensor | None, ...]:
        """Given the merged output and normaliser, each part's own backward gives its true share."""
        merged_THC, whole_TH1, sinks_H, *states = context.saved_tensors
        found, how = [], context.how
        for part in context.parts:
            rows = part.queries
            gradient, whole = rows.by_head(gradient_THC), rows.by_head(whole_TH1)
            if not rows.is_full:
                real = rows.real_NL[:, None, :, None]
                # Padding has another row's normaliser, under which its weights could overflow.
                gradient, whole = gradient * real, whole.masked_fill(~real, torch.inf)
            query, key, value = BACKWARD(
                gradient,
                *part.inputs(*states),
                rows.by_head(merged_THC),
                whole[..., 0],
                0.0,
                scale=how.scale,
                **part.masking(how.window),
            )
            found.append((rows.from_heads(query), *map(part.keys.from_heads, (key, value))))
        queries, keys, values = zip(*found, strict=True)
        of_sinks = None
        if sinks_H is not None:
            shares_TH = (sinks_H - whole_TH1[..., 0]).exp()
            of_sinks = -(shares_TH * (gradient_THC * merged_THC).sum(dim=-1)).sum(dim=0)
        return (
            None,
            None,
            of_sinks,
            sum(queries[1:], queries[0]),
            torch.cat(keys),
            torch.cat(values),
        )
