"""Reading tagged spans from model text, in time linear in its length."""

import re
from collections.abc import Iterator


def tagged_places(text: str, tag: str, *, ignore_case: bool = False) -> Iterator[tuple[int, int]]:
    """Where each of `tagged_spans` starts and ends."""
    flags = re.IGNORECASE if ignore_case else re.NOFLAG
    opening = re.compile(f"<{re.escape(tag)}>", flags)
    closing = re.compile(f"</{re.escape(tag)}>", flags)
    position = 0
    while (start := opening.search(text, position)) and (end := closing.search(text, start.end())):
        yield start.end(), end.start()
        position = end.end()


def tagged_spans(text: str, tag: str, *, ignore_case: bool = False) -> Iterator[str]:
    """The contents of each closed `<tag>…</tag>`, shortest spans, in order."""
    return (text[start:end] for start, end in tagged_places(text, tag, ignore_case=ignore_case))


def first_tagged(text: str, tag: str, *, ignore_case: bool = False) -> str | None:
    """The contents of the first closed `<tag>…</tag>`, if there is one."""
    return next(tagged_spans(text, tag, ignore_case=ignore_case), None)
