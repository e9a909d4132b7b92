"""Playing episodes: the engine takes a turn, each environment answers, and round again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from divsearch.core.console import say
from divsearch.core.engine import Engine, OnReply, Request
from divsearch.core.episode import EpisodeTask
from divsearch.core.keys import known_keys
from divsearch.core.rollout import Rollout
from divsearch.core.sampling import Sampling
from divsearch.core.seeds import derive_seed
from divsearch.core.threads import NeedsMainThread, watching_alarms
from divsearch.runner.episode import Episode, Start
from divsearch.runner.episode_threads import InTurn, OnThreads
from divsearch.runner.tool_failures import warn_of_broken_tools

SECONDS_TO_CLOSE = 5.0
"""When a command is stopping."""


def play(
    task: EpisodeTask,
    engine: Engine,
    starts: Sequence[Start],
    sampling: Sampling,
    on_end: OnReply | None = None,
) -> list[Rollout]:
    """A rollout for each start, with its answer and what it `earned`, for scoring to check."""
    results: list[Rollout] = []
    unreported = set(range(len(starts)))

    def report(place: int, result: Rollout) -> None:
        if on_end and (place := len(results) + place) in unreported:
            unreported.remove(place)
            on_end(place, result)

    for own in _open_together(task, starts):
        try:
            played = _play(task, engine, own, sampling, report)
        except NeedsMainThread:
            say("The environment needs the main thread, so its episodes now take turns there.")
            task._needs_main_thread = True
            played = _play(task, engine, own, sampling, report)
        engine.drop_kept()
        warn_of_broken_tools(played, task._known_tools)
        results += played
    return results


def _open_together(task: EpisodeTask, starts: Sequence[Start]) -> Iterator[Sequence[Start]]:
    """At most `live_episodes`, unless that would part a problem's and they are scored together."""
    first = 0
    while first < len(starts):
        end = first + task.live_episodes
        if task.scores_together and end < len(starts):
            same = [i for i, each in enumerate(starts) if each.problem is starts[end].problem]
            end = same[0] if same[0] > first else same[-1] + 1
        yield starts[first:end]
        first = end


def _play(
    task: EpisodeTask, engine: Engine, starts: Sequence[Start], sampling: Sampling, on_end: OnReply
) -> list[Rollout]:
    keys = known_keys()
    episodes = [Episode(task, start, keys) for start in starts]
    places = {episode: place for place, episode in enumerate(episodes)}
    calls = InTurn(task) if task.is_quick or task._needs_main_thread else OnThreads(task)
    patience = SECONDS_TO_CLOSE
    with watching_alarms():
        try:
            for episode in episodes:
                calls.submit(episode, episode.open)
            while ready := sorted(calls.wait(for_all=engine.keeps_step), key=places.__getitem__):
                for episode in ready:
                    if episode.result:
                        on_end(places[episode], episode.result)
                        if not task.scores_together:
                            calls.close(episode)
                if going := [episode for episode in ready if not episode.result]:
                    _take_turns(engine, going, sampling, calls)
            if task.scores_together:
                _score_together(task, episodes)
            patience = task.step_seconds
        finally:
            for episode in episodes:
                calls.close(episode)
            calls.await_closing(patience)
    return [episode.result for episode in episodes if episode.result]


def _score_together(task: EpisodeTask, episodes: Sequence[Episode]) -> None:
    earning = [
        (episode, episode.environment, result)
        for episode in episodes
        if episode.environment and (result := episode.result) and isinstance(result.earned, dict)
    ]
    items = [(e.start.problem, environment, r.earned) for e, environment, r in earning]
    for (episode, _, result), earned in zip(earning, task.score_episodes(items), strict=True):
        episode.result = replace(result, earned=earned)


def _take_turns(
    engine: Engine, episodes: Sequence[Episode], sampling: Sampling, calls: InTurn | OnThreads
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
            calls.submit(episode, partial(episode.answer, turn))

    groups = engine.generate(requests, sampling, hear)
    for place, turn in enumerate(turn for group in groups for turn in group):
        hear(place, turn)  # An engine need not call it.


def _turn_seed(episode: Episode) -> int:
    seed = episode.start.seed
    return derive_seed(seed, len(episode.turns)) if episode.turns else seed
