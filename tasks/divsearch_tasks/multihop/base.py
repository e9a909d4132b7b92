"""What the multi-hop tasks share: the prompt's layout, reading a tag, and the paper's shuffle."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from divsearch import Message, Problem, Prompting, Reply, first_tagged
from divsearch_tasks.grading.blocks import BlockTask
from divsearch_tasks.verl_rows import stored_prompt


class MultihopTask(BlockTask):
    @abstractmethod
    def wording(self, problem: Problem) -> str:
        """The prompt before its request, for a row that came with no chat."""

    def prompt(self, problem: Problem, prompting: Prompting) -> str | list[Message]:
        request = self.format_request(prompting.answers)
        if "chat" in problem.data:
            return stored_prompt(problem.data["chat"], prompting.answers, request)
        return f"{self.wording(problem)}\n\n{request}"


def tagged(block: str, tag: str, *, ignore_case: bool = False) -> str:
    return (first_tagged(Reply.of(block), tag, ignore_case=ignore_case) or "").strip()


def shuffled(positions: Sequence[int], seed: int) -> list[int]:
    """In the order that `datasets.Dataset.shuffle` gives."""
    return [positions[i] for i in np.random.default_rng(seed).permutation(len(positions))]
