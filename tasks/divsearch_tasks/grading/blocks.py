"""Tasks whose answer is a whole reply in itself, with its own tags or working."""

from abc import abstractmethod
from collections.abc import Sequence

from divsearch import Problem, Task, first_tagged
from divsearch_tasks.grading.statements import after_thinking


class BlockTask(Task):
    """One answer is the whole reply. Several stand in `<response_1>` to `<response_m>`."""

    @abstractmethod
    def is_readable(self, block: str) -> bool:
        """Whether the text holds an answer, right or wrong."""

    @property
    def defines_solved(self) -> bool:
        return True

    def blocks(self, reply: str, answers: int) -> Sequence[str | None]:
        if answers == 1:
            return [reply]
        # Thought that comes before the blocks may draft them. Thought inside one belongs to it.
        thought, closing, rest = reply.partition("</think>")
        if "<response_" not in after_thinking(thought + closing):
            reply = rest if closing else after_thinking(reply)
        return [first_tagged(reply, tag) for tag in self.answer_tags(answers)]

    def split_reply(self, problem: Problem, reply: str, answers: int) -> list[str | None]:
        blocks = self.blocks(reply, answers)
        return [block if block and self.is_readable(block) else None for block in blocks]

    def format_reply(self, answers: Sequence[str]) -> str:
        return answers[0] if len(answers) == 1 else super().format_reply(answers)

    def skeleton(self, block: str, answers: int) -> str:
        """The form of a whole reply, for a prompt to show, given that of one answer."""
        if answers == 1:
            return block
        return "\n".join(f"<{tag}>\n{block}\n</{tag}>" for tag in self.answer_tags(answers))
