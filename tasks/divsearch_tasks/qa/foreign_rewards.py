"""Reward functions that were written for TRL or for veRL, called as those trainers call them."""

import asyncio
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from divsearch import Message, as_chat

Function = Callable[..., Any]
Row = Mapping[str, Any]

VERL_SCORE = "score"


def trainer_of(function: Function) -> Literal["trl", "verl"] | None:
    """Both trainers pass their arguments by name, so the names tell."""
    names = inspect.signature(function).parameters
    if names.keys() & {"completions", "environments"}:
        return "trl"
    return "verl" if "solution_str" in names else None


@dataclass(frozen=True)
class Played:
    """An episode with tools."""

    messages: Sequence[Message]
    opening: int
    """How many of them came before the model's first turn."""
    environment: object = None
    """The user's own."""

    @property
    def chat(self) -> list[dict[str, Any]]:
        return as_chat(self.messages)


def call_as_trl(
    function: Function, reply: str, row: Row, question: str, played: Played | None = None
) -> Any:
    """A batch of one. Whether it takes text or chats shows only when it is called."""

    def call(prompt: Any, completion: Any) -> Any:
        arguments = {name: [value] for name, value in row.items()}
        arguments |= {"environments": [played.environment]} if played and played.environment else {}
        arguments |= {"prompts": [prompt], "completions": [completion]}
        (value,) = _call(function, arguments | {"trainer_state": None})
        return math.nan if value is None else value

    if played:
        return call(played.chat[: played.opening], played.chat[played.opening :])
    stored = row.get("prompt")
    if not isinstance(stored, list):
        try:
            return call(question, reply)
        except TypeError:  # As from `completion[0]["content"]`.
            stored = [{"role": "user", "content": question}]
    return call(stored, [{"role": "assistant", "content": reply}])


def call_as_verl(function: Function, reply: str, row: Row, answer_column: str) -> Any:
    reward_model = row.get("reward_model")
    gold = reward_model["ground_truth"] if isinstance(reward_model, Mapping) else None
    arguments = {
        "data_source": row.get("data_source", "qa"),
        "solution_str": reply,
        "ground_truth": row.get("ground_truth", row.get(answer_column)) if gold is None else gold,
        "extra_info": row.get("extra_info", row),
    }
    result = _call(function, arguments)
    if isinstance(result, Mapping):  # It may also log text, such as the answer that it found.
        return {name: value for name, value in result.items() if isinstance(value, Real)}
    return result


def _call(function: Function, arguments: Mapping[str, Any]) -> Any:
    parameters = inspect.signature(function).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    result = function(**{n: v for n, v in arguments.items() if takes_all or n in parameters})
    return asyncio.run(result) if inspect.iscoroutine(result) else result
