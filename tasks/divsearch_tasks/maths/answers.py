"""The final answer of a worked solution, as LaTeX."""

import re
from dataclasses import dataclass

from divsearch_tasks.grading.formulas import last_formula, marked_formula, within_reach
from divsearch_tasks.grading.notation import STYLED, as_latex
from divsearch_tasks.grading.numbers import MAX_FORMULA, numeric_formula, value_of
from divsearch_tasks.grading.statements import Statement, final_statement
from divsearch_tasks.maths.quantities import unit_opening

PROSE = re.compile(r"(?<![\\\w{])(?:[A-Za-z]{3,}|is|or|to|if|at|of|in)\b|\$|\\[(\[]|—")
ANNOUNCED = re.compile(r"\A\\text\{(?:The )?(?:final )?answer(?: is|:) ?\}", re.IGNORECASE)
PLACEHOLDER = re.compile(r"(?:\\[lc]?dots|\\text|[\s?.…_{}-])*+")
DECORATION = re.compile(r"\*\*++|\\\$|[€£¥₹]")
MINUS_DOLLARS = re.compile(r"(?<![\w$})])-\$(?=\d)")


@dataclass(frozen=True)
class Answer:
    latex: str
    is_boxed: bool


def read_answer(reply: str, *, numeric: bool) -> Answer | None:
    """The last box, or else what the reply states. With `numeric`, that must be a number."""
    statement = final_statement(reply)
    if statement is None or PLACEHOLDER.fullmatch(statement.text):
        return None
    is_boxed = statement.kind == "box"
    if numeric:
        latex = _number(statement) or (statement.text if is_boxed else None)
    else:
        latex = ANNOUNCED.sub("", statement.text) if is_boxed else _formula(statement)
    return Answer(latex, is_boxed) if latex and len(latex) <= MAX_FORMULA else None


def _number(statement: Statement) -> str | None:
    latex = numeric_formula(statement)
    if latex is None or (value := value_of(latex)) is None:
        return None
    return f"{value}{'%' * latex.endswith('%')}"


def _formula(statement: Statement) -> str | None:
    text = DECORATION.sub("", as_latex(within_reach(statement))).strip("* ")
    text = MINUS_DOLLARS.sub("$-", text)
    is_marked = statement.kind == "marked"
    if is_marked and not PROSE.search(STYLED.sub("", text)):
        return text
    if found := marked_formula(text) if is_marked else last_formula(text):
        unit = unit_opening(found.after)
        return f"{found.latex} \\text{{{unit}}}" if unit else found.latex
    return _number(statement) or (text if is_marked else None)
