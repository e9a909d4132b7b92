"""An answer's value and its unit, in the LaTeX that math-verify reads rightly.

Its own rule for units drops letters such as `t` and `h` from the end of a formula, so it is off.
"""

import re
from dataclasses import dataclass

from divsearch_tasks.grading.notation import STYLED, as_latex, unstyled
from divsearch_tasks.grading.numbers import DECIMAL, NUMBER, parse_number
from divsearch_tasks.grading.statements import HEDGE
from divsearch_tasks.grading.units import unit_named

FUNCTIONS = "arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|cot|sec(?= ?[(\\\\a-z])|csc|log|ln|exp"

TEXT = r"\\(?:text\w{0,6}|mathrm|mbox) ?\{[^{}]*+\}"
POWER = r"(?:\^\{[23]\})?"
TEXT_UNIT = re.compile(rf"(?<=[\w}})\]%])(?:(?: |\\[ ,;]|~|/)*+{TEXT}{POWER})++\Z")
# Up to three letters may be variables, and so only the usual units are taken for such.
SHORT = "mm|cm|dm|km|ft|yd|mg|kg|lbs?|oz|m[lL]|hrs?|min|sec|mph|[aApP]\\.?[mM]\\.?"
WORD = rf"(?!{FUNCTIONS}|abcd|wxyz)[A-Za-z]{{4,}}|day|deg|gal|rad|men|sq|cu"
BARE_UNIT = re.compile(rf"(?:(?<=[\d}}])|(?<=\\pi)) (?:{WORD}|{SHORT})\b[A-Za-z ./]*+{POWER}\Z")
NUMBERS_UNIT = re.compile(
    rf"(?:(?<=\d)(?:{SHORT}|st|nd|rd|th)| (?:[mgL]|in|BC|AD)){POWER}(?:/[hs])?\Z"
)
NO_UNIT = re.compile(
    rf"{HEDGE}|\b(?:not|wrong|incorrect|than|least|most|plus|minus|half)\b|\d|\A[eijkx]\Z|\Asquared"
)
DEGREES = re.compile(r"(?<=\d) ?(?:\^\{\\circ\}|\\degree)(?: ?(?:[CF]|\\\w++\{ ?[CF]\}))?\Z")
PER_CENT = re.compile(r"(?:\\?%|\\text\{ ?(?:\\?%|per ?cent)\})\Z")
BASE = re.compile(r"\(?(-?[\dA-F.]++)\)?_(?:(\d++)|\{ ?\(?(\d++)\)? ?\})")
ORDINAL = re.compile(r"(?<=\d)\^\{?(?:\\\w++\{)?(?:st|nd|rd|th)\}++")
OPTION = re.compile(
    r"\A(?:\\text\w{0,2}\{ ?\([A-E]\) ?\}|\([A-E]\) )(?:\\[ ,;]| )*+(?=[-\d]|\\[fs])"
)
CONSTANT = re.compile(r"(?<=[\d} ])\\(?:mathrm|text)\{([ei])\}")
TWO_UNITS = re.compile(r"(\d++) *+([a-z]++) *+(\d++) *+([a-z]++)")
NUMBERS = re.compile(r"-?[\d.]++(?: ++[\d.]++)++")
CLOCK = re.compile(r"(\d{1,2}):([0-5]\d)")
OPENING_WORD = re.compile(r" ?((?:square |cubic )?[A-Za-z]++(?:\.[mM]\b)?(?:\^\{[23]\})?)")

SPECIAL_DECIMAL = re.compile(rf"(?<![\w.]){DECIMAL}", NUMBER.flags)
ALTERNATIVES = re.compile(
    rf",? ?(?:\\text\w{{0,2}}\{{[ ,]*+(?:{HEDGE} ?)++\}}|(?:{HEDGE} ?)++)(?![^{{]*\}})"
)
LETTERS = re.compile(rf"{TEXT}|\\(?:begin|end|mathbb)\{{\w++\}}|\\[A-Za-z]++|([A-Za-z])")


@dataclass(frozen=True)
class Quantity:
    latex: str
    unit: str | None = None
    """A unit, a base, `%` or the half of the day. It need not be given, and must not be another."""

    @property
    def is_verbatim(self) -> bool:
        """A time or a numeral in a base, which math-verify would take for a ratio or a number."""
        return bool(CLOCK.fullmatch(self.latex) or (self.unit or "").startswith("base"))


def guesses(answer: str) -> list[Quantity]:
    """The parts of `3 or 8`."""
    text = as_latex(answer)
    if (whole := STYLED.fullmatch(text.strip())) and re.search(r"\d", text):
        text = whole[1]
    return [_quantity(part) for part in ALTERNATIVES.split(text)]


def as_one(parts: list[Quantity]) -> Quantity:
    return parts[0] if len(parts) == 1 else Quantity(" or ".join(part.latex for part in parts))


def unit_opening(words: str) -> str | None:
    """The unit that prose goes on with, after a value."""
    found = OPENING_WORD.match(words)
    return found[1] if found and found[1] != "in" and unit_named(found[1]) else None


def told_apart_by_case(gold: str, answer: str) -> tuple[str, str]:
    """math-verify takes R for r. Where both occur, R gets an accent that it keeps."""
    letters = set(LETTERS.findall(gold + " " + answer))
    if all(re.fullmatch(r"[A-Za-z ()]*", unstyled(text)) for text in (gold, answer)):
        return gold, answer  # A word, or an option's letter.

    def renamed(found: re.Match[str]) -> str:
        is_twin = found[1] and found[1].isupper() and found[1].lower() in letters
        return f"\\tilde{{{found[1].lower()}}}" if is_twin else found[0]

    return LETTERS.sub(renamed, gold), LETTERS.sub(renamed, answer)


def _quantity(text: str) -> Quantity:
    text = " ".join(re.sub(r"\\?\$|[€£¥₹]|(?<!,)\\!", "", text).split()).removesuffix(".")
    text = CONSTANT.sub(r"\1", ORDINAL.sub("", OPTION.sub("", text)))
    found = TWO_UNITS.fullmatch(unstyled(text).strip())
    if found and all(units := [unit_named(found[2]), unit_named(found[4])]):
        return Quantity(f"({found[1]}, {found[3]})", str(units))  # As a product they could swap.
    if NUMBERS.fullmatch(spaced := unstyled(text)):  # math-verify would add them up.
        text = ", ".join(spaced.split())
    if not re.search(r"[(\[]|\\\{|\\begin", text) and len(items := text.split(", ")) > 1:
        return Quantity(", ".join(_quantity(item).latex for item in items))
    if "=" in text and not re.search(r"[(\[]|\\\{", text):  # Elsewhere it may part two items.
        text = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", text)
    if "\\approx" in text:  # The exact value, unless only its name comes first.
        left, _, right = text.partition("\\approx")
        text = left if re.search(r"\d|\\pi", left.rpartition("=")[2]) else right
    text, unit = _split_unit(text.strip())
    if found := BASE.fullmatch(text):
        return Quantity(found[1], f"base {found[2] or found[3]}")
    if (found := CLOCK.fullmatch(text)) and unit:
        text = f"{int(found[1])}:{found[2]}"
    text = re.sub(rf"(?<![\\A-Za-z{{])({FUNCTIONS})(?![a-z])", r"\\\1", text)
    return Quantity(SPECIAL_DECIMAL.sub(_exact, text).strip(), unit)


def _split_unit(text: str) -> tuple[str, str | None]:
    found = TEXT_UNIT.search(text) or BARE_UNIT.search(text)
    if not found and (found := NUMBERS_UNIT.search(text)):
        value = text[: found.start()].rpartition("=")[2].strip()
        found = found if parse_number(value) is not None or CLOCK.fullmatch(value) else None
    words = unstyled(found[0]).strip() if found else ""
    is_value = found and re.search(r"\d|\\pi", text[: found.start()])
    if found and is_value and not NO_UNIT.search(re.sub(r"\^\{[23]\}", "", words)):
        rest, inner = _split_sign(text[: found.start()].strip())
        return rest, "%" if PER_CENT.search(text) else inner or unit_named(words)
    return _split_sign(text)


def _split_sign(text: str) -> tuple[str, str | None]:
    for sign, unit in ((DEGREES, "deg"), (PER_CENT, "%")):
        rest = sign.sub("", text)
        if rest != text and not re.search(r"%|\\circ|\\(?:sin|cos|tan)", rest):
            return rest.strip(), unit
    return text, None


def _exact(found: re.Match[str]) -> str:
    r"""`3e-5` is not 3e − 5, and `0.\overline{3}` has no variable."""
    value = parse_number(found[0]) if found["repeating"] or found["exponent"] else None
    return found[0] if value is None else f"\\frac{{{value.numerator}}}{{{value.denominator}}}"
