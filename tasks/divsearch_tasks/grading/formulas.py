"""Which number or formula a sentence gives as its answer. A hedge gives all of its guesses."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from divsearch_tasks.grading.statements import HEDGE, Statement
from divsearch_tasks.grading.units import unit_named

REACH = 5000
"""The longest marked statement that is read, and how much of the end of unmarked prose."""
MOST_FORMULAS = 40
"""That are looked at, from the start of a marked statement or the end of unmarked prose."""
NEARBY = 60
"""Characters before a formula that can change what it means."""


def _nested(opening: str, closing: str, inside: str, depth: int) -> str:
    inner = f"|{_nested(opening, closing, inside, depth - 1)}" if depth > 1 else ""
    return f"{opening}(?:{inside}{inner})*+{closing}"


NUMERAL = (
    r"(?:\d++(?:(?:\.|,\\!|\{,\}|\\,|,(?=\d\d\d(?!\d)))\d++)*+(?:\.(?=\\over))?|(?<![\w.])\.\d++)"
)
NAME = r"(?:\\[A-Za-z]++|(?:sin|cos|tan|log|ln|exp)(?![a-z])|[A-Za-z](?![A-Za-z]|['’][a-z]))"
BRACES = _nested(r"\{", r"\}", r"[^{}]", 4)
BRACKETS = _nested(r"[(\[]", r"[)\]]", rf"{NAME}|{BRACES}|[-+*/^_=<>!.,|\d ]", 3)
ATOM = rf"(?:{NUMERAL}|{BRACES}|{BRACKETS}|{NAME})"
OPERATOR = r"(?:[-+*/^_]|[<>=]=?|!=|\\(?:times|cdot|div|pm|approx|[lgn]eq?|cup|cap|in)(?![A-Za-z]))"
# A space ends a formula, except beside an operator, after a command or within a mixed number.
BARE = rf"""
    (?:(?<![\w)\]}}%])-|(?<![A-Za-z\\])|(?=[\d\\])) {ATOM}
    (?: [ ]?{OPERATOR}[ ]?-?{ATOM} | {ATOM} | (?<=\d):\d++ | !(?!=) | \\?%
      | (?<=\d)[ ](?:\d++/\d|(?=\\(?:frac|pi|sqrt))) | (?<=\d)[a-z]{{2}}(?![A-Za-z])
      | (?:(?<=\\pi)|(?<=sin|cos|tan|log)|(?<=ln))[ ](?![aA][ ]){ATOM} )*+
"""
DELIMITED = r"""
      \$\$?(?P<dollars>(?:\\\$|[^$])++)\$\$?(?!\d)  # Not the words between `$5` and `$6`.
    | \\[(\[](?P<brackets>(?:\\\\|(?!\\[()\[\]]).)++)\\[)\]]
"""
FORMULA = re.compile(f"{DELIMITED}|{BARE}", re.VERBOSE | re.DOTALL | re.ASCII)
HAS_VALUE = re.compile(r"\d|\\(?:pi|infty|frac|sqrt|emptyset)|[a-z] ?[-+*/^] ?[a-z]", re.ASCII)
# Of `18 m/s`, `18 cm^2` and `18 kg/m^3`.
UNIT_PART = re.compile(
    r"(?<=[A-Za-z][_^]).++|(?:(?<=[\d}$] )|(?<=[A-Za-z]/))[msghLN](?:/[a-z])?(?:\^\{-?\d\})?"
)

WRAPPING = r"""[\s*$"'`~]*+"""
ROUGHLY = r"(?:(?:about|approximately|roughly|around|exactly|just|only|simply|a total of) )?"
RESULT = re.compile(
    rf"(?:\b(?:is|are|was|were|be|equals?|equal to)|[=:]|\\approx){WRAPPING}{ROUGHLY}{WRAPPING}\Z"
)
CONDITION = re.compile(rf"\b(?:when|if|where|after|given|because|since){WRAPPING}\Z", re.I)
ASIDE = re.compile(rf"\b(?:for|in|at|of|with|on|per|from|all|each|step){WRAPPING}\Z", re.I)
OPENING_PHRASE = re.compile(r"\b(?:After|In|On|At|For|By|Of|During) (?:(?!is |are )\w++ ){0,3}\Z")
DENIAL = re.compile(
    rf"(?:(?:\b(?:not|never|cannot|except|anything but)|n['’]t)(?: be| equal to| equal)?"
    rf"|\b(?:more|less|greater|fewer|larger|smaller|higher|lower|rather) than(?: or equal to)?"
    rf"|\\(?:neq?|[lg]eq?)|!=|(?<![-=\w/])[<>]=?){WRAPPING}\Z",
    re.IGNORECASE,
)
BOUND = re.compile(
    rf"{WRAPPING}(?:at least|at most|up to|over|under|above|below|twice|half of){WRAPPING}", re.I
)
OPEN_END = re.compile(
    rf"{WRAPPING}(?:\+(?!\s*\w)|(?:[a-z]++ )?or (?:more|less|fewer|greater|higher|lower)\b"
    r"|or (?!so\b)[a-z-]++\W*+\Z|is (?:wrong|incorrect|not the answer|not correct)\b)"
)
CLAUSE_END = re.compile(r"[,;(—\n]|\b(?:because|since|when|if|where|which|as|and|but|while)\b")
EXPLANATION = re.compile(r"[(—]|\b(?:because|since|when|if|where|which)\b")
INFERENCE = re.compile(r"\b(?:so|then|thus|therefore|hence|for a total of)\b")
LEAD = re.compile(rf"{WRAPPING}{ROUGHLY}{WRAPPING}")
SENTENCE_END = re.compile(r"\n|[.!?]\s")
LISTING = re.compile(rf"{WRAPPING}(?:[,;&|?]|,? ?and\b|(?:to|through|vs|mod)\b\.?)?{WRAPPING}")
ALTERNATIVE = re.compile(
    rf"(?P<unit>[\s*$]*+(?:[A-Za-z]++ ?){{0,2}}?)[\s,.;(]*+"
    rf"(?:(?:but |and |though )?(?:it |the answer )?{HEDGE}[ ,]*+)++"
    rf"(?:it is |it's |is |be |the answer is )?{ROUGHLY}{WRAPPING}",
    re.IGNORECASE,
)
ARITHMETIC = re.compile(r" ?(?:[A-Za-z]++ ){1,2}(\+|\*|\\times) ")
WORD = re.compile(r" ?([A-Za-z]*+)")


@dataclass(frozen=True)
class Formula:
    latex: str
    before: str
    """The words since the last formula."""
    after: str
    is_denied: bool
    """As in `not 18`, and `more than 18`."""

    @property
    def is_result(self) -> bool:
        words = self.before[-NEARBY:]
        is_equation = "=" in self.latex and not (self.is_setting or CONDITION.search(words))
        return bool(is_equation or RESULT.search(words))

    @property
    def is_setting(self) -> bool:
        """As in `for n = 3`."""
        is_named = "=" in self.latex and not self.latex[0].isdigit()
        return is_named and bool(ASIDE.search(self.before[-NEARBY:]))

    @property
    def is_condition(self) -> bool:
        """As in `when x = 3`, a remark in brackets, or a symbol that is only named."""
        words = self.before[-NEARBY:]
        is_symbol = not HAS_VALUE.search(self.latex) and not self.is_result
        is_bracketed = self.latex.startswith("(") and "," not in self.latex
        is_remark = (is_bracketed or words.rfind("(") > words.rfind(")")) and not self.is_result
        return bool(self.is_setting or is_symbol or is_remark or CONDITION.search(words))

    @property
    def is_aside(self) -> bool:
        words = self.before[-NEARBY:]
        return self.is_condition or bool(ASIDE.search(words) or OPENING_PHRASE.search(words))


def within_reach(statement: Statement) -> str:
    text = statement.text
    if len(text) <= REACH:
        return text
    ending = text[-REACH:]  # From the start of a line or a word, so that no number is cut.
    whole = ending.partition("\n")[2] or ending.partition(" ")[2]
    return whole if statement.kind == "unmarked" else ""


def marked_formula(sentence: str) -> Formula | None:
    """What the sentence comes to: its last result before any explanation, or else its first value.

    One that opens with its value, as in `18 eggs, and 3 are left`, is read to the clause's end.
    """
    formulas = _formulas(sentence, list(islice(_spans(sentence), MOST_FORMULAS)))
    if not formulas or BOUND.fullmatch(formulas[0].before):
        return None
    chosen, *others = formulas
    end = CLAUSE_END if LEAD.fullmatch(chosen.before) else EXPLANATION
    is_explaining = False
    for formula in others:
        is_inferred = bool(INFERENCE.search(formula.before))
        if chosen.is_aside or chosen.is_denied:
            chosen = chosen if formula.is_aside and not formula.is_result else formula
            continue
        is_explaining |= bool(end.search(formula.before))
        is_explaining &= end is CLAUSE_END or not is_inferred
        if not is_explaining and (formula.is_result or (is_inferred and not formula.is_aside)):
            chosen = formula
    return None if chosen.is_denied else chosen


def last_formula(prose: str) -> Formula | None:
    """Of `It is 20 when x = 3`, and of `It is 20, not 3`, the 20."""
    formulas = _formulas(prose, list(deque(_spans(prose), maxlen=MOST_FORMULAS)))
    for formula in reversed(formulas):
        if formula is formulas[-1] and not (formula.is_condition or formula.is_denied):
            return formula
        if formula.is_result and not formula.is_denied:
            return formula
        if SENTENCE_END.search(formula.before):
            break
    named = [formula for formula in formulas if HAS_VALUE.search(formula.latex)] or formulas
    return named[-1] if named and not named[-1].is_denied else None


def _spans(text: str) -> Iterator[re.Match[str]]:
    for span in FORMULA.finditer(text):
        is_unit = UNIT_PART.fullmatch(text, span.start(), span.end())
        if span["dollars"] or span["brackets"] or (HAS_VALUE.search(span[0]) and not is_unit):
            yield span


def _formulas(text: str, spans: list[re.Match[str]]) -> list[Formula]:
    """Those that stand in a list, or as each other's alternatives, are joined into one."""
    formulas: list[Formula] = []
    end = 0
    for span in spans:
        before, after = text[end : span.start()], text[span.end() : span.end() + NEARBY]
        latex = (span["dollars"] or span["brackets"] or span[0]).strip().rstrip(".,")
        is_denied = bool(DENIAL.search(before[-NEARBY:]) or OPEN_END.match(after))
        formula, end = Formula(latex, before, after, is_denied), span.end()
        joint = _joint(formulas[-1], formula) if formulas and len(before) <= NEARBY else None
        if joint is None:
            formulas.append(formula)
        elif joint:
            joined = formulas[-1].latex + joint + latex
            formulas[-1] = replace(formulas[-1], latex=joined, after=after)
    return formulas


def _joint(first: Formula, second: Formula) -> str | None:
    """None if the two are apart, and empty if the second only says the first in another unit."""
    gap = second.before
    if second.is_denied:
        return None
    next_unit = unit_named(next(WORD.finditer(second.after))[1])
    if next_unit and unit_named(gap) not in (None, next_unit, "in"):  # `2 hours 30 minutes`.
        return ", "
    if found := ALTERNATIVE.fullmatch(gap):
        unit = found["unit"].strip(" *$\n")
        is_other_unit = unit and next_unit and unit_named(unit) != next_unit
        return "" if is_other_unit or ("%" in first.latex) != ("%" in second.latex) else " or "
    if found := ARITHMETIC.fullmatch(gap):
        return f" {found[1]} "
    is_apart = ("\n" in gap and first.before) or ("," in gap and first.is_aside)
    is_remark = not gap.strip() and second.latex.startswith("(")
    # In `3 + 4 = 7, 7 * 2 = 14` each is a step.
    is_step = "=" in second.latex and second.latex[0].isdigit()
    return ", " if LISTING.fullmatch(gap) and not (is_apart or is_remark or is_step) else None
