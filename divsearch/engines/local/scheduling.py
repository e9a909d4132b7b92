"""Which replies are decoded together, so that their KV caches stay within a budget of tokens.

A reply is admitted with room for a typical length, and not for `max_tokens`. If the caches then
outgrow the budget, the newest replies are paused. They give up their caches, and read their own
tokens again when there is room.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby

import numpy as np

from divsearch.core.arrays import Ints
from divsearch.core.rollout import Rollout
from divsearch.engines.local.kept_caches import KeptCaches
from divsearch.engines.local.replies import OpenReplies
from divsearch.engines.local.waiting import Waiting, WantedReply
from divsearch.models.shared_prompt.decoder import Cohort, Logits, advance
from divsearch.models.shared_prompt.graphs import GraphedSteps, Graphs

LEAST_ROOM = 128


def first_room(max_tokens: int) -> int:
    """The tokens that a reply is expected to take, until longer ones have been seen."""
    return min(max_tokens, max(LEAST_ROOM, max_tokens // 4))


@dataclass(frozen=True)
class _Live:
    wanted: Sequence[WantedReply]
    replies: OpenReplies
    cohort: Cohort
    numbers_R: Ints
    """The number among `replies` of each reply of the cohort."""

    @property
    def open_N(self) -> Ints:
        """By the cohort's numbers."""
        return np.searchsorted(self.numbers_R, self.replies.open_N)


@dataclass
class Schedule:
    """Of one call to the sampler."""

    budget: int
    max_tokens: int
    reply_tokens: int
    """What each reply's logits and recurrent states take out of the budget."""
    kept: KeptCaches
    graphs: Graphs | None
    new_cohort: Callable[[Sequence[Sequence[int]], Sequence[int], int], Cohort]
    new_replies: Callable[[Sequence[WantedReply]], OpenReplies]
    finish: Callable[[WantedReply, Rollout], None]
    _live: list[_Live] = field(default_factory=list)
    _paused: deque[tuple[Sequence[WantedReply], OpenReplies]] = field(default_factory=deque)
    _ended: int = 0
    _ended_tokens: int = 0

    def run(self, waiting: Waiting) -> None:
        self._regroup()
        while self._live or self._paused or waiting:
            if not self._admit(waiting):
                self._make_room()
                self._step()
            if not all(len(each.replies.open_N) for each in self._live):
                self._regroup()

    def _regroup(self) -> None:
        """A graph is of one set of cohorts, and keeps their memory."""
        self._live = [each for each in self._live if len(each.replies.open_N)]
        self._advance = GraphedSteps(self.graphs) if self.graphs else advance

    def _step(self) -> None:
        steps = [(x.open_N, x.replies.last_tokens_R[x.replies.open_N]) for x in self._live]
        found = self._advance([each.cohort for each in self._live], steps)
        for each, logits in zip(self._live, found, strict=True):
            self._extend(each, logits)

    def _admit(self, waiting: Waiting) -> bool:
        """Begins a cohort if half of the budget is free. Paused replies come first."""
        if not (self._paused or waiting):
            return False
        room = max(first_room(self.max_tokens), self._ended_tokens // max(1, self._ended))
        budget = self.budget - self.kept.tokens
        free = budget - sum(self._tokens(each, room) for each in self._live)
        if self._live and 2 * free < budget:
            return False
        if self._paused:
            wanted, replies = self._paused[0]
            longest = replies.written + max(
                len(wanted[reply].prompt) for reply in replies.open_N.tolist()
            )
            if self._live and len(replies.open_N) * (longest + room + self.reply_tokens) > free:
                return False
            self._begin(*self._paused.popleft())
        elif groups := waiting.take(free, room + self.reply_tokens, must=not self._live):
            wanted = list(chain(*groups))
            self._begin(wanted, self.new_replies(wanted))
        else:
            return False
        return True

    def _begin(self, wanted: Sequence[WantedReply], replies: OpenReplies) -> None:
        self._regroup()
        numbers = replies.open_N.tolist()
        own = [wanted[number] for number in numbers]
        groups = [list(run) for _, run in groupby(own, key=lambda each: id(each.opening))]
        openings, counts = [group[0].opening for group in groups], list(map(len, groups))
        cohort = self.new_cohort(openings, counts, self.max_tokens - replies.written)
        self._live.append(_Live(wanted, replies, cohort, replies.open_N))
        so_far = [[*wanted[number].so_far, *replies.tokens(number)] for number in numbers]
        logits = cohort.start(so_far, self.kept.take(own))
        if not any(so_far):
            self.kept.keep_prompts(cohort, logits)
        self._extend(self._live[-1], logits)

    def _tokens(self, live: _Live, room: int = 0) -> int:
        """What a cohort takes of the budget at its next step, or when its replies have `room`."""
        count = len(live.replies.open_N)
        return live.cohort.cache.tokens_with(count, room) + count * self.reply_tokens

    def _make_room(self) -> None:
        while self.kept.tokens + sum(map(self._tokens, self._live)) > self.budget:
            if slack := [x for x in self._live if x.cohort.cache.slots > len(x.replies.open_N)]:
                for each in slack:
                    each.cohort.cache.keep_only(each.open_N, frees=True)
            elif sum(len(each.replies.open_N) for each in self._live) > 1:
                newest = self._live[-1]
                self._paused.appendleft((newest.wanted, newest.replies.split_off_half()))
            else:
                return
            self._regroup()

    def _extend(self, live: _Live, logits: Logits) -> None:
        for number in live.replies.extend(logits).tolist():
            wanted, reply = live.wanted[number], int(np.searchsorted(live.numbers_R, number))
            rollout = live.replies.rollout(number, wanted.prompt)
            tokens = (*wanted.so_far, *(rollout.tokens or ()))
            live.cohort.end(reply, tokens)
            self.kept.keep_turn(wanted.opening, tokens, live.cohort, reply)
            self._ended += 1
            self._ended_tokens += len(rollout.tokens or ())
            self.finish(wanted, rollout)
