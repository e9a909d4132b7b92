"""Drawing a problem's replies without replacement, and without repeating a parsed answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from divsearch.core.engine import Engine, OnReply, Request
from divsearch.core.messages import Message
from divsearch.core.problem import Problem
from divsearch.core.rollout import Rollout
from divsearch.core.sampling import Sampling
from divsearch.core.seeds import derive_seed
from divsearch.core.task import Task
from divsearch.runner.scoring import score_rollouts

MOST_WORDINGS_FOR_EACH = 4
"""A problem may have fewer different answers than the replies that are wanted."""


@dataclass
class Drawing:
    """One problem's. Leaving out the repeats among a round's replies keeps the draws exact."""

    problem: Problem
    answers: int
    messages: Sequence[Message]
    wanted: int
    kept: list[Rollout] = field(default_factory=list)
    _rounds: list[list[Rollout]] = field(default_factory=list)
    """The replies that were new in each."""
    _seen: set[Sequence[int] | None] = field(default_factory=set)
    _answers: set[str] = field(default_factory=set)
    _spare: list[Rollout] = field(default_factory=list)
    _drawn: int = 0
    _wasted: int = 0

    def request(self, seed: int) -> Request:
        """A confident model gives copies of one reply in a round, so its rounds are kept small."""
        most = 2 * len(self._rounds[-1]) if self._rounds else self.wanted
        numbers = range(self._drawn, self._drawn + min(most, self.wanted - len(self.kept)))
        seeds = [derive_seed(seed, self.problem.id, number) for number in numbers]
        return Request(self.messages, seeds, excluded=tuple(self._rounds))

    def add(self, task: Task, replies: Sequence[Rollout]) -> None:
        read = score_rollouts(
            task, [(self.problem, self.answers, r) for r in replies], graded=False
        )
        self._drawn += len(replies)
        self._rounds.append(new := list[Rollout]())
        for reply, parsed in zip(replies, read, strict=True):
            answers = {answer for answer in parsed.answers if answer is not None}
            is_repeat = reply.tokens in self._seen
            if reply.tokens and not is_repeat:
                self._seen.add(reply.tokens)
                new.append(reply)
            if is_repeat or (answers and answers <= self._answers):
                self._wasted += reply.token_count or 0
                self._spare += [reply] * (not is_repeat)
            else:
                self._answers |= answers
                self._keep(reply)
        if not new or len(self._seen) >= MOST_WORDINGS_FOR_EACH * self.wanted:
            self._fill()

    def _keep(self, reply: Rollout) -> None:
        self.kept.append(replace(reply, wasted_tokens=self._wasted))
        self._wasted = 0

    def _fill(self) -> None:
        """With other wordings of the answers, and then with repeats. Each was paid for already."""
        others = [*self._spare, *[self.kept[0]] * self.wanted]
        for reply in others[: self.wanted - len(self.kept)]:
            self._wasted -= reply.token_count or 0
            self._keep(reply)


def draw_distinct(
    task: Task,
    engine: Engine,
    drawings: Sequence[Drawing],
    sampling: Sampling,
    seed: int,
    on_reply: OnReply | None = None,
) -> list[list[Rollout]]:
    """In rounds, each from what the model has left once the earlier replies are ruled out."""
    while unfinished := [each for each in drawings if len(each.kept) < each.wanted]:
        _draw_round(task, engine, unfinished, sampling, seed, on_reply)
    engine.drop_kept()
    return [each.kept for each in drawings]


def _draw_round(
    task: Task,
    engine: Engine,
    drawings: Sequence[Drawing],
    sampling: Sampling,
    seed: int,
    on_reply: OnReply | None,
) -> None:
    """A problem's replies are added once the last has ended, so that a long round shows
    progress."""
    requests = [each.request(seed) for each in drawings]
    owners = [number for number, request in enumerate(requests) for _ in request.seeds]
    heard: list[dict[int, Rollout]] = [{} for _ in requests]

    def hear(place: int, reply: Rollout) -> None:
        drawing, own = drawings[number := owners[place]], heard[number]
        if place in own:
            return
        own[place] = reply
        if len(own) == len(requests[number].seeds):
            had = len(drawing.kept)
            drawing.add(task, [own[each] for each in sorted(own)])
            if on_reply:
                for position, kept in enumerate(drawing.kept[had:], had):
                    on_reply(position, kept)

    # An engine need not call `hear` itself.
    for place, reply in enumerate(chain(*engine.generate(requests, sampling, hear))):
        hear(place, reply)
