"""Which problems of an evaluation were in the training data, by their text or by a picture."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from zlib import crc32

from divsearch.core.messages import ImagePart
from divsearch.core.problem import Problem
from divsearch.core.seeds import content_hash
from divsearch.core.task import Task
from divsearch.store.likeness import resemble_any

DISTINCTIVE_WORDS = 12
"""A shorter statement, such as `Find x.`, can be within another by chance."""
WORD = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+|[-+*/^=<>]")
MARK = re.compile(r"<image ?\d{0,2}>")


@dataclass(frozen=True)
class Mark:
    """A problem's fingerprint, as a run keeps it."""

    words: str
    """A hash of each word of its statement, between single spaces."""
    data: str
    images: Sequence[ImagePart]

    @staticmethod
    def of(problem: Problem, task: Task) -> "Mark":
        text = MARK.sub(" ", unicodedata.normalize("NFKC", task.statement(problem) or ""))
        words = " ".join(f"{crc32(word.encode()):x}" for word in WORD.findall(text.casefold()))
        images = [ImagePart(digest=i.digest, likeness=i.likeness) for i in problem.images]
        return Mark(words, content_hash(dict(problem.data)), images)


def seen_by_text(ours: Sequence[Mark], trained: Sequence[Mark]) -> list[bool]:
    """The same data or statement, or one statement whole within the other.

    Where there are pictures, many problems share a wording, so it counts only if it is
    distinctive, and no other of our problems has it.
    """
    data = {mark.data for mark in trained if not mark.images}
    plain = {mark.words for mark in trained if mark.words and not mark.images}
    uses = Counter(mark.words for mark in ours)
    theirs = Counter(mark.words for mark in trained)
    common = {mark.words for mark in trained if mark.images and theirs[mark.words] > 1}
    within = {inner for inner, _ in _containments(uses, theirs)}
    within |= {outer for _, outer in _containments(theirs.keys() - common, uses)}
    return [
        (mark.words in within and uses[mark.words] == 1)
        if mark.images
        else (mark.words in within or mark.words in plain or mark.data in data)
        for mark in ours
    ]


def _containments(inners: Iterable[str], outers: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each inner text is sought only where its rarest run of words is."""
    texts = list(inners)
    counts = Counter(run for text in texts for run in _runs(text))
    by_run: dict[int, list[str]] = {}
    for text in texts:
        if runs := _runs(text):
            by_run.setdefault(min(runs, key=counts.__getitem__), []).append(text)
    for outer in outers:
        for run in _runs(outer) & by_run.keys():
            yield from ((inner, outer) for inner in by_run[run] if f" {inner} " in f" {outer} ")


def _runs(text: str) -> set[int]:
    words = text.split()
    shifted = (words[start:] for start in range(DISTINCTIVE_WORDS))
    return set(map(hash, zip(*shifted, strict=False)))


def seen_by_picture(ours: Sequence[Mark], trained: Sequence[Mark]) -> list[bool]:
    theirs = [image for mark in trained for image in mark.images if image.digest]
    digests = {image.digest for image in theirs}
    hashes = list({i.likeness for mark in ours for i in mark.images if i.likeness})
    others = list({image.likeness for image in theirs if image.likeness})
    alike = set(compress(hashes, resemble_any(hashes, others)))
    return [any(i.digest in digests or i.likeness in alike for i in mark.images) for mark in ours]
