from collections import Counter
from collections.abc import Iterator
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, PrivateAttr

from divsearch import Problem, Prompting, Reply, Rewards, Split, Task, UsageError, tagged_spans
from divsearch_reasoning_gym.process import GymProcess, TooSlow

SPLITS: tuple[Split, ...] = ("test", "validation", "train")
"""In the order drawn, so that a larger train split leaves the test split as it was."""
MOST_REPEATS_IN_A_ROW = 500
SEED_STRIDE = 10**8
"""The gym seeds entry i with seed + i, so neighbouring seeds would give the same problems."""


class ReasoningGymTask(Task):
    """Generated puzzles with checkable answers: one of Reasoning Gym's data sets, or a mixture."""

    name = "reasoning-gym"
    data_options = frozenset(
        {"datasets", "shares", "config", "seed", "train_size", "validation_size", "test_size"}
    )

    datasets: tuple[str, ...] = Field(("chain_sum",), min_length=1)
    """The gym's names, such as `countdown,leg_counting`."""
    shares: tuple[PositiveFloat, ...] | None = None
    """How much of the mixture each has. By default, the same."""
    config: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Each one's own settings, as in task.config.chain_sum.max_terms=3."""
    seed: NonNegativeInt = 0
    """Of the problems."""
    train_size: PositiveInt = 1000
    """Problems to train on."""
    validation_size: PositiveInt = 100
    """Problems to tune on."""
    test_size: PositiveInt = 200
    """Problems to report on."""
    timeout: PositiveFloat = 5.0
    """Seconds of CPU time in which an answer must be checked, or else it is wrong."""

    _gym: GymProcess = PrivateAttr(default_factory=GymProcess)

    def load(self, *, trust_code: bool = False) -> None:
        if len(self.shares or self.datasets) != len(set(self.datasets)):
            raise UsageError(
                "task.datasets repeats a name, or task.shares has another length.",
                "Give one share for each.",
            )
        if strays := self.config.keys() - set(self.datasets):
            raise UsageError(
                f"task.config has '{min(strays)}', which is not among task.datasets.",
                "Add it there.",
            )
        for name in self.datasets:
            if refusal := self._gym.ask("refusal", self._spec(name)):
                raise UsageError(*refusal)

    @property
    def defines_solved(self) -> bool:
        """Full marks, where a data set gives part credit."""
        return True

    def _spec(self, name: str) -> dict[str, Any]:
        return {"name": name, "seed": self.seed * SEED_STRIDE, **self.config.get(name, {})}

    def problems(self, split: Split) -> Iterator[Problem]:
        """No question is in two splits, or twice in one."""
        self.load()
        shares = dict(zip(self.datasets, self.shares or [1.0] * len(self.datasets), strict=True))
        seen: set[str] = set()
        streams = {name: self._new_problems(name, seen) for name in self.datasets}
        for drawn in SPLITS[: SPLITS.index(split) + 1]:
            counts: Counter[str] = Counter()
            for _ in range(getattr(self, f"{drawn}_size")):
                name = min(shares, key=lambda name: (counts[name] + 0.5) / shares[name])
                counts[name] += 1
                problem = next(streams[name])
                if drawn == split:
                    yield problem

    def _new_problems(self, name: str, seen: set[str]) -> Iterator[Problem]:
        index = repeats = 0
        while repeats < MOST_REPEATS_IN_A_ROW:
            question, answer = self._gym.ask("entry", self._spec(name), index)
            repeats = repeats + 1 if question in seen else 0
            if not repeats:
                seen.add(question)
                yield Problem(
                    id=f"{name}-{index}",
                    data={"question": question, "dataset": name},
                    gold={"index": index, "answer": answer},
                    components=["correctness"],
                    categories=[f"dataset: {name}"],
                )
            index += 1
        raise UsageError(
            f"{name} has too few different questions for these splits.",
            f"Lower task.train_size, or widen task.config.{name}.",
        )

    def prompt(self, problem: Problem, prompting: Prompting) -> str:
        return f"{problem.data['question'].strip()}\n\n{self.format_request(prompting.answers)}"

    def split_reply(self, problem: Problem, reply: str, answers: int) -> list[str | None]:
        said = Reply.of(reply)
        spans = (list(tagged_spans(said, tag)) for tag in self.answer_tags(answers))
        return [own[-1].strip() or None if own else None for own in spans]

    def score(self, problem: Problem, answer: str) -> Rewards:
        entry = (self._spec(problem.data["dataset"]), problem.gold["index"])
        try:
            value = self._gym.ask("score", *entry, problem.data["question"], answer, self.timeout)
        except TooSlow:  # Wrong, or an answer could hang its way out of a low score.
            value = 0.0
        return {"correctness": value}

    def reference_answer(self, problem: Problem) -> str | None:
        return problem.gold["answer"]
