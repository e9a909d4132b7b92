"""Playing episodes: the engine takes a turn, each environment answers, and round again."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import numpy as np

from divsearch.core.engine import Engine, OnReply, Request
from divsearch.core.episode import EpisodeTask
from divsearch.core.errors import UsageError, describe
from divsearch.core.rollout import Ending, Rollout
from divsearch.core.sampling import Sampling
from divsearch.core.seeds import derive_seed
from divsearch.runner.episode import Episode, Start

SECONDS_TO_GATHER = 0.2
"""How long the episodes that are ready wait for the others, where they need not."""
SECONDS_TO_CLOSE = 5.0
"""When a command is stopping."""


Inbox = queue.SimpleQueue[Callable[[], None] | None]
Done = tuple[Episode, BaseException | None]


@dataclass
class _Threads:
    """One for each open episode. They are daemons, so that a call which hangs holds no exit."""

    seconds: float
    is_inline: bool
    deadlines: dict[Episode, float] = field(default_factory=dict)
    _inboxes: dict[Episode, Inbox] = field(default_factory=dict)
    _done: queue.SimpleQueue[Done] = field(default_factory=queue.SimpleQueue)

    def submit(self, episode: Episode, call: Callable[[], None]) -> None:
        self.deadlines[episode] = time.monotonic() + self.seconds
        if self.is_inline:
            return self._make(episode, call)
        if episode not in self._inboxes:
            self._inboxes[episode] = queue.SimpleQueue()
            work = partial(self._serve, episode, self._inboxes[episode])
            threading.Thread(target=work, daemon=True).start()
        return self._inboxes[episode].put(call)

    def wait(self, *, for_all: bool) -> list[Episode]:
        """Those whose calls have ended or are late, once there is one."""
        ended: list[Episode] = []
        until = np.inf
        while self.deadlines:
            first = next(iter(self.deadlines))  # They were added in order.
            try:
                patience = min(until, self.deadlines[first]) - time.monotonic()
                episode, error = self._done.get(timeout=max(0, patience))
            except queue.Empty:
                if until < self.deadlines[first]:
                    break
                episode, error = first, None
                episode.fail(Ending.TIME, f"the environment took over {self.seconds:g} s")
                threading.Thread(target=_close_quietly, args=(episode,), daemon=True).start()
            if self.deadlines.pop(episode, None) is None:  # It has timed out already.
                continue
            if error:
                raise error
            ended.append(episode)
            until = until if for_all else min(until, time.monotonic() + SECONDS_TO_GATHER)
        return ended

    def release(self, episode: Episode) -> None:
        if inbox := self._inboxes.pop(episode, None):
            inbox.put(None)

    def stop(self, episodes: Sequence[Episode]) -> None:
        """Closes each on its own thread, or on another if that one is busy."""
        closers = []
        for episode in episodes:
            closed = threading.Event()
            close = partial(_close_quietly, episode, closed)
            if self.is_inline:
                close()
            elif episode in self._inboxes and episode not in self.deadlines:
                self._inboxes[episode].put(close)
            else:
                threading.Thread(target=close, daemon=True).start()
            self.release(episode)
            closers.append(closed)
        deadline = time.monotonic() + SECONDS_TO_CLOSE
        for closed in closers:
            closed.wait(max(0, deadline - time.monotonic()))

    def _serve(self, episode: Episode, inbox: Inbox) -> None:
        while call := inbox.get():
            self._make(episode, call)
        _close_quietly(episode)  # It may have been made after the episode was given up.

    def _make(self, episode: Episode, call: Callable[[], None]) -> None:
        mistake = None
        try:
            call()
        except UsageError as error:
            mistake = error
        except (Exception, SystemExit) as error:
            episode.fail(Ending.BROKEN, f"the environment raised {describe(error)}")
        if episode.result:
            _close_quietly(episode)
        self._done.put((episode, mistake))


def _close_quietly(episode: Episode, closed: threading.Event | None = None) -> None:
    with suppress(Exception):  # Its result is known, and a failure here cannot change that.
        episode.close()
    if closed:
        closed.set()


def play(
    task: EpisodeTask,
    engine: Engine,
    starts: Sequence[Start],
    sampling: Sampling,
    on_end: OnReply | None = None,
) -> list[Rollout]:
    """A rollout for each start, with its answer and what it `earned`, for scoring to check."""
    results: list[Rollout] = []
    for first in range(0, len(starts), task.live_episodes):
        episodes = [Episode(task, start) for start in starts[first : first + task.live_episodes]]
        places = {episode: first + index for index, episode in enumerate(episodes)}
        threads = _Threads(task.step_seconds, task.is_quick)
        try:
            for episode in episodes:
                threads.submit(episode, episode.open)
            while ready := sorted(threads.wait(for_all=engine.keeps_step), key=places.__getitem__):
                for episode in ready:
                    if episode.result:
                        threads.release(episode)
                        if on_end:
                            on_end(places[episode], episode.result)
                if going := [episode for episode in ready if not episode.result]:
                    _take_turns(engine, going, sampling, threads)
        finally:
            threads.stop([episode for episode in episodes if not episode.result])
        results += [episode.result for episode in episodes if episode.result]
    return results


def _take_turns(
    engine: Engine, episodes: Sequence[Episode], sampling: Sampling, threads: _Threads
) -> None:
    """An environment begins its answer as soon as its own turn has been written."""
    requests = []
    for (opening, _), run in groupby(episodes, key=lambda e: (e.opening, e.start.problem.id)):
        for later, alike in groupby(run, key=lambda episode: episode.later):
            seeds = [_turn_seed(episode) for episode in alike]
            requests.append(Request((*opening, *later), seeds, is_turn=True))
    unheard = dict(enumerate(episodes))

    def hear(place: int, turn: Rollout) -> None:
        if episode := unheard.pop(place, None):
            threads.submit(episode, partial(episode.answer, turn))

    groups = engine.generate(requests, sampling, hear)
    for place, turn in enumerate(turn for group in groups for turn in group):
        hear(place, turn)  # An engine need not call it.


def _turn_seed(episode: Episode) -> int:
    seed = episode.start.seed
    return derive_seed(seed, len(episode.turns)) if episode.turns else seed
