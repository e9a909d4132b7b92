"""Choosing the tokens of a batch of replies, and noticing when each one ends."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from divsearch.core.errors import DivsearchError
from divsearch.core.rollout import Rollout
from divsearch.core.sampling import Sampling
from divsearch.models.chat import Chat
from divsearch.models.head import tempered_log_softmax

BELOW_ONE = 1 - 2**-23


class Replies:
    """Each token inverts the cumulative distribution at a number drawn from its reply's seed."""

    def __init__(
        self,
        seeds: Sequence[int],
        sampling: Sampling,
        max_tokens: int,
        chat: Chat,
        device: torch.device,
    ) -> None:
        self._sampling, self._chat, self._max_tokens = sampling, chat, max_tokens
        draws = [np.random.default_rng(s).random(max_tokens, dtype=np.float32) for s in seeds]
        self._draws_RT = torch.as_tensor(np.stack(draws), device=device) * BELOW_ONE
        self._tokens_RT = torch.zeros_like(self._draws_RT, dtype=torch.long)
        self._log_probs_RT = torch.zeros_like(self._draws_RT)
        self._entropies_RT = torch.zeros_like(self._draws_RT)
        self._lengths_R = torch.zeros(len(seeds), dtype=torch.long, device=device)
        self._stop_ids = torch.tensor(chat.stop_ids, dtype=torch.long, device=device)
        self._banned = torch.tensor(chat.banned_ids, dtype=torch.long, device=device)
        self._written = 0
        self.open_rows = torch.arange(len(seeds), device=device)
        """The replies that have not met a stop."""

    @property
    def finished(self) -> bool:
        return self._written == self._max_tokens or not len(self.open_rows)

    @property
    def last_tokens_R(self) -> Tensor:
        return self._tokens_RT[:, self._written - 1]

    def extend(self, logits_NV: Tensor) -> None:
        """Adds a token to each open reply, given the logits of just those."""
        rows, position = self.open_rows, self._written
        log_probs_NV = tempered_log_softmax(logits_NV, self._sampling.temperature)
        probs_NV = log_probs_NV.exp()
        allowed_NV = probs_NV.index_fill(1, self._banned, 0) if len(self._banned) else probs_NV
        tokens_N = self._choose(allowed_NV, self._draws_RT[rows, position])
        self._tokens_RT[rows, position] = tokens_N
        self._log_probs_RT[rows, position] = log_probs_NV.gather(1, tokens_N[:, None])[:, 0]
        self._entropies_RT[rows, position] = -(probs_NV * log_probs_NV).nansum(dim=-1)
        self._written += 1
        self._lengths_R[rows] = self._written
        rows = rows[(tokens_N[:, None] != self._stop_ids).all(dim=1)]
        self.open_rows = self._without_stop_strings(rows) if self._sampling.stop else rows

    def _choose(self, probs_NV: Tensor, draws_N: Tensor) -> Tensor:
        sampling = self._sampling
        if sampling.temperature == 0:
            return probs_NV.argmax(dim=-1)
        if sampling.top_k is None and sampling.top_p == 1:
            return _invert(probs_NV, draws_N)
        count = min(sampling.top_k or probs_NV.shape[1], probs_NV.shape[1])
        likeliest, tokens = probs_NV.topk(count)
        before = (likeliest.cumsum(dim=-1) - likeliest) / likeliest.sum(dim=-1, keepdim=True)
        nucleus = likeliest.masked_fill(before >= sampling.top_p, 0)
        return tokens.gather(1, _invert(nucleus, draws_N)[:, None])[:, 0]

    def _without_stop_strings(self, rows: Tensor) -> Tensor:
        stops = self._sampling.stop
        # A token holds at least a byte. One more keeps the space that decoding strips at a start.
        window = max(len(stop.encode()) for stop in stops) + 1
        tails = self._tokens_RT[rows, max(0, self._written - window) : self._written].tolist()
        going = [not any(stop in text for stop in stops) for text in map(self._chat.decode, tails)]
        return rows[torch.tensor(going, dtype=torch.bool, device=rows.device)]

    def tokens(self) -> list[list[int]]:
        rows = zip(self._tokens_RT.tolist(), self._lengths_R.tolist(), strict=True)
        return [tokens[:length] for tokens, length in rows]

    def completions(self, prompts: Sequence[Sequence[int]]) -> list[Rollout]:
        """`prompts` has one for each reply."""
        log_probs_RT = self._log_probs_RT.cpu().double().numpy()
        if not np.isfinite(log_probs_RT).all():
            raise DivsearchError(
                "The model's logits are not finite.",
                "Its weights may be damaged; in training, lower train.lr.",
            )
        unfinished = set(self.open_rows.tolist())
        entropies_R = self._entropies_RT.sum(dim=1).tolist()
        return [
            Rollout(
                text=self._chat.reply_text(prompts[row], tokens, self._sampling),
                truncated=row in unfinished,
                prompt=prompts[row],
                tokens=tuple(tokens),
                log_probs_T=log_probs_RT[row, : len(tokens)].copy(),
                entropy=entropies_R[row] / len(tokens),
            )
            for row, tokens in enumerate(self.tokens())
        ]


def _invert(weights_NV: Tensor, draws_N: Tensor) -> Tensor:
    cumulative_NV = weights_NV.cumsum(dim=-1)
    targets_N1 = draws_N[:, None] * cumulative_NV[:, -1:]
    chosen_N = torch.searchsorted(cumulative_NV, targets_N1, right=True)[:, 0]
    return chosen_N.clamp_max(weights_NV.shape[1] - 1)  # Only NaN logits reach past the end.
