"""Calling the functions that `--reward` names, and holding them to their components."""

import copy
import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from divsearch import FileFunction, Message, UsageError
from divsearch_tasks.qa.foreign_rewards import (
    VERL_SCORE,
    Played,
    call_as_trl,
    call_as_verl,
    trainer_of,
)

UNNAMED = "reward"
"""The component of a lone function that returns a bare number."""
FORM = 'Write it like `def score(answer, row): return {"correct": 1.0, "brief": 0.5}`.'


class AnyCase(dict[str, Any]):
    """A row whose columns answer to any letter case, as a table's header does."""

    def _key(self, name: Any) -> Any:
        if super().__contains__(name) or not isinstance(name, str):
            return name
        return next((key for key in self if key.lower() == name.lower()), name)

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(self._key(name))

    def __contains__(self, name: object) -> bool:
        return super().__contains__(self._key(name))

    def get(self, name: str, default: Any = None, /) -> Any:
        return super().get(self._key(name), default)


@dataclass(frozen=True)
class OwnReward:
    function: FileFunction
    question_column: str
    answer_column: str
    label: str | None = None
    """Among several functions, the component of one that returns a bare number."""

    @cached_property
    def trainer(self) -> str | None:
        """The one that it was written for, if not this."""
        return trainer_of(self.function.call)

    def check_signature(self) -> None:
        call = self.function.call
        if self.trainer:
            return
        if inspect.iscoroutinefunction(call):
            raise UsageError(f"The reward {self.function.name} is an async function.", FORM)
        try:
            inspect.signature(call).bind("answer", {}, **self._extras("answer", {}, None))
        except TypeError as error:
            raise UsageError(
                f"The reward {self.function.name} cannot take an answer and a row ({error}).", FORM
            ) from error

    def trial(self, answer: str, row: Mapping[str, Any], played: Played | None) -> dict[str, float]:
        """`values`, in such a way that a fault shows now, and not in training."""
        if "environments" in inspect.signature(self.function.call).parameters:
            return {self.label or UNNAMED: 0.0}  # It reads what only a played episode has.
        try:
            return self.values(answer, row, played)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"The reward {self.function.name} raised {error!r:.200} for the answer "
                f"{answer!r:.60}.",
                f"It must score any text. The row's columns are {', '.join(row)}.",
            ) from error

    def _extras(self, answer: str, row: Mapping[str, Any], played: Played | None) -> dict[str, Any]:
        if "conversation" not in inspect.signature(self.function.call).parameters:
            return {}
        turns = [Message("user", str(row.get(self.question_column))), Message("assistant", answer)]
        return {"conversation": (played or Played(turns, 1)).chat}

    def _call(self, answer: str, row: Mapping[str, Any], played: Played | None) -> Any:
        call = self.function.call
        if self.trainer == "trl":
            return call_as_trl(call, answer, row, str(row.get(self.question_column)), played)
        if self.trainer == "verl":
            return call_as_verl(call, answer, row, self.answer_column)
        return call(answer, row, **self._extras(answer, row, played))

    def values(
        self, answer: str, row: Mapping[str, Any], played: Played | None = None
    ) -> dict[str, float]:
        # A copy, so that a function which changes its row cannot move a later answer's score.
        result = self._call(answer, AnyCase(copy.deepcopy(row)), played)
        if self.label and self.trainer == "verl" and isinstance(result, Mapping):
            result = result.get(VERL_SCORE, result)  # Its whole reward, and the rest are its parts.
        values = result if isinstance(result, Mapping) else {self.label or UNNAMED: result}
        if not values or not all(
            isinstance(name, str) and isinstance(value, float | Real | np.bool_)
            for name, value in values.items()
        ):
            raise UsageError(
                f"The reward {self.function.name} returned {result!r:.200} for the answer "
                f"{answer!r:.60}, which is not a number or a dictionary of named numbers.",
                FORM,
            )
        return {name: float(value) for name, value in values.items()}


class OwnRewards:
    """Every `--reward`, as one function of an answer and its row."""

    def __init__(self, functions: Sequence[FileFunction], question: str, answer: str) -> None:
        self.each = [
            OwnReward(function, question, answer, label)
            for function, label in zip(functions, _labels(functions), strict=True)
        ]

    def components(self, answer: str, row: Mapping[str, Any], played: Played | None) -> list[str]:
        return list(self._merged([reward.trial(answer, row, played) for reward in self.each]))

    def score(
        self,
        answer: str,
        reply: str,
        row: Mapping[str, Any],
        names: Sequence[str],
        played: Played | None = None,
    ) -> dict[str, float]:
        """A function from another trainer finds the answer in the `reply` itself."""
        values = self._merged(
            [r.values(reply if r.trainer else answer, row, played) for r in self.each]
        )
        if values.keys() != set(names):
            functions = " and ".join(reward.function.name for reward in self.each)
            raise UsageError(
                f"The reward {functions} returned {', '.join(values)} for the answer "
                f"{answer!r:.60}, and the problem's components are {', '.join(names)}.",
                "Return every component for every answer. After renaming one, preprocess again.",
            )
        return values

    def _merged(self, results: Sequence[Mapping[str, float]]) -> dict[str, float]:
        givers: dict[str, str] = {}
        for reward, result in zip(self.each, results, strict=True):
            for name in result:
                if name in givers:
                    raise UsageError(
                        f"The rewards {givers[name]} and {reward.function.name} both give the "
                        f"component '{name}'.",
                        "Rename one of them.",
                    )
                givers[name] = reward.function.name
        return {name: value for result in results for name, value in result.items()}


def _labels(functions: Sequence[FileFunction]) -> Sequence[str | None]:
    """Each function's name, with its file's where two are named alike."""
    if len(functions) == 1:
        return [None]
    for name, count in Counter(function.name for function in functions).most_common(1):
        if count > 1:
            raise UsageError(f"The reward {name} is named twice.", "Weigh it with task.weights.")
    places = [FileFunction.split(function.name) for function in functions]
    counts = Counter(name for _, name in places)
    return [name if counts[name] == 1 else f"{file.stem}_{name}" for file, name in places]
