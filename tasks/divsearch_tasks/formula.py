"""Curve fitting: a short formula in x, scored on each of several examples.

The examples come from two rules, so formulas differ in which of them they fit.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cache
from itertools import product

import numpy as np
from pydantic import Field, PositiveInt

from divsearch import Problem, Prompting, Rewards, Split, Task
from divsearch_tasks.generated import distinct_puzzles
from divsearch_tasks.grading.arithmetic import evaluate

MOST_TERMS, LARGEST_VALUE, LONGEST_FORMULA = 3, 20, 100
RULES = ("x+{b}", "{b}-x", "{a}*x", "{a}*x+{b}", "{a}*x-{b}", "{b}*{a}-x", "x*x+{b}", "x*x-{b}")

SPELLINGS = {
    r"(?m)^[ \t]{0,8}(?:[-*]|\d{1,2}[.)])[ \t]+": "",  # A list's markers.
    r"\\(?:left|right|[,;()\[\]])|\bf\(x\)": " ",
    r"\\times|\\cdot|\\\*|[×·]": "*",
    r"[−–]": "-",
    r"x ?(?:\^ ?(?:2|\{2\})|\*\* ?2|²)(?![0-9.])": "x*x",
    r"[^\W\d_]{2,}|[^\W\dx]": ":",  # An x in a word is no variable.
    r"(?<=[0-9)])(?=[x(])|(?<=x)(?=\()": "*",
}
# Powers, quotients and decimals are taken in, so that `x+1/2` is not read as `x+1`.
ARITHMETIC = re.compile(r"(?:[-+*/()0-9x ^{}]|\.(?=[0-9]))+")
LEGAL = re.compile(rf"\(*[1-9x]\)*(?:[-+*]\(*[1-9x]\)*){{0,{MOST_TERMS - 1}}}")


class FormulaTask(Task):
    """Write a short formula in x that comes close to several values. Each is a reward."""

    name = "formula"
    data_options = frozenset({"examples", "train_size", "validation_size", "test_size"})

    examples: int = Field(4, ge=3, le=6)
    """The values in a problem, which are at x = 1, 2 and so on."""
    train_size: PositiveInt = 2000
    """Problems in the train split."""
    validation_size: PositiveInt = 120
    """Problems in the validation split."""
    test_size: PositiveInt = 200
    """Problems in the test split."""

    def problems(self, split: Split) -> Iterator[Problem]:
        wanted = getattr(self, f"{split}_size")
        drawn = distinct_puzzles(self._draw, split, wanted, "raise task.examples")
        for number, values in enumerate(drawn):
            names = [f"at_{x}" for x in range(1, len(values) + 1)]
            yield Problem(id=str(number), data={"values": values}, components=names)

    def _draw(self, rng: np.random.Generator) -> tuple[tuple[int, ...], list[int]] | None:
        rules = [values_of(random_formula(rng), self.examples) or () for _ in range(2)]
        values = [rules[which][x] for x, which in enumerate(rng.integers(2, size=self.examples))]
        if tuple(values) in rules or not all(0 <= value <= LARGEST_VALUE for value in values):
            return None
        return tuple(values), values

    def prompt(self, problem: Problem, prompting: Prompting) -> str:
        values = list(map(str, problem.data["values"]))
        if prompting.terse:
            return f"{' '.join(values)} answers={prompting.answers}"
        return (
            f"Write a formula in x from up to {MOST_TERMS} terms, each x or a digit, with + - * "
            f"and brackets. {self.format_request(prompting.answers)} At x = 1 to {len(values)} it "
            f"should come close to {', '.join(values)}."
        )

    def score(self, problem: Problem, answer: str) -> Rewards:
        wanted = problem.data["values"]
        found = values_of(self.canonical(problem, answer) or "", len(wanted))
        closeness = 1 / (1 + np.abs(np.subtract(found, wanted))) if found else [0] * len(wanted)
        return dict(zip(problem.components, map(float, closeness), strict=True))

    def format_request(self, answers: int) -> str:
        if answers == 1:
            return "End with the formula."
        return f"End with {answers} different formulas, one on each line."

    def format_reply(self, answers: Sequence[str]) -> str:
        return "\n".join(answers)

    def split_reply(self, problem: Problem, reply: str, answers: int) -> list[str]:
        return list(formulas(reply))[-answers:]

    def canonical(self, problem: Problem, answer: str) -> str | None:
        return next(iter(self.split_reply(problem, answer, 1)), None)

    def component_meanings(self, problem: Problem) -> Mapping[str, str]:
        return {name: f"closeness at x = {x}" for x, name in enumerate(problem.components, 1)}

    def feedback(self, problem: Problem, answer: str) -> str | None:
        if found := values_of(self.canonical(problem, answer) or "", len(problem.components)):
            return f"It gives {', '.join(map(str, found))}."
        return f"It is not up to {MOST_TERMS} terms, each x or a digit, joined by + - *."

    def demonstration(
        self, problem: Problem, prompting: Prompting, rng: np.random.Generator
    ) -> str:
        """Formulas that ignore the values, so that a warm-up teaches only the form."""
        return self.format_reply([random_formula(rng) for _ in range(prompting.answers)])

    def vocabulary(self, problems: Sequence[Problem]) -> list[str]:
        return [*map(str, range(10, LARGEST_VALUE + 1)), " answers="]

    def baseline(self, problem: Problem, rng: np.random.Generator) -> str:
        return random_formula(rng)

    def ceiling(self, problem: Problem) -> float:
        values = problem.data["values"]
        closeness_ND = 1 / (1 + np.abs(np.array(_every_curve(len(values))) - values))
        return float((closeness_ND @ problem.weights_D).max())

    def statement(self, problem: Problem) -> str:
        return f"A formula for {problem.data['values']}"


def random_formula(rng: np.random.Generator) -> str:
    return RULES[rng.integers(len(RULES))].format(a=rng.integers(2, 6), b=rng.integers(1, 10))


def formulas(text: str) -> Iterator[str]:
    """Each run of arithmetic that has an x and more, without its spaces."""
    for spelling, plain in SPELLINGS.items():
        text = re.sub(spelling, plain, text)
    for run in ARITHMETIC.findall(text):
        run = run.strip(" *{}").rstrip("( ").replace(" ", "")
        if "x" in run and 1 < len(run) <= LONGEST_FORMULA:
            yield run


def values_of(formula: str, count: int) -> tuple[int, ...] | None:
    """At x = 1 to `count`, if it is legal. By our own parser, so it is never run as code."""
    if not LEGAL.fullmatch(formula):
        return None
    found = [
        evaluate([Fraction(x if t == "x" else t) if t.isalnum() else t for t in formula])
        for x in range(1, count + 1)
    ]
    whole = tuple(int(value) for value in found if value is not None)
    return whole if len(whole) == count else None


@cache
def _every_curve(count: int) -> list[tuple[int, ...]]:
    terms, signs = "x123456789", "+-*"
    pairs = list(map("".join, product(terms, signs, terms)))
    triples = [
        each
        for pair, sign, term in product(pairs, signs, terms)
        for each in (f"({pair}){sign}{term}", f"{term}{sign}({pair})")
    ]
    curves = {values_of(formula, count) for formula in (*pairs, *triples) if "x" in formula}
    return sorted(filter(None, curves))
