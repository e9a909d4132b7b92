import random
from decimal import Decimal

import pytest

from divsearch_tasks.code.comparing import same_output, same_value
from divsearch_tasks.code.livecodebench import LiveCodeBenchTask
from divsearch_tasks.code.tolerance import Tolerance, tolerance_in
from tests.support.programs import contest_row

MILLIONTH = Decimal("1e-6")
EITHER = Tolerance(MILLIONTH, MILLIONTH)


@pytest.mark.parametrize(
    "bound",
    ["10^{-6}", "10 ^ {-6}", "$10^{ - 6}$", "10^-6", "10^(-6)", "10**-6", "10<sup>-6</sup>",
     "10⁻⁶", "10\N{MINUS SIGN}6", "10 - 6", "1e-6", "1E-06", "0.000001", r"1 \times 10^{-6}"],
)  # fmt: skip
def test_a_bound_is_read_in_each_spelling(bound):
    assert tolerance_in(f"Add 0.01. The absolute or\nrelative error is at most {bound}.") == EITHER


@pytest.mark.parametrize(
    ("statement", "absolute", "relative"),
    [
        ("Answers within 10^-5 of the actual answer will be accepted.", "1e-5", 0),
        ("Your answer is right if its relative error doesn't exceed 10^{-9}", 0, "1e-9"),
        ("Given p of at least 0.01, print it with an error below 5*10^-4.", "5e-4", 0),
        ("Print at least 9 decimal places. The output must not differ by over 1e-4.", "1e-4", 0),
        ("Print it with at least six digits after the decimal point.", "1e-6", 0),
        ("It is accepted with an absolute error of at most 0.1.", "0.1", 0),
        ("Print it. An error of up to 1.0e-5 is allowed.", "1e-5", 0),
        ("Print the area, accurate to 2 decimal places.", "0.005", 0),
    ],
)
def test_the_kind_of_error_is_the_statements(statement, absolute, relative):
    assert tolerance_in(statement) == Tolerance(Decimal(absolute), Decimal(relative))


@pytest.mark.parametrize(
    "statement",
    [
        "Print the area, rounded to 2 decimal places.",
        "Print the number of errors, modulo 10^9 + 7.",
        "Each weight is at least 0.001. Print their sum.",
        "Print the days on which the error was above 0.5.",
    ],
)
def test_other_statements_allow_none(statement):
    assert tolerance_in(statement) is None


@pytest.mark.parametrize(
    ("printed", "expected", "same"),
    [
        ("Case #1: 0.5000001", "Case #1: 0.5", True),
        ("Case #2: 0.5", "Case #1: 0.5", False),
        ("1.9999999 -1e-9", "2 0", True),
        ("10000000001", "10000000000", False),
        ("nan", "0.5", False),
        ("1e9999", "0.5", False),
        ("0.5 0.5", "0.5", False),
    ],
)
def test_only_real_numbers_may_differ(printed, expected, same):
    assert same_output(printed.encode(), expected, EITHER) == same


@pytest.mark.parametrize(
    ("returned", "expected", "same"),
    [
        ('[{"a": 0.3333333}, 2]', '[{"a": 0.33333333}, 2.0000001]', True),
        ("[10000000001]", "[10000000000]", False),
        ("[0.5]", "[0.5, 0.5]", False),
        ("NaN", "0.5", False),
        ('"0.5"', "0.5", False),
    ],
)
def test_a_functions_floats_may_differ_wherever_they_lie(returned, expected, same):
    assert same_value(returned.encode(), expected, EITHER) == same


def test_a_number_passes_just_inside_the_bound_and_fails_just_outside():
    rng = random.Random(0)
    for _ in range(500):
        wanted = rng.uniform(-1, 1) * 10 ** rng.randint(-8, 9)
        step = rng.choice((-1e-6, 1e-6)) * max(1, abs(wanted))
        for share, same in ((0.99, True), (1.01, False)):
            assert same_output(b"%r" % (wanted + share * step), repr(wanted), EITHER) == same


@pytest.mark.parametrize(
    ("function", "answer"),
    [(None, "print(round(int(input()) ** 0.5, {}))"), ("f", "f = lambda n: round(n ** 0.5, {})")],
)
def test_a_program_is_held_to_its_statements_bound(function, answer):
    task, text = LiveCodeBenchTask(), "Answers within 1e-6 of the root are accepted."
    row = contest_row([("2", "1.41421356237")], function=function, question_content=text)
    problem = task.read_row(row, "p")
    assert [task.score(problem, answer.format(n))["test_1"] for n in (7, 4)] == [1, 0]
