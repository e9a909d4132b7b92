"""Comparing short answers as text: normalisation and token F1."""

import re
import string
from collections import Counter
from collections.abc import Callable, Hashable, Iterable

from divsearch_tasks.grading.notation import unstyled
from divsearch_tasks.grading.statements import last_box

ARTICLES = re.compile(r"\b(?:a|an|the)\b")
PUNCTUATION = str.maketrans("", "", string.punctuation)


def unwrapped(text: str) -> str:
    r"""`Paris` of `\boxed{\text{Paris}}`."""
    return unstyled(last_box(text) or text) if "\\" in text else text


def normalise_articles_first(text: str) -> str:
    """SQuAD's rule in the VPO paper's order: `A-ha` loses its `A` before it loses its hyphen."""
    return _unless_empty(ARTICLES.sub(" ", text.lower()).translate(PUNCTUATION), text)


def normalise_keeping_articles(text: str) -> str:
    return _unless_empty(text.lower().translate(PUNCTUATION), text)


def _unless_empty(stripped: str, text: str) -> str:
    """Text that would vanish, such as `A` or `!!!`, stays: else any such text would match it."""
    return " ".join(stripped.split() or text.lower().split())


def token_f1(answer: str, gold: str, normaliser: Callable[[str], str]) -> float:
    return f1(normaliser(answer).split(), normaliser(gold).split())


def f1(found: Iterable[Hashable], wanted: Iterable[Hashable]) -> float:
    """2·|P ∩ Q| / (|P| + |Q|) over multisets, and 1 if both are empty."""
    first, second = Counter(found), Counter(wanted)
    size = first.total() + second.total()
    return 2 * (first & second).total() / size if size else 1.0
