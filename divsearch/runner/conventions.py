"""Asking a model in the way that it was trained, and showing a task what it replied."""

from collections.abc import Sequence

from divsearch.core.errors import UsageError
from divsearch.core.messages import Message, TextPart
from divsearch.core.problem import Problem
from divsearch.core.reply import Reply
from divsearch.core.task import Task


def conventional(task: Task, messages: Sequence[Message], answers: int) -> tuple[Message, ...]:
    if tag := task.answer_tag:
        if answers > 1:
            raise UsageError(
                f"task.answer_tag is for one answer, and a reply is to hold {answers}.",
                "Leave it out, or ask for one.",
            )
        own, asked = task.format_request(1), f"Give your final answer inside <{tag}></{tag}>."
        messages = [_reworded(message, own, asked) for message in messages]
    if not task.system_prompt:
        return tuple(messages)
    first, *rest = messages
    if first.role == "system" and isinstance(first.content, str):  # Many templates allow only one.
        return (Message("system", f"{task.system_prompt}\n\n{first.content}"), *rest)
    return (Message("system", task.system_prompt), *messages)


def _reworded(message: Message, old: str, new: str) -> Message:
    if isinstance(message.content, str):
        return Message(message.role, message.content.replace(old, new))
    parts = [
        TextPart(part.text.replace(old, new)) if isinstance(part, TextPart) else part
        for part in message.content
    ]
    return Message(message.role, parts)


def split_conventionally(
    task: Task, problem: Problem, reply: str, answers: int
) -> Sequence[str | None]:
    """A reply without the tag is read as any other."""
    said = Reply.of(reply)
    spans = list(said.tagged(task.answer_tag)) if task.answer_tag and answers == 1 else []
    if not spans:
        return _split(task, problem, said, answers)
    found = _split(task, problem, spans[-1], 1)
    return found if any(found) else task.split_reply(problem, task.format_reply(spans[-1:]), 1)


def _split(task: Task, problem: Problem, reply: Reply, answers: int) -> Sequence[str | None]:
    if task.sees_reasoning:
        return split_with_reasoning(task, problem, reply, answers)
    return task.split_reply(problem, reply, answers)


def split_with_reasoning(
    task: Task, problem: Problem, reply: Reply, answers: int
) -> Sequence[str | None]:
    if reply.reasoning is not None and not (reply.strip() or reply.tool_calls):
        return []
    found = task.split_reply(problem, reply.text, answers)
    if isinstance(found, str):  # A mistake, which the caller reports.
        return found
    return [answer.text if isinstance(answer, Reply) else answer for answer in found]
