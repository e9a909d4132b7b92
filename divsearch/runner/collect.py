"""Prompt, generate, parse and score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice

from divsearch.core.engine import Engine, OnReply, Request
from divsearch.core.group import Pool
from divsearch.core.messages import (
    Message,
    around_request,
    as_messages,
    goal_as_tally,
    goal_in_words,
)
from divsearch.core.problem import Problem, Prompting
from divsearch.core.rollout import Rollout
from divsearch.core.sampling import Sampling
from divsearch.core.seeds import derive_seed
from divsearch.core.task import Task
from divsearch.runner.conventions import conventional
from divsearch.runner.scoring import score_rollouts


@dataclass(frozen=True)
class Question:
    """A problem, and how it is put."""

    problem: Problem
    prompting: Prompting

    def messages(self, task: Task) -> tuple[Message, ...]:
        """The task's prompt. If weights are to be stated and it leaves them out, they are added."""
        problem, prompting = self.problem, self.prompting
        prompt = task.prompt(problem, prompting)
        messages = conventional(task, as_messages(prompt), prompting.answers)
        weights = prompting.weights
        if weights is None or prompt != task.prompt(problem, replace(prompting, weights=None)):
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
    requests = [
        Request(
            question.messages(task),
            [derive_seed(seed, question.problem.id, i) for i in range(len(old), samples)],
        )
        for question, old in zip(questions, earlier, strict=True)
    ]
    pairs = zip(earlier, engine.generate(requests, sampling), strict=True)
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
    requests = [
        Request(
            question.messages(task), [derive_seed(seed, question.problem.id, i) for i, _ in run]
        )
        for of_problem in questions
        for question, run in groupby(enumerate(of_problem), key=lambda numbered: numbered[1])
    ]
    replies = chain.from_iterable(engine.generate(requests, sampling, on_reply))
    return [list(islice(replies, len(of_problem))) for of_problem in questions]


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
