import hashlib
import json
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from divsearch import (
    EpisodeTask,
    FileFunction,
    ImagePart,
    Message,
    Problem,
    Prompting,
    Reply,
    Rewards,
    UsageError,
    row_images,
    tagged_spans,
)
from divsearch.sandbox import probe
from divsearch_tasks.grading.statements import last_of
from divsearch_tasks.image_prompts import with_images
from divsearch_tasks.qa.cells import answers_in, as_number, storable, text_in
from divsearch_tasks.qa.conversations import conversation_in, turns_in
from divsearch_tasks.qa.foreign_rewards import VERL_SCORE, Played
from divsearch_tasks.qa.graders import Exact, Numeric, WordF1
from divsearch_tasks.qa.own_reward import OwnRewards
from divsearch_tasks.qa.tool_use import Toolbox, ToolUse
from divsearch_tasks.qa.tools import PYTHON
from divsearch_tasks.unsolved import without_gold

SAMPLE_ANSWER = "An answer."
"""What a reward function is tried on. It is wrong, as most answers will be at first."""
ONE_AT_A_TIME = threading.Lock()
"""Episodes end on their own threads, and a user's reward need not allow for that."""


class QATask(EpisodeTask):
    """Your own questions, from a table or JSON, graded by a rule or by your own function."""

    name = "qa"
    data_options = frozenset(
        {"question", "answer", "context", "image", "id", "family", "separator", "decimal_comma"}
        | {"grading", "reward", "components", "visible", "tools"}
    )

    question: str = Field("question", min_length=1)
    """The column of questions, each of which is text or a conversation."""
    answer: str = Field("answer", min_length=1)
    """The column of right answers. With `reward`, only `grading` reads it."""
    context: tuple[str, ...] = ()
    """Columns to show above the question."""
    image: tuple[str, ...] = ()
    """Columns of images: paths from the file's folder, base64, or lists of those."""
    id: str | None = None
    """The column of ids. By default a unique one named like `id`, or else the row's number."""
    family: str | None = None
    """Rows with the same value in this column stay in one split. By default, equal prompts do."""
    separator: str | None = Field(None, min_length=1)
    """What stands between several accepted answers in one cell."""
    grading: Literal["exact", "numeric", "f1"] | None = None
    """How an answer is compared with the right ones. By default `exact`, or none with `reward`."""
    tolerance: float = Field(0, ge=0, lt=1)
    """For `numeric`: the error allowed, as a share of the right answer."""
    decimal_comma: bool | None = None
    """For `numeric`: the answer column writes three and a half as 3,5, or never does."""
    instructions: str | None = None
    """Text to put at the top of every prompt."""
    reward: FileFunction | tuple[FileFunction, ...] | None = None
    """Functions of (answer, row) that return named components. `--reward` sets it."""
    components: tuple[str, ...] | None = Field(None, min_length=1)
    """The names that `reward` returns. By default it is tried on each row to find them."""
    visible: tuple[str, ...] = ()
    """The components of `reward` that need no right answer, so that search may see them."""
    solved_at: float | None = Field(None, allow_inf_nan=False)
    """An answer solves its problem if the w*-weighted mean of its components reaches this. By
    default `grading` decides, or else rewards of only 0 and 1 do. Otherwise there is no pass@k."""
    tools: FileFunction | tuple[FileFunction, ...] | None = None
    """Functions that the model may call, or an environment class of TRL's. `--tools` sets it."""
    python: bool = False
    """Offer a tool that runs Python in the sandbox."""

    _orders: dict[frozenset[str], Sequence[str]] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.tolerance or self.decimal_comma) and self.grading != "numeric":
            raise ValueError("tolerance and decimal_comma need grading=numeric")
        if self.reward:
            for reward in self._own.each:
                reward.check_signature()
        elif self.components or self.visible:
            raise ValueError("components and visible need --reward")
        self.toolbox  # noqa: B018
        return self

    def spec(self) -> dict[str, Any]:
        unused = () if self.has_episodes else ("tools", "python")
        return {key: value for key, value in super().spec().items() if key not in unused}

    @cached_property
    def toolbox(self) -> Toolbox:
        members = [self.tools] if isinstance(self.tools, FileFunction) else self.tools
        return Toolbox(members or (), has_python=self.python)

    @property
    def has_episodes(self) -> bool:
        return bool(self.tools or self.python)

    def environment(self, problem: Problem, seed: int) -> ToolUse:
        return ToolUse(self, self.toolbox, problem)

    def tool_schemas(self, problem: Problem) -> Sequence[Mapping[str, Any]]:
        return self.toolbox.schemas

    def load(self, *, trust_code: bool = False) -> None:
        if self.python:
            probe.require(PYTHON)

    @property
    def _grader(self) -> Exact | None:
        if self.grading == "numeric":
            return Numeric(self.tolerance)
        if self.grading == "f1":
            return WordF1()
        return Exact() if self.grading or not (self.reward or self.toolbox.component) else None

    @cached_property
    def _own(self) -> OwnRewards:
        functions = [self.reward] if isinstance(self.reward, FileFunction) else self.reward
        return OwnRewards(functions or (), self.question, self.answer)

    @property
    def _reads_replies(self) -> bool:
        """A function from another trainer finds the answer itself, in a format of its own."""
        return any(reward.trainer for reward in self._own.each)

    def columns(self) -> list[str]:
        others = [self.answer if self._grader else None, self.id, self.family]
        return [self.question, *self.context, *self.image, *filter(None, others)]

    def read_row(self, row: Mapping[str, Any], problem_id: str) -> Problem:
        data, row = self._data(row), self._with_gold(row)
        gold: dict[str, Any] = {"answers": self._accepted(row)}
        components = [self._grader.component] if self._grader else []
        components += filter(None, [self.toolbox.component])
        if self.reward or self.toolbox.kind:
            gold["row"] = storable({name: row[name] for name in row if name not in self.image})
        if self.reward:
            own = self.components or self._own_components(gold["row"])
            self._check_names(components, own)
            components += own
        images = self._images(row)
        prompt_hash = hashlib.sha256(json.dumps(data).encode())
        for image in images:
            prompt_hash.update(image.content or image.path.encode())
        weights = [float(name == VERL_SCORE) for name in components]
        return Problem(
            id=text_in(row, self.id).strip() if self.id else problem_id,
            data=data,
            components=components,
            weights=weights if self._sums(components) else None,
            gold=gold,
            visible=self.visible,
            family=text_in(row, self.family).strip()
            if self.family
            else prompt_hash.hexdigest()[:16],
            images=images,
        )

    def _sums(self, components: Collection[str]) -> bool:
        """A veRL function's `score` is its whole reward, and the rest are its parts."""
        is_verls = [reward.trainer for reward in self._own.each] == ["verl"]
        return is_verls and not self._grader and VERL_SCORE in components

    def question_columns(self) -> list[str]:
        if self.visible:
            return self.columns()
        return [self.question, *self.context, *self.image, *filter(None, [self.id])]

    def read_question(self, row: Mapping[str, Any], problem_id: str) -> Problem:
        if self.visible:
            return self.read_row(row, problem_id)
        problem = without_gold(
            text_in(row, self.id).strip() if self.id else problem_id, **self._data(row)
        )
        gold = {"row": storable(row)} if self.toolbox.kind else None  # For its `reset`.
        return replace(problem, images=self._images(row), gold=gold)

    def _images(self, row: Mapping[str, Any]) -> list[ImagePart]:
        return [image for name in self.image for image in row_images(row, name)]

    def _data(self, row: Mapping[str, Any]) -> dict[str, Any]:
        context = [text for name in self.context if (text := text_in(row, name, ""))]
        if (chat := conversation_in(row, self.question)) is None:
            return {"context": context, "question": text_in(row, self.question)}
        history = {"history": chat.history} if chat.history else {}
        return {"context": context, "question": chat.question, **history}

    def _with_gold(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        """A last assistant turn stands in for an answer column that is absent or blank."""
        given, chat = row.get(self.answer), conversation_in(row, self.question)
        if chat and isinstance(given, list) and given and isinstance(given[-1], Mapping):
            turn = (turns_in(row, self.answer) or [])[-1].content  # As in TRL's `completion`.
        elif chat and chat.gold is not None and given in (None, ""):
            turn = chat.gold
        else:
            return row
        stated = self._grader and self._grader.extract(turn)
        return {**row, self.answer: stated or turn}

    def _accepted(self, row: Mapping[str, Any]) -> list[str]:
        if not self._grader:
            return []
        answers = answers_in(row, self.answer, self.separator)
        if self.grading != "numeric":
            return answers
        return [as_number(a, row, self.answer, decimal_comma=self.decimal_comma) for a in answers]

    def _own_components(self, row: Mapping[str, Any]) -> Sequence[str]:
        """In the order first returned, so that task.weights means the same on every row."""
        turns = [Message("user", "A question."), Message("assistant", SAMPLE_ANSWER)]
        played = Played(turns, 1) if self.has_episodes else None
        names = self._own.components(SAMPLE_ANSWER, row, played)
        return self._orders.setdefault(frozenset(names), names)

    def _check_names(self, graded: Sequence[str], own: Sequence[str]) -> None:
        if shared := set(graded) & set(own):
            raise UsageError(
                f"task.grading and the reward both give the component '{shared.pop()}'.",
                "Rename the reward's, or leave task.grading out.",
            )
        if unknown := set(self.visible) - set(own):
            raise UsageError(
                f"task.visible names '{min(unknown)}', which the reward does not return.",
                f"Choose from: {', '.join(own)}.",
            )

    def prompt(self, problem: Problem, prompting: Prompting) -> str | list[Message]:
        request = self.format_request(prompting.answers)
        if (self._reads_replies or not (self._grader or self.reward)) and prompting.answers == 1:
            request = ""
        if self._grader and not self.reward:
            request += f" {self._grader.request}"
        parts = [self.instructions, *problem.data["context"], problem.data["question"], request]
        last = with_images("\n\n".join(filter(None, parts)), problem.images)
        if not (history := [Message(**turn) for turn in problem.data.get("history", ())]):
            return last
        return [*history, *([Message("user", last)] if isinstance(last, str) else last)]

    def statement(self, problem: Problem) -> str:
        """Many conversations end in the same few words."""
        earlier = [t["content"] for t in problem.data.get("history", ()) if t["role"] != "system"]
        return "\n\n".join([*earlier, problem.data["question"]])

    @property
    def visibility_hint(self) -> str | None:
        if not self.reward:
            return None
        return (
            "Name the reward's components that need no right answer with "
            "`preprocess --set task.visible=NAME,NAME`"
        )

    def component_meanings(self, problem: Problem) -> Mapping[str, str]:
        return {self._grader.component: self._grader.meaning} if self._grader else {}

    def split_reply(self, problem: Problem, reply: str, answers: int) -> list[str | None]:
        if self._reads_replies and answers == 1:
            said = Reply.of(reply)
            return [said if said.strip() or said.tool_calls else None]
        if self._reads_replies:
            return list(super().split_reply(problem, reply, answers))
        if answers == 1:
            return [self._answer_in(reply)]
        # Each is read by the rule for one answer, so that m cannot change a verdict.
        pieces = super().split_reply(problem, reply, answers)
        return [piece and self._answer_in(self.format_reply([piece])) for piece in pieces]

    def _answer_in(self, reply: str) -> str | None:
        if self._grader and not self.reward:
            return self._grader.extract(reply)
        text = Reply.of(reply)
        tagged = last_of(tagged_spans(text, "answer"))
        return (text if tagged is None else tagged).strip() or None

    def last_answer(self, problem: Problem, reply: Reply) -> str | None:
        tagged = list(reply.tagged(self.answer_tag)) if self.answer_tag else []
        return self.split_reply(problem, tagged[-1] if tagged else reply, 1)[0]

    def score(self, problem: Problem, answer: str) -> Rewards:
        return self._score(problem, answer, None)

    def score_played(self, problem: Problem, answer: str, played: Played) -> dict[str, float]:
        with ONE_AT_A_TIME:
            return self._score(problem, answer, played)

    def _score(self, problem: Problem, answer: str, played: Played | None) -> dict[str, float]:
        rewards = {}
        if grader := self._grader:
            stated = grader.extract(answer) if self.reward else answer
            rewards[grader.component] = grader.score(stated or "", problem.gold["answers"])
        if self.reward:
            names = [n for n in problem.components if n not in (*rewards, self.toolbox.component)]
            inner = self._answer_in(answer) or answer if self._reads_replies else answer
            row, reply = problem.gold["row"], Reply.of(answer).text
            rewards |= self._own.score(inner, reply, row, names, played)
        return rewards

    @property
    def defines_solved(self) -> bool:
        return self.solved_at is not None or self._grader is not None

    def solved(self, problem: Problem, rewards: Rewards) -> bool:
        if self.solved_at is not None:
            weights_D = problem.weights_D
            score = weights_D @ [rewards[name] for name in problem.components] / weights_D.sum()
            return bool(round(score, 9) >= self.solved_at)
        if self._grader:
            return rewards[self._grader.component] == 1
        if self._sums(rewards):
            return rewards[VERL_SCORE] >= 1
        return super().solved(problem, rewards)

    def canonical(self, problem: Problem, answer: str) -> str | None:
        if self._grader and not self.reward:
            return self._grader.canonical(answer)
        return super().canonical(problem, answer)
