"""Tasks with a reward for correctness and one for format, whose answers math-verify checks."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

from pydantic import Field, PositiveInt

from divsearch import Finding, Problem, Reply, Rewards, UsageError
from divsearch_tasks.grading.blocks import BlockTask
from divsearch_tasks.maths.checker import Checker, checker

COMPONENTS = ("correctness", "format")
WEIGHTS = (1.0, 1.0)


class CheckedTask(BlockTask):
    format_components = ("format",)

    timeout: float = Field(5.0, ge=0.01, le=3600)
    """Seconds of CPU time in which math-verify must check an answer, or else it is wrong."""
    workers: PositiveInt = 2
    """The most processes that run math-verify at once."""

    @classmethod
    def diagnose(cls) -> list[Finding]:
        try:
            CheckedTask.load(cls())  # A subclass may need more, such as a judge.
        except UsageError as error:
            return [Finding("math-verify", error.cause, error.fix)]
        return [Finding("math-verify", version("math-verify"))]

    def load(self, *, trust_code: bool = False) -> None:
        try:
            self._checker().pool.ask("form", "1")
        except OSError as error:
            raise UsageError(
                f"The maths grader cannot start: {error}.",
                "It needs Linux or macOS, and permission to start a process.",
            ) from error

    def blocks(self, reply: str, answers: int) -> Sequence[str | None]:
        """A reply that ignores the numbered form has given one answer."""
        said = Reply.of(reply)
        return super().blocks(said, answers) if "<response_" in said else [said]

    def score_batch(self, items: Sequence[tuple[Problem, str]]) -> list[Rewards | Exception]:
        one_by_one = super().score_batch
        with ThreadPoolExecutor(self.workers) as threads:
            return list(threads.map(lambda item: one_by_one([item])[0], items))

    def solved(self, problem: Problem, rewards: Rewards) -> bool:
        return rewards["correctness"] == 1

    def _checker(self) -> Checker:
        return checker(self.workers, self.timeout)
