"""A question answered with tools: each turn's calls are run, and a turn with none is the last."""

import asyncio
import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from divsearch import (
    Environment,
    FileFunction,
    Message,
    Problem,
    Prompting,
    Reply,
    ToolCall,
    UsageError,
)
from divsearch_tasks.qa.foreign_rewards import Played
from divsearch_tasks.qa.tools import Function, Tool, python, settled

NOT_TOOLS = ("reset", "get_reward", "close")
MALFORMED = "Error: that tool call could not be read. Write it again, whole and well formed."


class Toolbox:
    """Plain functions, and at most one class that was written as an environment for TRL."""

    def __init__(self, members: Sequence[FileFunction], *, has_python: bool) -> None:
        classes = [each.call for each in members if inspect.isclass(each.call)]
        if len(classes) > 1:
            raise UsageError(
                f"{' and '.join(each.__name__ for each in classes)} are both environments.",
                "Prepare a data set for each, and train on them with --data given for each.",
            )
        self.kind: Any = next(iter(classes), None)
        functions: list[Function] = [each.call for each in members if each.call is not self.kind]
        members_of_class = inspect.getmembers(self.kind or object, inspect.isfunction)
        self.methods = [f for n, f in members_of_class if n[0] != "_" and n not in NOT_TOOLS]
        self.tools: dict[str, Tool] = {}
        functions += [*self.methods, *[python] * has_python]
        for tool in map(Tool, functions):
            if self.tools.setdefault(tool.name, tool) is not tool:
                raise UsageError(f"Two tools are named {tool.name}.", "Rename one of them.")
        self.schemas = [tool.schema for tool in self.tools.values()]

    @property
    def component(self) -> str | None:
        """That of the class's own reward."""
        return self.kind.__name__ if hasattr(self.kind, "get_reward") else None


class ToolTask(Protocol):
    """What an episode needs of its task."""

    def prompt(self, problem: Problem, prompting: Prompting) -> str | list[Message]: ...

    def last_answer(self, problem: Problem, reply: Reply) -> str | None: ...

    def score_played(self, problem: Problem, answer: str, played: Played) -> dict[str, float]: ...


class ToolUse(Environment):
    def __init__(self, task: ToolTask, toolbox: Toolbox, problem: Problem) -> None:
        self._task, self._box, self._problem = task, toolbox, problem
        self._runner = asyncio.Runner()
        self._instance: Any = None
        self._messages: list[Message] = []
        self._last = Reply("")

    def reset(self, prompting: Prompting) -> list[Message]:
        prompt = self._task.prompt(self._problem, prompting)
        self._messages = [Message("user", prompt)] if isinstance(prompt, str) else list(prompt)
        if self._box.kind:
            self._instance, row = self._box.kind(), copy.deepcopy(self._problem.gold["row"])
            if seen := settled(self._instance.reset(**row), self._runner):
                self._messages[-1] = Message("user", f"{self._messages[-1].text}{seen}")
        self._opening = len(self._messages)
        return list(self._messages)

    def step(self, reply: Reply) -> list[Message] | None:
        self._last, calls = reply, reply.tool_calls
        self._messages.append(Message.of_reply(reply))
        if not reply.finished or not (calls or "<tool_call>" in reply):
            return None
        results = [Message("tool", self._result(call)) for call in calls]
        self._messages += (results := results or [Message("user", MALFORMED)])
        return results

    def answer(self, replies: Sequence[Reply]) -> str | None:
        """An environment of the user's may be scored by its state, whatever was said last."""
        is_calling = self._last.tool_calls or "<tool_call>" in self._last
        found = None if is_calling else self._task.last_answer(self._problem, self._last)
        if found is None and self._instance is not None:
            calls = (call.as_json() for reply in replies for call in reply.tool_calls)
            return "\n".join(calls) or self._last.strip() or None
        return found

    def rewards(self) -> Mapping[str, float]:
        own = {}
        if name := self._box.component:
            own[name] = settled(self._instance.get_reward(), self._runner)
        answer = self._task.last_answer(self._problem, self._last)
        played = Played(self._messages, self._opening, self._instance)
        return own | self._task.score_played(self._problem, answer or "", played)

    def close(self) -> None:
        try:
            if hasattr(self._instance, "close"):
                settled(self._instance.close(), self._runner)
        finally:
            self._runner.close()

    def _result(self, call: ToolCall) -> str:
        if not (tool := self._box.tools.get(call.name)):
            return f"Error: there is no such tool. There are: {', '.join(self._box.tools)}."
        return tool.result(
            call, self._runner, *[self._instance] * (tool.function in self._box.methods)
        )
