"""Prompt, generate, parse and score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, islice
from typing import cast

from divsearch.core.engine import Engine, OnReply, Request
from divsearch.core.episode import EpisodeTask, Said
from divsearch.core.errors import UsageError
from divsearch.core.group import Pool
from divsearch.core.messages import (
    Message,
    around_request,
    as_messages,
    goal_as_tally,
    goal_in_words,
    images_in,
)
from divsearch.core.problem import Problem, Prompting
from divsearch.core.rollout import Rollout
from divsearch.core.sampling import Sampling
from divsearch.core.seeds import derive_seed, stratified_seed
from divsearch.core.task import Task
from divsearch.runner.conventions import conventional
from divsearch.runner.distinct import Drawing, draw_distinct
from divsearch.runner.episode import Start
from divsearch.runner.playing import play
from divsearch.runner.scoring import score_rollouts


@dataclass(frozen=True)
class Question:
    """A problem, and how it is put."""

    problem: Problem
    prompting: Prompting

    def messages(self, task: Task) -> tuple[Message, ...]:
        """The task's prompt. If weights are to be stated and it leaves them out, they are added."""
        prompt = task.prompt(self.problem, self.prompting)
        if task.has_episodes:
            return self.opening(cast(EpisodeTask, task), prompt)
        messages = conventional(task, as_messages(prompt), self.prompting.answers)
        unweighted = replace(self.prompting, weights=None)
        if self.prompting == unweighted or prompt != task.prompt(self.problem, unweighted):
            return messages
        return self._with_goal(task, messages)

    def opening(self, task: EpisodeTask, said: Said) -> tuple[Message, ...]:
        """From what an environment says first."""
        first, *rest = self._with_goal(task, conventional(task, as_messages(said), 1))
        if images_in([first, *rest]):
            raise UsageError(
                f"Problem '{self.problem.id}' has an image, and episodes hold text alone.",
                "Leave out the images, or the tools.",
            )
        return (replace(first, tools=task.tool_schemas(self.problem)), *rest)

    def _with_goal(self, task: Task, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        problem, prompting = self.problem, self.prompting
        if (weights := prompting.weights) is None:
            return messages
        if prompting.terse:  # In front, so that the starter replies after the words that it knows.
            return around_request(messages, before=goal_as_tally(weights))
        named = dict(zip(problem.components, weights, strict=True))
        goal = goal_in_words(named, task.component_meanings(problem))
        return around_request(messages, after=f"\n\n{goal}")


@dataclass(frozen=True)
class Attempts:
    """Every rollout for one question, the failed ones too."""

    question: Question
    rollouts: Sequence[Rollout]

    def pool(self) -> Pool:
        return Pool.of(self.question.problem, self.question.prompting, self.rollouts)


def check_draws(sampling: Sampling, engine: Engine, task: Task) -> None:
    if sampling.draws not in engine.kinds_of_draws:
        raise UsageError(
            f"The {engine.name} engine draws each reply by itself, so it cannot make "
            f"{sampling.draws} draws.",
            "Use the local engine, or set sampling.draws=independent.",
        )
    if sampling.draws != "independent" and task.has_episodes:
        raise UsageError(
            f"'{task.name}' is played in turns, and {sampling.draws} draws are of whole replies.",
            "Set sampling.draws=independent.",
        )


def collect(
    task: Task,
    engine: Engine,
    questions: Sequence[Question],
    *,
    samples: int,
    sampling: Sampling,
    seed: int,
    earlier: Sequence[Sequence[Rollout]] | None = None,
) -> list[Attempts]:
    """`samples` rollouts of each question, each seeded by (seed, problem id, sample number).

    A question's `earlier` rollouts are its first samples, and only the rest are generated.
    """
    earlier = earlier or [()] * len(questions)
    asked = [(q, range(len(old), samples)) for q, old in zip(questions, earlier, strict=True)]
    pairs = zip(earlier, generate_samples(task, engine, asked, sampling, seed), strict=True)
    return score_attempts(task, questions, [[*old, *new] for old, new in pairs])


def generate_each(
    task: Task,
    engine: Engine,
    questions: Sequence[Sequence[Question]],
    *,
    sampling: Sampling,
    seed: int,
    on_reply: OnReply | None = None,
) -> list[list[Rollout]]:
    """For each problem, a reply to each of its questions, seeded as `collect` seeds them."""
    if sampling.draws == "distinct":
        drawings = [
            Drawing(q.problem, q.prompting.answers, q.messages(task), 1 + len(rest))
            for q, *rest in questions
        ]
        return draw_distinct(task, engine, drawings, sampling, seed, on_reply)
    asked = [
        (question, [number for number, _ in run])
        for of_problem in questions
        for question, run in groupby(enumerate(of_problem), key=lambda numbered: numbered[1])
    ]
    replies = chain.from_iterable(generate_samples(task, engine, asked, sampling, seed, on_reply))
    return [list(islice(replies, len(of_problem))) for of_problem in questions]


def generate_samples(
    task: Task,
    engine: Engine,
    asked: Sequence[tuple[Question, Sequence[int]]],
    sampling: Sampling,
    seed: int,
    on_reply: OnReply | None = None,
) -> list[list[Rollout]]:
    """For each question, the samples with these numbers."""

    def seed_of(problem: Problem, number: int) -> int:
        if sampling.draws == "stratified":
            return stratified_seed(derive_seed(seed, problem.id, "stratified"), number)
        return derive_seed(seed, problem.id, number)

    seeds = [[seed_of(q.problem, number) for number in own] for q, own in asked]
    pairs = [(question, own) for (question, _), own in zip(asked, seeds, strict=True)]
    if not task.has_episodes:
        return engine.generate([Request(q.messages(task), s) for q, s in pairs], sampling, on_reply)
    task, starts = cast(EpisodeTask, task), list[Start]()
    for question, own in pairs:
        problem, worded = question.problem, partial(question.opening, task)
        shared = derive_seed(seed, problem.id, "environment")
        starts += [Start(problem, question.prompting, worded, shared, each) for each in own]
    played = iter(play(task, engine, starts, sampling, on_reply))
    return [list(islice(played, len(own))) for own in seeds]


def score_attempts(
    task: Task,
    questions: Sequence[Question],
    unscored: Sequence[Sequence[Rollout]],
    *,
    graded: bool = True,
) -> list[Attempts]:
    pairs = list(zip(questions, unscored, strict=True))
    replies = [(q.problem, q.prompting.answers, reply) for q, replies in pairs for reply in replies]
    rollouts = iter(score_rollouts(task, replies, graded=graded))
    return [Attempts(q, [next(rollouts) for _ in replies]) for q, replies in pairs]
