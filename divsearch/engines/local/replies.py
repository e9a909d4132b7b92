"""Choosing the tokens of a batch of replies, and noticing when each one ends."""

import copy
import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from divsearch.core.arrays import Ints
from divsearch.core.engine import Rounds
from divsearch.core.errors import DivsearchError
from divsearch.core.rollout import Rollout
from divsearch.core.sampling import Sampling
from divsearch.engines.local.draws import DistinctDraws, StratifiedDraws, invert
from divsearch.models.chat import Chat
from divsearch.models.devices import on_device
from divsearch.models.head import tempered_log_softmax
from divsearch.models.shared_prompt.decoder import Logits

BELOW_ONE = np.float32(1 - 2**-23)


class OpenReplies:
    """Each token inverts the cumulative distribution at a number drawn from its reply's seed."""

    def __init__(
        self,
        seeds: Sequence[int],
        sampling: Sampling,
        max_tokens: int,
        chat: Chat,
        excluded: Sequence[Rounds] = (),
        withdrawals: Sequence[threading.Event | None] = (),
    ) -> None:
        self._withdrawals = {reply: own for reply, own in enumerate(withdrawals) if own}
        self._together: StratifiedDraws | DistinctDraws | None = None
        if sampling.temperature and sampling.draws != "independent":
            is_distinct = sampling.draws == "distinct"
            self._together = DistinctDraws(excluded) if is_distinct else StratifiedDraws(seeds)
        self._sampling, self._chat, self._max_tokens = sampling, chat, max_tokens
        draws = [np.random.default_rng(s).random(max_tokens, dtype=np.float32) for s in seeds]
        self._draws_RT = np.stack(draws) * BELOW_ONE
        self._tokens_RT = np.zeros_like(self._draws_RT, dtype=np.int64)
        self._log_probs_RT = np.zeros_like(self._draws_RT)
        self._entropies_R = np.zeros(len(seeds))
        self._lengths_R = np.zeros(len(seeds), dtype=np.int64)
        self._is_cut_R = np.zeros(len(seeds), dtype=bool)
        self.written = 0
        self.open_N = np.arange(len(seeds))
        """The replies that have met neither a stop nor the limit."""

    @property
    def last_tokens_R(self) -> Ints:
        return self._tokens_RT[:, self.written - 1]

    def tokens(self, reply: int) -> list[int]:
        return self._tokens_RT[reply, : self._lengths_R[reply]].tolist()

    def split_off_half(self) -> "OpenReplies":
        """The later open replies go on in the result, under the same numbers, at its own pace."""
        other = copy.copy(self)
        self.open_N, other.open_N = np.split(self.open_N, [len(self.open_N) // 2])
        return other

    def extend(self, logits: Logits) -> Ints:
        """Adds a token to each open reply, and says which have now ended."""
        open_N, position = self.open_N, self.written
        # The only wait for the device. A float32 holds any token's number exactly.
        chosen_N, log_probs_N, entropies_N, *ends = torch.stack(self._chosen(logits)).cpu().numpy()
        self._tokens_RT[open_N, position] = tokens_N = chosen_N.astype(np.int64)
        self._log_probs_RT[open_N, position] = log_probs_N
        self._entropies_R[open_N] += entropies_N
        if self._together:
            self._together.follow(open_N, tokens_N, *ends)
        self.written += 1
        self._lengths_R[open_N] = self.written
        goes_N = (tokens_N[:, None] != np.array(self._chat.stop_ids)).all(axis=1)
        if self._sampling.stop:
            goes_N &= [not self._has_stop_string(reply) for reply in open_N.tolist()]
        if left := [reply for reply, own in self._withdrawals.items() if own.is_set()]:
            self._is_cut_R[np.intersect1d(open_N, left)] = True
            goes_N &= ~np.isin(open_N, left)
        if self.written == self._max_tokens:
            self._is_cut_R[open_N], goes_N = goes_N, np.zeros_like(goes_N)
        self.open_N = open_N[goes_N]
        return open_N[~goes_N]

    def rollout(self, reply: int, prompt: Sequence[int]) -> Rollout:
        length, together = self._lengths_R[reply], self._together
        tokens, log_probs_T = self.tokens(reply), self._log_probs_RT[reply]
        if not np.isfinite(log_probs_T).all():
            raise DivsearchError(
                "The model's logits are not finite.",
                "Its weights may be damaged; in training, lower train.lr.",
            )
        return Rollout(
            text=self._chat.reply_text(prompt, tokens, self._sampling),
            truncated=bool(self._is_cut_R[reply]),
            prompt=prompt,
            tokens=tuple(tokens),
            log_probs_T=log_probs_T[:length].astype(np.float64),
            entropy=float(self._entropies_R[reply] / length),
            untried=together.untried[reply] if isinstance(together, DistinctDraws) else None,
        )

    def _chosen(self, logits: Logits) -> list[Tensor]:
        """Each open reply's token, its log-probability, the entropy, and what `follow` needs."""
        open_N, device = self.open_N, logits.values_UV.device
        rows_N = on_device(
            np.arange(len(open_N)) if logits.rows_N is None else logits.rows_N, device
        )
        log_probs_UV = tempered_log_softmax(logits.values_UV, self._sampling.temperature)
        probs_UV = log_probs_UV.exp()
        entropies_N = -(probs_UV * log_probs_UV).nansum(dim=-1)[rows_N]
        if self._chat.banned_ids:
            probs_UV.index_fill_(1, on_device(list(self._chat.banned_ids), device), 0)
        draws_N = self._draws_RT[open_N, self.written]
        if not self._together:
            tokens_N = self._choose(probs_UV, rows_N, on_device(draws_N, device))
            return [tokens_N.float(), log_probs_UV[rows_N, tokens_N], entropies_N]
        probs_NV = self._truncated(probs_UV)[rows_N]
        tokens_N, *ends = invert(*self._together.aim(probs_NV, open_N, draws_N.astype(np.float64)))
        if isinstance(self._together, DistinctDraws):  # Ruling it out takes its chance of a draw.
            log_probs_N, untried_N = self._together.measure(probs_NV, open_N, tokens_N)
            return [tokens_N.float(), log_probs_N, entropies_N, untried_N]
        return [tokens_N.float(), log_probs_UV[rows_N, tokens_N], entropies_N, *ends]

    def _choose(self, probs_UV: Tensor, rows_N: Tensor, draws_N: Tensor) -> Tensor:
        sampling = self._sampling
        if sampling.temperature == 0:
            return probs_UV.argmax(dim=-1)[rows_N]
        if sampling.top_k is None and sampling.top_p == 1:
            return _invert(probs_UV, rows_N, draws_N)
        nucleus, tokens = self._nucleus(probs_UV)
        return tokens[rows_N, _invert(nucleus, rows_N, draws_N)]

    def _truncated(self, probs_UV: Tensor) -> Tensor:
        """What tokens are drawn from, after top-k and top-p."""
        if self._sampling.top_k or self._sampling.top_p < 1:
            nucleus, tokens = self._nucleus(probs_UV)
            probs_UV = torch.zeros_like(probs_UV).scatter_(1, tokens, nucleus)
        return probs_UV / probs_UV.sum(dim=-1, keepdim=True)

    def _nucleus(self, probs_UV: Tensor) -> tuple[Tensor, Tensor]:
        sampling = self._sampling
        count = min(sampling.top_k or probs_UV.shape[1], probs_UV.shape[1])
        likeliest, tokens = probs_UV.topk(count)
        before = (likeliest.cumsum(dim=-1) - likeliest) / likeliest.sum(dim=-1, keepdim=True)
        return likeliest.masked_fill(before >= sampling.top_p, 0), tokens

    def _has_stop_string(self, reply: int) -> bool:
        stops = self._sampling.stop
        # A token holds at least a byte. One more keeps the space that decoding strips at a start.
        first = max(0, self.written - max(len(stop.encode()) for stop in stops) - 1)
        tail = self._chat.decode(self._tokens_RT[reply, first : self.written].tolist())
        return any(stop in tail for stop in stops)


def _invert(weights_UV: Tensor, rows_N: Tensor, draws_N: Tensor) -> Tensor:
    cumulative_NV = weights_UV.cumsum(dim=-1).index_select(0, rows_N)
    targets_N1 = draws_N[:, None] * cumulative_NV[:, -1:]
    chosen_N = torch.searchsorted(cumulative_NV, targets_N1, right=True)[:, 0]
    return chosen_N.clamp_max(weights_UV.shape[1] - 1)  # Only NaN logits reach past the end.
