"""The error that a problem's statement allows in a real number."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import MAX_EMAX, Context, Decimal

LARGEST = Decimal("0.01")
"""A larger bound belongs to the story, unless it is called absolute or relative."""
ARITHMETIC = Context(prec=60, Emax=MAX_EMAX, traps=[])

PLAIN = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹\N{MINUS SIGN}\N{EN DASH}", "-0123456789--", "${}()")
MARKUP = re.compile(r"</?su[pb]>|\\[ ,;!]|\\(?:text|math)\w{0,4}")
SENTENCE_END = re.compile(r"[.!?]\s|\n[^\S\n]*+\n")
ALLOWS = re.compile(r"error|precis|accura|toleran|differ(?!ent)|deviat|within|epsilon")
ABOUT_ANSWERS = re.compile(
    r"absolute|relative|answer|output|print|return|result|accept|correct|error|toleran|precis|accura"
)
# A statement that has lost its superscripts says `10-5`.
SMALL_NUMBER = re.compile(
    r"(?<![\w.])(?:(?:(?P<times>\d(?:\.\d{1,9})?) ?(?:\\times|\\cdot|[*x×·]) ?)?"
    r"10[ ^*]{0,4}- {0,2}(?P<power>\d{1,2})|\d(?:\.\d{0,9})?e-\d{1,2}|0?\.\d{1,20})(?!\d)"
)
COUNTS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
PLACES = re.compile(
    r"(?:(?P<least>at least|no(?:t)? (?:less|fewer) than)|(?:accurate|correct) (?:up )?to) "
    rf"(?P<count>\d{{1,2}}|{'|'.join(COUNTS)}) (?:correct |exact )?"
    r"(?:decimal (?:places|digits)|decimals|(?:digits|places) after)"
)


@dataclass(frozen=True)
class Tolerance:
    absolute: Decimal = Decimal(0)
    relative: Decimal = Decimal(0)

    def allows(self, found: Decimal, wanted: Decimal) -> bool:
        if not (found.is_finite() and wanted.is_finite()):
            return False
        error = ARITHMETIC.abs(ARITHMETIC.subtract(found, wanted))
        return error <= max(self.absolute, ARITHMETIC.multiply(self.relative, wanted.copy_abs()))


def tolerance_in(statement: str) -> Tolerance | None:
    """The first error that it names, or else what its least number of decimals implies."""
    text = MARKUP.sub("", statement.lower().translate(PLAIN))
    sentences = [" ".join(sentence.split()) for sentence in SENTENCE_END.split(text)]
    return next(_named_errors(sentences), None) or next(_implied_errors(sentences), None)


def _named_errors(sentences: list[str]) -> Iterator[Tolerance]:
    for sentence in sentences:
        if not ((word := ALLOWS.search(sentence)) and ABOUT_ANSWERS.search(sentence)):
            continue
        is_absolute, is_relative = "absolute" in sentence, "relative" in sentence
        largest = 1 if "error" in sentence and (is_absolute or is_relative) else LARGEST
        # In `Given p of at least 0.01, print it within 1e-6`, the bound follows the word.
        for start in (word.end(), 0):
            for bound in map(_value, SMALL_NUMBER.finditer(sentence, start)):
                if 0 < bound <= largest:
                    yield Tolerance(bound * (is_absolute or not is_relative), bound * is_relative)


def _implied_errors(sentences: list[str]) -> Iterator[Tolerance]:
    """`Rounded to two decimals` implies none, since it has one right output."""
    for sentence in sentences:
        if (places := PLACES.search(sentence)) and ABOUT_ANSWERS.search(sentence):
            count = places["count"]
            unit = Decimal(1).scaleb(-(int(count) if count.isdigit() else COUNTS.index(count) + 1))
            yield Tolerance(unit if places["least"] else unit / 2)


def _value(number: re.Match[str]) -> Decimal:
    power = number["power"]
    return Decimal(f"{number['times'] or 1}e-{power}" if power else number[0])
