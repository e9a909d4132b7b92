"""Reading numbers as people and models write them. Values are exact, so `29.00` equals `29`."""

import re
from fractions import Fraction

from divsearch_tasks.grading.arithmetic import evaluate
from divsearch_tasks.grading.formulas import last_formula, marked_formula, within_reach
from divsearch_tasks.grading.notation import as_latex, unstyled
from divsearch_tasks.grading.statements import Statement

MAX_LENGTH = 200
"""Characters in one number. Converting more takes more than linear time."""
MAX_FORMULA = 1000

CURRENCY = r"(?:\\?\$|[€£¥₹])"
SEPARATOR = re.compile(r",\\!|\{,\}|\\,|[,\u2009\u202f]")
DECIMAL = rf"""
    (?P<decimal>
        (?:[1-9]\d{{0,2}}(?:(?:{SEPARATOR.pattern})\d{{3}}(?!\d))++ | \d++)(?:\.\d++|\.(?=\\over))?
      | (?<![\w.])\.(?:\d++|(?=\\over)) )
    (?: \\overline\{{(?P<repeating>\d++)\}} | [eE](?P<exponent>[-+]?\d{{1,3}})(?!\d) )?
"""
NUMBER = re.compile(
    rf"""
    (?P<minus>(?<![\w)\]}}%])[-−]{CURRENCY}?)?  # After a word or a number, it is a hyphen.
    (?:
        (?:(?<![\d.])(?P<whole>\d++)(?:[ ]|(?=\\)))?
        (?: \\[dt]?frac\{{(?P<top>-?\d++)\}}\{{(?P<bottom>\d++)\}}
          | (?<![\d.])(?P<over>\d++)/(?P<under>\d++)(?![.,/]\d) )
      | {DECIMAL}
    )
    """,
    re.VERBOSE | re.ASCII,
)
BEFORE = re.compile(rf"(?:[\s*+]|{CURRENCY}|\\[(\[])*+")
AFTER = re.compile(
    rf"(?:[ ]?\\(?:times|cdot)[ ]?10\^\{{(?P<power>-?\d{{1,3}})\}})?"
    rf"(?:[\s*.]|{CURRENCY}|\\?%|\\[)\]])*+"
)
TOKEN = re.compile(rf"{DECIMAL}|\\[a-z]++|\S", NUMBER.flags)
MIXED = re.compile(r"(?<![\d.^])(\d++)(?: ?(\\frac\{\d++\}\{\d++\})| (\d++/\d++))")
RANGE = re.compile(r"(\d{1,9})-(\d{1,9})")
EQUALS = re.compile(r"(?<![<>!])=|\\approx")
DECORATION = re.compile(rf"\\[()\[\]]|{CURRENCY}|\*\*++|`")
THOUSANDS = re.compile(rf"(?<=\d)(?:k| ?bn| ?mil)\b|({CURRENCY}[\d.,]++) ?([KMB])\b")
POWERS = {"k": 3, "K": 3, "M": 6, "B": 9, "bn": 9, "mil": 6}
# What may touch a number and leave it one. Any other letter there is a variable.
UNIT = re.compile(
    r"(?:\\?%|\^\{\\circ\}[CF]?|(?<=\d)(?:[a-z]{2}|[mgshlACFJKLNVW])(?:\^\{[23]\}|/[a-z])?)\Z"
)

SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
SMALL += " fifteen sixteen seventeen eighteen nineteen"
TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
WORDS = {word: value for value, word in enumerate(SMALL.split())}
WORDS |= {word: 10 * tens for tens, word in enumerate(TENS.split(), start=2)}
IN_WORDS = re.compile(
    rf"\W*+(?:({TENS.replace(' ', '|')})[- ])?({'|'.join(WORDS)})\W*+", re.IGNORECASE | re.ASCII
)


def parse_number(text: str) -> Fraction | None:
    """The value of text that is one number, with at most a currency or per cent sign and a stop.

    A comma separates thousands, so `3,5` is no number. `50%` is 50.
    """
    if len(text := text.strip()) > MAX_LENGTH:
        return None
    found = NUMBER.search(text := as_latex(text))
    if not found or not BEFORE.fullmatch(text, 0, found.start()):
        return None
    after, value = AFTER.fullmatch(text, found.end()), _value(found)
    return value * Fraction(10) ** int(after["power"] or 0) if after and value is not None else None


def number_in(statement: Statement) -> Fraction | None:
    """None for a hedge, a bound or a formula with a variable. Arithmetic is worked out."""
    return value_of(latex) if (latex := numeric_formula(statement)) else None


def numeric_formula(statement: Statement) -> str | None:
    """The maths that gives the statement's number, without its words and currency signs."""
    if (number := parse_number(statement.text)) is not None:
        return f"{number}{'%' * ('%' in statement.text)}"
    text = THOUSANDS.sub(_times_ten, unstyled(within_reach(statement)))
    if len(text) < MAX_LENGTH and (words := IN_WORDS.fullmatch(text)):
        return str(sum(WORDS[word.lower()] for word in words.groups() if word))
    text = re.sub(" {2,}", " ", DECORATION.sub("", as_latex(text)))
    if statement.kind != "unmarked":
        text = re.sub(r"\A(?:- |—)(?=\d)", "-", text)
    found = last_formula(text) if statement.kind == "unmarked" else marked_formula(text)
    if found is None or len(found.latex) > MAX_FORMULA:
        return None
    return found.latex if statement.kind == "box" else found.latex.removesuffix("!")


def value_of(latex: str) -> Fraction | None:
    """Of `3 + 4 = 7`, the result. Several guesses have a value only if they are all the same."""
    values = {_result(guess) for guess in re.split(", | or ", latex)}
    return values.pop() if len(values) == 1 else None


def _result(latex: str) -> Fraction | None:
    result = UNIT.sub("", EQUALS.split(latex)[-1].strip())
    if len(result) > MAX_FORMULA:
        return None
    if (ends := RANGE.fullmatch(result)) and int(ends[1]) < int(ends[2]):
        return None
    tokens = TOKEN.finditer(MIXED.sub(r"(\1+\2\3)", result))
    return evaluate([_decimal(token) if token["decimal"] else token[0] for token in tokens])


def _times_ten(found: re.Match[str]) -> str:
    return f"{found[1] or ''}\\times 10^{{{POWERS[found[2] or found[0].strip()]}}}"


def _value(found: re.Match[str]) -> Fraction | None:
    if found["decimal"]:
        size = _decimal(found)
    elif denominator := int(found["bottom"] or found["under"]):
        size = int(found["whole"] or 0) + Fraction(int(found["top"] or found["over"]), denominator)
    else:
        return None
    return -size if found["minus"] else size


def _decimal(found: re.Match[str]) -> Fraction:
    digits = SEPARATOR.sub("", found["decimal"])
    value = Fraction(f"0{digits}")
    if repeating := found["repeating"]:
        places = len(digits.partition(".")[2])
        value += Fraction(int(repeating), 10**places * (10 ** len(repeating) - 1))
    return value * Fraction(10) ** int(found["exponent"] or 0)
