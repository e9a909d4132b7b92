"""Chat messages with typed parts, and stating a goal's weights in them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import cycle
from string import ascii_letters
from typing import Literal

IMAGE_MARK = "<image>"

TALLY_MARKS = 20


@dataclass(frozen=True)
class TextPart:
    text: str


@dataclass(frozen=True)
class ImagePart:
    """A task gives `Problem.images` a `path` or `content`, and gets them back for its prompt."""

    path: str = ""
    _: KW_ONLY
    content: bytes | None = field(default=None, repr=False)
    """The bytes of an image's file."""
    # Preparing sets these. A missing image's digest is empty, so that it is never sought again.
    digest: str | None = None
    size: tuple[int, int] | None = None
    likeness: str | None = None


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    content: str | Sequence[TextPart | ImagePart]

    @property
    def parts(self) -> Sequence[TextPart | ImagePart]:
        return (TextPart(self.content),) if isinstance(self.content, str) else self.content


def as_messages(prompt: str | Sequence[Message]) -> tuple[Message, ...]:
    """Bare text is one user message."""
    return (Message("user", prompt),) if isinstance(prompt, str) else tuple(prompt)


def images_in(messages: Sequence[Message]) -> list[ImagePart]:
    return [part for message in messages for part in message.parts if isinstance(part, ImagePart)]


def as_text_chat(messages: Sequence[Message]) -> list[dict[str, str]]:
    """The role-and-content form of veRL's parquet layout, with a mark for each image."""
    return [
        {
            "role": message.role,
            "content": "".join(
                part.text if isinstance(part, TextPart) else IMAGE_MARK for part in message.parts
            ),
        }
        for message in messages
    ]


def goal_in_words(weights: Mapping[str, float], meanings: Mapping[str, str]) -> str:
    lines = [
        f"- {name} ({meanings[name]}): {weight:.2f}"
        if name in meanings
        else f"- {name}: {weight:.2f}"
        for name, weight in weights.items()
    ]
    opening = "Your score is a weighted sum of these parts, each shown with its weight:"
    return "\n".join([opening, *lines, "Make that sum as large as you can."])


def goal_as_tally(weights: Sequence[float]) -> str:
    """A letter for each component, repeated in proportion to its weight.

    The starter has never seen a decimal, but one attention head can average a run of letters.
    """
    marks = [round(TALLY_MARKS * weight / sum(weights)) for weight in weights]
    return "".join(letter * count for letter, count in zip(cycle(ascii_letters), marks))


def around_request(
    messages: Sequence[Message], *, before: str = "", after: str = ""
) -> tuple[Message, ...]:
    """With text around the last user message, or in a new one if there is none."""
    users = [index for index, message in enumerate(messages) if message.role == "user"]
    if not users:
        return (*messages, Message("user", (before + after).strip()))
    content = messages[users[-1]].content
    if isinstance(content, str):
        content = before + content + after
    else:
        parts = (TextPart(before), *content, TextPart(after))
        content = tuple(part for part in parts if part != TextPart(""))
    return (*messages[: users[-1]], Message("user", content), *messages[users[-1] + 1 :])
