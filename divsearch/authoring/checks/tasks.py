import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, zip_longest
from typing import Any, cast

from divsearch.authoring.checks import episodes
from divsearch.authoring.checks.contract import (
    Broken,
    Contract,
    Make,
    NotApplicable,
    Skipped,
    loaded,
    require,
)
from divsearch.core.episode import EpisodeTask
from divsearch.core.errors import UsageError, describe
from divsearch.core.messages import as_chat, as_messages
from divsearch.core.problem import SPLITS, Problem, Prompting
from divsearch.core.reply import Reply
from divsearch.core.rollout import Rollout
from divsearch.core.seeds import derive_rng
from divsearch.core.task import Task
from divsearch.runner.conventions import split_with_reasoning
from divsearch.runner.scoring import read_answers

PROBLEMS, DEMONSTRATIONS = 8, 16
JUNK = ("?", "-1", "nonsense " * 200, "文字 🙂\n\\boxed{")


def _problems(task: Task) -> list[Problem]:
    """Those of its `example_rows`, else its own."""
    read = (task.read_row(row, str(number)) for number, row in enumerate(task.example_rows()))
    if problems := [each for each in read if isinstance(each, Problem)]:
        return problems
    if task.outside_need:
        raise Skipped(f"it needs {task.outside_need}")
    for split in SPLITS:
        try:
            own = list(islice(task.problems(split), PROBLEMS))
        except (UsageError, OSError) as error:
            raise Skipped(
                f"it has no example_rows, and no problems here: {_cause(error)}"
            ) from error
        require(all(isinstance(p, Problem) for p in own), "`problems` must yield `Problem`s.")
        require(len({p.id for p in own}) == len(own), f"Give each {split} problem its own id.")
        problems += own
    require(problems, "`problems` yields none, in any split.")
    return problems


def _cause(error: Exception) -> str:
    return error.cause.rstrip(".") if isinstance(error, UsageError) else describe(error)


def _stored(task: Task) -> list[Problem]:
    """As a run meets them, after JSON has turned tuples into lists and keys into text."""
    problems = []
    for problem in _problems(task):
        try:
            data, gold = json.loads(json.dumps([dict(problem.data), problem.gold]))
        except (TypeError, ValueError) as error:
            raise Broken(f"Keep a problem's data and gold to JSON values ({error}).") from error
        problems.append(Problem(**vars(problem) | {"data": data, "gold": gold}))
    return problems


def _prompt(task: Task, problem: Problem, answers: int) -> list[dict[str, str]]:
    return as_chat(as_messages(task.prompt(problem, Prompting(answers=answers))))


def _demonstrated(task: Task, problem: Problem, answers: int) -> list[list[str | None]]:
    rng, prompting = derive_rng("check"), Prompting(answers=answers)
    replies = (task.demonstration(problem, prompting, rng) for _ in range(DEMONSTRATIONS))
    return [read_answers(task, problem, answers, Rollout(text=r)) for r in replies if r]


def _rewards(task: Task, problem: Problem, answer: str) -> list[float]:
    (verdict,) = task.score_batch([(problem, answer)])
    if isinstance(verdict, Exception):
        raise Broken(
            f"Scoring {answer!r:.30} raised {describe(verdict)}. Give a bad answer low rewards, "
            "and raise only if the grader itself fails."
        )
    require(
        isinstance(verdict, Mapping) and verdict.keys() == set(problem.components),
        f"Scoring {answer!r:.30} gave {verdict!r:.80}. Return a dictionary of exactly the "
        f"problem's components: {', '.join(problem.components)}.",
    )
    return [float(verdict[name]) for name in problem.components]


def behaviour(task: Task) -> Any:
    problems = _stored(task)
    if task.has_episodes:
        return episodes.behaviour(cast(EpisodeTask, task), problems)
    shown = [
        [p.id, p.data, p.gold, _prompt(task, p, 1), _demonstrated(task, p, 1)] for p in problems
    ]
    return [shown, [_rewards(loaded(task), problems[0], answer) for answer in JUNK]]


def _of_one_turn(make: Make) -> Task:
    if (task := make()).has_episodes:
        raise NotApplicable
    return task


def _of_episodes(check: Callable[[EpisodeTask, Sequence[Problem]], None], make: Make) -> None:
    if not (task := make()).has_episodes:
        raise NotApplicable
    check(task, _stored(task))


def prompts(make: Make) -> None:
    task = _of_one_turn(make)
    for problem in _stored(task):
        one, three = _prompt(task, problem, 1), _prompt(task, problem, 3)
        require(any(turn["content"].strip() for turn in one), "`prompt` returned no text.")
        require(
            one != three,
            "`prompt` asks for three answers as it does for one. Add "
            "`self.format_request(prompting.answers)` to it.",
        )


def replies(make: Make) -> None:
    task = _of_one_turn(make)
    for problem in _stored(task):
        for answers in (1, 3):
            for text in ("", *JUNK):
                read_answers(task, problem, answers, Rollout(text=text))
            require(
                all(None not in read for read in _demonstrated(task, problem, answers)),
                f"A demonstration does not split into {answers} answers. Return "
                "`self.format_reply([...])`, with `prompting.answers` of them.",
            )


def finite_values(make: Make) -> None:
    task = _of_one_turn(make)
    problems = _stored(task)
    for problem in problems[:: max(1, len(problems) // 3)]:
        for answer in JUNK:
            rewards = _rewards(loaded(task), problem, answer)
            require(all(map(math.isfinite, rewards)), f"{answer!r:.30} earned {rewards}.")


def gold_beats_nothing(make: Make) -> None:
    task, tried = _of_one_turn(make), False
    for problem in _stored(task):
        gold = task.reference_answer(problem)
        shown = (read[0] for read in _demonstrated(task, problem, 1))
        if answers := [gold] if gold is not None else list(filter(None, shown)):
            loaded(task)
            best = max(_rewards(task, problem, answer) @ problem.weights_D for answer in answers)
            empty, tried = 0.0, True
            with suppress(Broken):  # Most tasks are never handed one, and need not take it.
                empty = float(_rewards(task, problem, "") @ problem.weights_D)
            require(
                best > max(0, empty),
                f"On problem '{problem.id}', {answers[0]!r:.40} scores {best:g}, and an empty "
                f"answer {empty:g}. Fix `score`, or give a right one in `reference_answer`.",
            )
    if not tried:
        raise Skipped("it has no plain gold, reference_answer or demonstration")


def reasoning(make: Make) -> None:
    """A task that looks for `<think>` in a reply's content never finds it there."""
    task = _of_one_turn(make)
    if task.sees_reasoning:
        return
    problem = _stored(task)[0]
    answer = task.format_reply([task.reference_answer(problem) or JUNK[1]])
    shown = task.demonstration(problem, Prompting(), derive_rng("check"))

    def earned(found: Sequence[str | None]) -> list[float]:
        return _rewards(loaded(task), problem, found[0]) if found and found[0] else []

    for text in filter(None, [answer, shown]):
        reply = Reply.of(text if Reply.of(text).reasoned else f"<think>Hm.</think>\n{text}")
        without = earned(task.split_reply(problem, reply, 1))
        seen = earned(split_with_reasoning(task, problem, reply, 1))
        require(
            all(own >= other for own, other in zip_longest(without, seen, fillvalue=0.0))
            or not seen,
            f"{reply.text!r:.60} earns {seen} with its reasoning, and {without or 'nothing'} "
            "without, which is how the task is given it. Set `sees_reasoning = True`.",
        )


CONTRACT = Contract(
    Task,
    "task",
    behaviour,
    "a generator seeded by the split, or the `rng` that it is given",
    {
        "prompts": prompts,
        "replies": replies,
        "finite values": finite_values,
        "gold above an empty reply": gold_beats_nothing,
        "reasoning": reasoning,
        "bad moves": partial(_of_episodes, episodes.bad_moves),
        "independent episodes": partial(_of_episodes, episodes.independence),
    },
)
