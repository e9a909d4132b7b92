"""One spelling, LaTeX's, for maths that is written in Unicode signs, plain text or words."""

import re
import unicodedata

GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθκλμνξπρστφχψω"
}
COMMANDS = GREEK | {
    **{"×": "times", "✕": "times", "·": "cdot", "⋅": "cdot", "∙": "cdot", "÷": "div", "±": "pm"},
    **{"≤": "le", "⩽": "le", "≥": "ge", "⩾": "ge", "≠": "ne", "≈": "approx", "∞": "infty"},
    **{"∪": "cup", "∩": "cap", "∈": "in", "∅": "emptyset", "∠": "angle", "ℝ": "mathbb{R}"},
    **{"⌊": "lfloor", "⌋": "rfloor", "⌈": "lceil", "⌉": "rceil", "Δ": "Delta", "𝜋": "pi"},
}
FRACTIONS = {
    sign: "\\frac{{{}}}{{{}}}".format(*unicodedata.normalize("NFKC", sign).split("⁄"))
    for sign in "¼½¾⅐⅑⅒⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"
}
SIGNS = str.maketrans(
    {chr(wide): chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)}
    | dict.fromkeys("−–‐‑‒﹣", "-")
    | dict.fromkeys("\u00a0\u2009\u202f\u3000", " ")
    | dict.fromkeys("°º", "^{\\circ}")
    | {"⁄": "/", "∕": "/", "∗": "*", "√": "\\sqrt ", "∛": "\\sqrt[3]", "∜": "\\sqrt[4]"}
    | {"℃": "^{\\circ}C", "℉": "^{\\circ}F", "\u200b": ""}
    | FRACTIONS
)
COMMAND_SIGN = re.compile(f"([{''.join(COMMANDS)}])([A-Za-z]?)")
SCRIPTS = re.compile("([⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿˣ]++)|[₀₁₂₃₄₅₆₇₈₉]++")
PARENTHESES = r"\((?P<inside>(?:[^()]|\([^()]*+\))*+)\)"
# In text the sign covers the whole number. In LaTeX, `\sqrt12` would be 2√1, which nobody means.
ROOT = re.compile(
    rf"(?:\\|(?<![A-Za-z]))sqrt(?P<index>\[\d\])? ?"
    rf"(?:{PARENTHESES}|(?P<bare>\d++(?:\.\d++)?|\\pi\b|(?<=[] ])[a-z]\b))"
)
POWER = re.compile(rf"\^ ?(?:{PARENTHESES}|(?P<bare>-?\d++(?:\.\d++)?|\\circ\b))")
FRACTION = re.compile(r"\\[dtc]?frac ?(?:(\d)|\{(\d++)\}) ?(?:(\d)|\{(\d++)\})")
SCALES = {"hundred": 2, "thousand": 3, "lakh": 5, "million": 6, "crore": 7, "billion": 9}
SCALES |= {"trillion": 12, "tenth": -1, "hundredth": -2, "thousandth": -3, "millionth": -6}
SCALE = re.compile(
    rf"(?<=[\d}}])(?:[ ~$]|\\[ ,;)]){{0,4}}(\\(?:text|mathrm)\{{ ?)?((?i:{'|'.join(SCALES)}))s?\b"
)
SPELLINGS = [
    (re.compile(pattern), latex)
    for pattern, latex in [
        (r"<<[^<>\n]*+>>", ""),  # GSM8K's calculator.
        (r"\\(?:left|right|[bB]igg?[lr]?)(?![A-Za-z])\.?|\\displaystyle", ""),
        (r"\\[dtc]frac", r"\\frac"),
        (r"(?<=\w)\*\*(?=-?\d)", "^"),
        (r"(?<=\d) ?[xX] ?(?=10\^)|(?<=\d) [xX] (?=\$?\d)", r" \\times "),
        (r"(?<![\\A-Za-z])pi\b", r"\\pi"),
        (
            r"(?<![\d.,/^])(?<!\d )[1-9]\d{0,2}(?: \d{3})++(?![\d/])",
            lambda m: m[0].replace(" ", ""),
        ),
        (r"\\(?:bar|dot|overline) ?(\d)|\\(?:bar|dot)\{(\d++)\}", r"\\overline{\1\2}"),
        (r"(?<=\d) plus (?=\$?\d)", " + "),
        (r"(?<=\d) minus (?=\$?\d)", " - "),
        (r"(?<=\d) times (?=\$?\d)", r" \\times "),
        (r"(?<=\d) divided by (?=\$?\d)", " / "),
        (r"(?<=\d) to the power of (?=\d)", "^"),
        (r"(?<=\d) squared\b", "^2"),
        (r"(?<=\d) cubed\b", "^3"),
        (r"(?<=\d) factorial\b", "!"),
        (r"(?<=\d) and (?:a|one)[ -]half\b", " 1/2"),
        (r"(?<=\d) per ?cent\b", "%"),
        (r"\b(?:[Nn]egative|[Mm]inus) (?=\$?\d)", "-"),
        (r"\b(?:[Tt]he )?[Ss]quare root of (?=\d)", r"\\sqrt "),
    ]
]
STYLED = re.compile(
    r"\\(?:text(?:bf|it|rm|sf|tt|normal)?|math(?:rm|bf|it|sf)|mbox|emph|boldsymbol) ?"
    r"\{((?:[^{}]|\{[^{}]*+\})*+)\}"
)
SPACING = re.compile(r"(?<!\\)\\(?:[ ;:]|q?quad\b)|(?<!\d)\\,|\\,(?!\d{3})|(?<=\S)~(?!=)")


def as_latex(text: str) -> str:
    """Prose is left as it is."""
    text = signs_as_latex(text)
    for pattern, latex in SPELLINGS:
        text = pattern.sub(latex, text)  # type: ignore[call-overload]
    text = FRACTION.sub(r"\\frac{\1\2}{\3\4}", SCALE.sub(_scale, text))
    return POWER.sub(lambda found: f"^{{{found['inside'] or found['bare']}}}", _roots(_roots(text)))


def signs_as_latex(text: str) -> str:
    if text.isascii():
        return text
    text = COMMAND_SIGN.sub(lambda m: f"\\{COMMANDS[m[1]]}{' ' * bool(m[2])}{m[2]}", text)
    return SCRIPTS.sub(_script, text).translate(SIGNS)


def unstyled(text: str) -> str:
    r"""Without `\text{}` and its like, or LaTeX's spaces."""
    return SPACING.sub(" ", STYLED.sub(r"\1", STYLED.sub(r"\1", text)))


def _script(found: re.Match[str]) -> str:
    return f"{'^' if found[1] else '_'}{{{unicodedata.normalize('NFKC', found[0])}}}"


def _scale(found: re.Match[str]) -> str:
    closers = "".join(re.findall(r"\$|\\\)", found[0]))  # Of `$5$ million`.
    return f"\\times 10^{{{SCALES[found[2].lower()]}}}{closers}{found[1] or ''}"


def _roots(text: str) -> str:
    return ROOT.sub(lambda m: f"\\sqrt{m['index'] or ''}{{{m['inside'] or m['bare']}}}", text)
