"""Checking, before any long work, that the prompts suit the model, and the rubric the problems."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from divsearch.core.console import say, warn
from divsearch.core.errors import UsageError
from divsearch.core.problem import Problem
from divsearch.core.sampling import Sampling
from divsearch.core.task import Task
from divsearch.runner.collect import Question
from divsearch.runner.scoring import check_rubric
from divsearch.store.model_folder import StarterCard

if TYPE_CHECKING:
    from divsearch.models.source import ModelSource

ONE_ANSWER_TOKENS, SEVERAL_ANSWERS_TOKENS = 512, 1024
FEWEST_DEFAULT_TOKENS = 32
PROMPTS_AT_ONCE = 512


@dataclass(frozen=True)
class Fit:
    sampling: Sampling
    """With its reply limit settled."""
    too_long: Sequence[Problem] = ()
    """Those whose prompts leave no room for such a reply."""


def default_max_tokens(answers: int, starter: StarterCard | None) -> int:
    if starter:
        return starter.tokens_per_answer * answers
    return ONE_ANSWER_TOKENS if answers == 1 else SEVERAL_ANSWERS_TOKENS


def check_images(problems: Sequence[Problem]) -> None:
    """Before a model is asked. Stored completions need none."""

    def absent(problem: Problem) -> list[str]:
        return [p.path for p in problem.images if not (p.digest and Path(p.path).is_file())]

    if lacking := [problem for problem in problems if absent(problem)]:
        name = absent(lacking[0])[0]
        raise UsageError(
            f"{len(lacking):,} of {len(problems):,} problems lack an image, which a model needs. "
            f"The first is '{lacking[0].id}'{f', with {name!r:.200}' if name else ''}.",
            "Prepare the data again from a source that has them, or choose others with --ids.",
        )


def fit_sampling(
    source: "ModelSource", task: Task, questions: Sequence[Question], sampling: Sampling
) -> Fit:
    """A prompt is never cut. If all are too long, that is refused."""
    check_rubric(task, [question.problem for question in questions])
    check_images([question.problem for question in questions])
    if not source.chat.vision and (
        seeing := next((q for q in questions if q.problem.images), None)
    ):
        raise UsageError(
            f"Problem '{seeing.problem.id}' has an image, and {source.name} cannot be shown one.",
            "Name a Qwen2.5-VL, Qwen3-VL or SmolVLM model, or evaluate another through --base-url.",
        )
    template = str(source.chat.tokenizer.chat_template or "")
    for name in sampling.chat_template_args:
        if name not in template:
            warn(f"the chat template of {source.name} never reads '{name}'.")
    answers = max(question.prompting.answers for question in questions)
    if source.starter:
        _check_starter(source, task, questions, answers)

    wanted = sampling.max_tokens or default_max_tokens(answers, source.starter)
    if not (context := source.chat.context):
        return Fit(sampling.model_copy(update={"max_tokens": wanted}))
    rooms = [context - length for length in _lengths(source, task, questions, sampling)]
    # A default limit gives way to a short context, but not to a few prompts of unusual length.
    typical = statistics.median_high(rooms)
    needed = sampling.max_tokens or min(wanted, max(FEWEST_DEFAULT_TOKENS, typical // 2))
    fitting = [room for room in rooms if room >= needed]
    if not fitting:
        raise _all_too_long(source, questions[rooms.index(max(rooms))].problem, max(rooms), wanted)
    if min(fitting) < wanted:
        say(f"Replies are limited to {min(fitting)} tokens, which is what the prompts leave.")
    return Fit(
        sampling.model_copy(update={"max_tokens": min(wanted, *fitting)}),
        [q.problem for q, room in zip(questions, rooms, strict=True) if room < needed],
    )


def leave_out_too_long(
    fit: Fit, source: "ModelSource", problems: Sequence[Problem], split: str
) -> list[Problem]:
    too_long = set(map(id, fit.too_long))  # Two splits may use the same problem ids.
    kept = [problem for problem in problems if id(problem) not in too_long]
    if len(kept) < len(problems):
        first = next(problem for problem in problems if id(problem) in too_long)
        cause = (
            f"{len(problems) - len(kept):,} of {len(problems):,} {split} problems, such as "
            f"'{first.id}', are too long for {source.name}"
        )
        if not kept and split == "train":
            raise UsageError(f"{cause}.", "Use a model with a longer context.")
        warn(f"{cause}, and are left out.")
    return kept


def _lengths(
    source: "ModelSource", task: Task, questions: Sequence[Question], sampling: Sampling
) -> Iterator[int]:
    for start in range(0, len(questions), PROMPTS_AT_ONCE):
        messages = [q.messages(task) for q in questions[start : start + PROMPTS_AT_ONCE]]
        yield from map(len, source.chat.encode_prompts(messages, sampling))


def _all_too_long(source: "ModelSource", shortest: Problem, room: int, wanted: int) -> UsageError:
    context = source.chat.context or 0
    shorter = f"Set sampling.max_tokens to {room} or less, or use" if room > 0 else "Use"
    images = " Or shrink its images, with sampling.max_pixels." * bool(shortest.images)
    return UsageError(
        f"Every prompt is too long for {source.name}: even the {context - room} tokens of problem "
        f"'{shortest.id}' and a reply of up to {wanted} exceed the model's {context}.",
        f"{shorter} a model with a longer context.{images}",
    )


def _check_starter(
    source: "ModelSource", task: Task, questions: Sequence[Question], answers: int
) -> None:
    if source.starter and answers not in source.starter.answers:
        warn(f"{source.name} was never shown a reply of {answers} answers, so expect few to parse.")
    needed = task.vocabulary([question.problem for question in questions])
    known = source.chat.tokenizer.get_vocab()
    if unknown := [word for word in needed if word not in known]:
        warn(
            f"{source.name} was made for other {task.name} problems, and has no token for "
            f"{len(unknown)} of these problems' words, such as '{unknown[0].strip()}'."
        )
