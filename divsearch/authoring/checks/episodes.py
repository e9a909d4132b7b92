"""The checks of a task that is played in episodes."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

from divsearch.authoring.checks.contract import Broken, loaded, require
from divsearch.core.episode import EpisodeTask, demonstrated
from divsearch.core.errors import UsageError, describe
from divsearch.core.messages import as_chat, as_messages
from divsearch.core.problem import Problem, Prompting
from divsearch.core.reply import Reply
from divsearch.core.seeds import derive_rng
from divsearch.runner.episode import checked_answer

BAD_MOVES = ("", "?", "-1", "nonsense " * 200, "文字 🙂\n[", '<tool_call>{"name": 3}</tool_call>')
SEED = 7


def _turns(task: EpisodeTask, problem: Problem) -> list[str]:
    """A demonstration's, if there is one."""
    shown = demonstrated(task, problem, Prompting(), SEED, derive_rng("check"))
    return [message.text for message in shown if message.tokens is not None] or ["[1]", "[a]"]


def _played(
    task: EpisodeTask, problem: Problem, turns: Sequence[str], copies: int = 1
) -> list[Any]:
    """What each copy said and gave. They take their steps in turn."""
    with ExitStack() as stack:
        open_ones = [
            stack.enter_context(closing(task.environment(problem, SEED))) for _ in range(copies)
        ]
        logs = [as_chat(as_messages(each.reset(Prompting()))) for each in open_ones]
        require(any(turn["content"].strip() for turn in logs[0]), "`reset` returned no text.")
        for text in turns[: task.max_turns]:
            answers = [_step(each.step, text) for each in open_ones]
            logs = [[*log, *(answer or ())] for log, answer in zip(logs, answers, strict=True)]
            if None in answers:
                break
        return [
            [log, _rewards(e.rewards(), problem)] for log, e in zip(logs, open_ones, strict=True)
        ]


def _step(step: Callable[[Reply], Any], text: str) -> list[dict[str, Any]] | None:
    try:
        said = step(Reply.of(text))
        return None if said is None else as_chat(checked_answer(said))
    except UsageError as error:
        raise Broken(f"{error.cause} {error.fix}") from error
    except Exception as error:
        raise Broken(
            f"The turn {text!r:.30} raised {describe(error)}. Answer a bad move with text, and "
            "raise only if the environment itself fails."
        ) from error


def _rewards(given: object, problem: Problem) -> list[float]:
    require(
        isinstance(given, Mapping) and given.keys() == set(problem.components),
        f"`rewards` gave {given!r:.80}. Return a dictionary of exactly the problem's components: "
        f"{', '.join(problem.components)}.",
    )
    assert isinstance(given, Mapping)
    values = [float(given[name]) for name in problem.components]
    require(all(map(math.isfinite, values)), f"`rewards` gave {given!r:.80}.")
    return values


def behaviour(task: EpisodeTask, problems: Sequence[Problem]) -> Any:
    return [[p.id, p.data, _played(loaded(task), p, _turns(task, p))] for p in problems[:3]]


def bad_moves(task: EpisodeTask, problems: Sequence[Problem]) -> None:
    for problem in problems[:3]:
        for text in BAD_MOVES:
            _played(loaded(task), problem, [text] * 3)


def independence(task: EpisodeTask, problems: Sequence[Problem]) -> None:
    for problem in problems[:3]:
        turns = _turns(loaded(task), problem)
        require(
            _played(task, problem, turns, copies=2) == _played(task, problem, turns) * 2,
            "Two episodes with one seed went differently when they ran side by side. Keep all "
            "state in the environment, and take random numbers from a generator of its seed.",
        )
