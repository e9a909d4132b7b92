"""Asking a model in the way that it was trained, and showing a task what it replied."""

import ast
import inspect
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from divsearch.core.errors import UsageError
from divsearch.core.messages import Message, TextPart
from divsearch.core.problem import Problem
from divsearch.core.reply import Reply
from divsearch.core.task import Task

THINK_TAG = re.compile(r"think>|\Athink\Z")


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
    if not _sees_reasoning(task.__class__):
        return task.split_reply(problem, reply, answers)
    if reply.reasoning is not None and not (reply.strip() or reply.tool_calls):
        return []
    found = task.split_reply(problem, reply.text, answers)
    if isinstance(found, str):  # A mistake, which the caller reports.
        return found
    return [answer.text if isinstance(answer, Reply) else answer for answer in found]


@cache
def _sees_reasoning(kind: type[Task]) -> bool:
    """A task that looks for `<think>` itself would lose its format reward, in silence, without."""
    if kind.sees_reasoning is not None:
        return kind.sees_reasoning
    own = {base.__module__ for base in kind.__mro__ if issubclass(base, Task) and base is not Task}
    strings = []
    for module in own:
        with suppress(KeyError, OSError, TypeError):  # It may have no file, as in a notebook.
            nodes = ast.walk(ast.parse(inspect.getsource(sys.modules[module])))
            strings += [str(node.value) for node in nodes if isinstance(node, ast.Constant)]
    return any(map(THINK_TAG.search, strings))
