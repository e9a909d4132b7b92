"""Choosing tokens so that a problem's replies depend on each other: stratified, or distinct."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from divsearch.core.arrays import Floats, Ints
from divsearch.core.engine import Rounds
from divsearch.core.seeds import point_of
from divsearch.models.devices import on_device

NARROWEST = 2.0**-24
"""Once a reply is less likely than this, its point has too few bits left to steer it."""
ROUNDING = 4e-6
"""Of a probability that has been through a logarithm in float32."""


def invert(weights_NV: Tensor, points_N: Floats) -> tuple[Tensor, Tensor, Tensor]:
    """The token whose share of [0, 1) holds each point, with the two ends of that share."""
    cumulative_NV = weights_NV.cumsum(dim=-1)
    cumulative_NV = cumulative_NV / cumulative_NV[:, -1:]
    # Rounded down, so that a point is on the same side of every bound as it is in float64.
    rounded_N = points_N.astype(np.float32)
    rounded_N = np.where(rounded_N > points_N, np.nextafter(rounded_N, np.float32(0)), rounded_N)
    targets_N1 = on_device(rounded_N, weights_NV.device)[:, None]
    tokens_N1 = torch.searchsorted(cumulative_NV, targets_N1, right=True)
    tokens_N1 = tokens_N1.clamp_max(weights_NV.shape[1] - 1)  # Only NaN logits reach past the end.
    lows_N1 = cumulative_NV.gather(1, (tokens_N1 - 1).clamp_min(0)) * (tokens_N1 > 0)
    return tokens_N1[:, 0], lows_N1[:, 0], cumulative_NV.gather(1, tokens_N1)[:, 0]


class StratifiedDraws:
    """Arithmetic sampling: a reply is the one whose share of [0, 1) holds its seed's point."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self._points_R, self._widths_R = np.array(list(map(point_of, seeds))), np.ones(len(seeds))

    def aim(self, probs_NV: Tensor, open_N: Ints, draws_N: Floats) -> tuple[Tensor, Floats]:
        """The weights and the points to invert."""
        is_wide_N = self._widths_R[open_N] > NARROWEST
        self._points_R[open_N] = np.where(is_wide_N, self._points_R[open_N], draws_N)
        return probs_NV, self._points_R[open_N]

    def follow(self, open_N: Ints, tokens_N: Ints, *ends: Floats) -> None:
        lows_N, highs_N = np.array(ends, dtype=np.float64)
        within_N = (self._points_R[open_N] - lows_N) / (highs_N - lows_N)
        self._points_R[open_N] = np.minimum(within_N, np.nextafter(1.0, 0))
        self._widths_R[open_N] *= highs_N - lows_N


class _Prefix:
    """The start of some replies that are ruled out, with three probabilities."""

    def __init__(self) -> None:
        self.longer = dict[int, _Prefix]()
        self.chance = 0.0
        """Of its own last token, given the prefix before that."""
        self.untried = 0.0
        """That the next token is not in `longer`."""
        self.left = 0.0
        """That a reply which starts so is not ruled out."""


class DistinctDraws:
    """Each reply is drawn from the model's distribution without its `excluded` replies."""

    def __init__(self, excluded: Sequence[Rounds]) -> None:
        trees = {key: _tree(own) for key, own in {id(own): own for own in excluded}.items()}
        self._at: list[_Prefix | None] = [trees[id(own)] for own in excluded]
        self.untried: list[list[float]] = [[] for _ in excluded]

    def aim(self, probs_NV: Tensor, open_N: Ints, draws_N: Floats) -> tuple[Tensor, Floats]:
        rows, tokens, lefts = self._taken(open_N, probs_NV.device)
        weights_NV = probs_NV.clone()
        weights_NV[rows, tokens] *= lefts
        # With nothing left, a reply repeats one, which shows the caller that there are no more.
        return torch.where(weights_NV.any(dim=1, keepdim=True), weights_NV, probs_NV), draws_N

    def measure(self, probs_NV: Tensor, open_N: Ints, tokens_N: Tensor) -> tuple[Tensor, Tensor]:
        """Each chosen token's log-probability, and the probability that is then still untried."""
        rows, tokens, _ = self._taken(open_N, probs_NV.device)
        untried_NV = probs_NV.scatter(1, tokens_N[:, None], 0)
        untried_NV[rows, tokens] = 0
        return probs_NV.gather(1, tokens_N[:, None])[:, 0].log(), untried_NV.sum(dim=1)

    def follow(self, open_N: Ints, tokens_N: Ints, *measured: Floats) -> None:
        columns = open_N.tolist(), tokens_N.tolist(), measured[0].tolist()
        for reply, token, untried in zip(*columns, strict=True):
            self._at[reply] = prefix.longer.get(token) if (prefix := self._at[reply]) else None
            self.untried[reply].append(untried)

    def _taken(self, open_N: Ints, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """The row, the number and the `left` of each next token that an excluded reply has."""
        prefixes = [self._at[reply] for reply in open_N.tolist()]
        taken = [
            (row, token, longer.left)
            for row, prefix in enumerate(prefixes)
            for token, longer in (prefix.longer.items() if prefix else ())
        ]
        columns = np.array(taken).reshape(-1, 3).T
        rows, tokens = on_device(columns[:2].astype(np.int64), device)
        return rows, tokens, on_device(columns[2].astype(np.float32), device)


def _tree(rounds: Rounds) -> _Prefix:
    """What is left is summed from its parts. To subtract the replies from 1 would leave only
    rounding errors of a confident model, and in bfloat16 of any model."""
    prefixes = [root := _Prefix()]
    for replies in rounds:
        known = len(prefixes)
        visits: dict[_Prefix, dict[_Prefix, float]] = {}
        for reply in replies:
            prefix, chances = root, np.exp(np.asarray(reply.log_probs_T)).tolist()
            for token, chance, untried in zip(
                reply.tokens or (), chances, reply.untried or (), strict=True
            ):
                if token not in prefix.longer:
                    prefixes.append(prefix.longer.setdefault(token, _Prefix()))
                longer = prefix.longer[token]
                longer.chance, visits.setdefault(prefix, {})[longer] = chance, untried
                prefix = longer
        new = set(prefixes[known:])
        for prefix, untried_beside in visits.items():
            # A round's replies did not know of each other. The least figure has the least error.
            least = min(untried_beside, key=untried_beside.__getitem__)
            others = sum(own.chance for own in untried_beside if own in new and own is not least)
            rest = untried_beside[least] - others
            prefix.untried = rest if rest > ROUNDING * others else 0.0
    for prefix in reversed(prefixes):
        prefix.left = prefix.untried + sum(own.chance * own.left for own in prefix.longer.values())
    return root
