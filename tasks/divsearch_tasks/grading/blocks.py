"""Tasks whose answer is a whole reply in itself, with its own tags or working."""

from abc import abstractmethod
from collections.abc import Sequence

from divsearch import Problem, Reply, Task


class BlockTask(Task):
    """One answer is the whole reply. Several stand in `<response_1>` to `<response_m>`."""

    @abstractmethod
    def is_readable(self, block: str) -> bool:
        """Whether the text holds an answer, right or wrong."""

    @property
    def defines_solved(self) -> bool:
        return True

    def blocks(self, reply: str, answers: int) -> Sequence[str | None]:
        """Each is a `Reply`, so that a format check can ask whether it reasoned."""
        said = Reply.of(reply)
        if answers == 1:
            return [said]
        return [next(said.tagged(tag), None) for tag in self.answer_tags(answers)]

    def split_reply(self, problem: Problem, reply: str, answers: int) -> list[str | None]:
        blocks = self.blocks(reply, answers)
        return [b if b is not None and self.is_readable(b) else None for b in blocks]

    def format_reply(self, answers: Sequence[str]) -> str:
        return answers[0] if len(answers) == 1 else super().format_reply(answers)

    def skeleton(self, block: str, answers: int) -> str:
        """The form of a whole reply, for a prompt to show, given that of one answer."""
        if answers == 1:
            return block
        return "\n".join(f"<{tag}>\n{block}\n</{tag}>" for tag in self.answer_tags(answers))
