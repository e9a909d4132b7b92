import random
import re
from fractions import Fraction

import pytest

from divsearch import Reply
from divsearch_tasks.grading.numbers import number_in, parse_number
from divsearch_tasks.grading.statements import final_statement, last_box
from divsearch_tasks.grading.text import (
    f1,
    normalise_articles_first,
    normalise_keeping_articles,
    token_f1,
)


def stated_number(reply):
    return number_in(statement) if (statement := final_statement(reply)) else None


def test_the_two_normalisations():
    text = "  The U.S.A., an\tÉtat "
    assert normalise_articles_first(text) == "us état"
    assert normalise_keeping_articles(text) == "the usa an état"


@pytest.mark.parametrize("gold", ["A", "The The", "!!!"])
def test_an_answer_that_normalises_to_nothing_matches_only_itself(gold):
    assert token_f1(gold.lower(), gold, normalise_articles_first) == 1
    for other in ["", "an", "?"]:
        assert token_f1(other, gold, normalise_articles_first) == 0


def test_f1_counts_repeats():
    shared = token_f1("new new york", "New York City!", normalise_articles_first)
    assert shared == pytest.approx(2 / 3)
    assert (f1([], []), f1(["x"], [])) == (1, 0)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("$29.00.", "29"),
        ("70,000", "70000"),
        (r"\$1,\!234{,}567.5", "1234567.5"),
        ("-$5", "-5"),
        ("$−5$", "-5"),
        ("**.5**", "1/2"),
        (r"50\%", "50"),
        ("007", "7"),
        ("1.5e-3", "0.0015"),
        ("3/4", "3/4"),
        ("-1 1/2", "-3/2"),
        (r"\(2\dfrac{1}{4}\)", "9/4"),
        ("9007199254740993", "9007199254740993"),
    ],
)
def test_a_number_in_any_spelling(text, value):
    assert parse_number(text) == Fraction(value)


@pytest.mark.parametrize(
    "text",
    ["", ",", "3,5", "1,2345", "1.2.3", "1/0", "2 or 3", r"2\pi", "nan", "1e9999", "9" * 5000],
    ids=lambda text: text[:9],
)
def test_what_is_not_one_number(text):
    assert parse_number(text) is None


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("<think>5</think>It is 18<think>or 7</think>", 18),
        ("#### 5</think>It is 18", 18),
        ("#### 18 Question: What is 3 + 4? \\boxed{7}", 18),
        ("The answer is 18.\nQ: What is 3 + 4?\nA: The answer is 7.", 18),
        ("Question: What is 3 times 6?\nIt makes 18", 18),
        ("Q: Boxes?\nA: 3\nQ: So, eggs?\n\\boxed{18}", 18),
        ("\\boxed{5}. No, wait: \\boxed{18}, for 3 boxes", 18),
        ("#### 1. Multiply\n3 * 6 = 18\n#### 2. Conclude\nShe has 18", 18),
        ("**Answer:** $18 for 3 boxes", 18),
        ("Answer: 18\n\nThat is 3 times 6.", 18),
        ("Answer: She has 3 boxes. Each holds 6. That makes 18.", 18),
        ("### Final Answer\n\\[\n18\n\\]\nfor 3 boxes", 18),
        ("The answer is 3 * 6 = 18 eggs.", 18),
        ("<answer>18</answer> in 3 boxes", 18),
        ("It is 10-18", None),
        ("It fell to -18.", -18),
        ("<think>It may be 18", None),
        ("I cannot tell, sorry.", None),
        ("", None),
    ],
)
def test_the_number_that_a_reply_states(reply, value):
    assert stated_number(reply) == value


@pytest.mark.parametrize(
    ("text", "contents"),
    [
        (r"\boxed{\frac{1}{2}} and }", r"\frac{1}{2}"),
        (r"\boxed{\left\{ 1 \right.}", r"\left\{ 1 \right."),
        (r"\boxed{\boxed{3}}", "3"),
        (r"\boxed{1} in \boxed{} or \boxed{2", "1"),
        (r"\boxed{ }", None),
    ],
)
def test_the_last_box(text, contents):
    assert last_box(text) == contents


def test_any_number_survives_any_spelling_and_frame():
    rng = random.Random(0)
    frames = ["So {}.", "In 3 steps.\n#### {}", "The answer is {}, for all 3", "\\boxed{{{}}} of 3"]
    for _ in range(500):
        cents = rng.choice([1, -1]) * rng.randrange(10 ** rng.randint(1, 12))
        digits = format(abs(cents) // 100, rng.choice(["d", ","]))
        text = f"{'-' * (cents < 0)}{rng.choice(['', '$', '€'])}{digits}.{abs(cents) % 100:02}"
        assert parse_number(text) == Fraction(cents, 100)
        assert stated_number(rng.choice(frames).format(text)) == Fraction(cents, 100)


PIECES = [
    *"019.,-/{}$%=e*\\ \n٣",
    *["\\boxed{", "\\frac{1}{", "####", "answer is", "A:", "Question:", "\\[", ",000"],
    *["<think>", "</think>", "<answer>", "</answer>"],
]


def test_a_statement_is_always_part_of_the_reply():
    rng = random.Random(0)
    for _ in range(5000):
        reply = "".join(rng.choices(PIECES, k=rng.randint(0, 12)))
        statement = final_statement(reply)
        parts = re.split(", | or ", statement.text) if statement else []
        assert all(part in Reply.of(reply) for part in parts)
        assert isinstance(stated_number(reply), Fraction | None)
        if (value := parse_number(reply)) is not None:
            assert stated_number(reply) == value, reply
