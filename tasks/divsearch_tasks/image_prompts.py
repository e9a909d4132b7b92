"""Placing a problem's images in its prompt."""

import re
from collections.abc import Sequence

from divsearch import ImagePart, Message, TextPart

MARK = re.compile(r"<image ?\d{0,2}>")


def with_images(text: str, images: Sequence[ImagePart]) -> str | list[Message]:
    """Each at its `<image>` or `<image1>` mark, if there is one for each. Otherwise in front."""
    if not images:
        return text
    pieces = MARK.split(text)
    if len(pieces) != len(images) + 1:
        # Numbered marks stay, since they name the panels of one image.
        pieces = [*[""] * len(images), text.replace("<image>", "").lstrip()]
    parts: list[TextPart | ImagePart] = [TextPart(pieces[0])]
    for image, piece in zip(images, pieces[1:], strict=True):
        parts += [image, TextPart(piece)]
    return [Message("user", [part for part in parts if part != TextPart("")])]
