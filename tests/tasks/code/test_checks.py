"""HumanEval and MBPP, whose tests are statements that call the candidate through a proxy."""

import pytest

from divsearch import FieldError, Prompting
from divsearch_tasks.code.humaneval import HumanEvalTask
from divsearch_tasks.code.mbpp import MbppTask
from tests.support.programs import ADDS, humaneval_row


def passed(row, answer, task=None):
    task = task or HumanEvalTask()
    return [int(reward) for reward in task.score(task.read_row(row, "p"), answer).values()]


def test_a_test_is_a_top_level_statement_that_uses_the_candidate():
    row = humaneval_row(
        "import random",
        "assert True",
        "assert candidate(1, 2) == 3",
        "for _ in range(20):\n    n = random.randint(5, 9)\n    assert candidate(n, n) == 2 * n",
        "total = candidate(0, 0)",
        "assert total == 0",
    )
    assert passed(row, ADDS) == [1, 1, 1]
    assert passed(row, "def add(a, b): return min(a + b, 3)") == [1, 0, 1]
    assert passed(row, "def add(a, b): pass") == [0, 0, 0]


def test_a_candidate_cannot_replace_what_the_check_uses():
    prompt = 'def double(n):\n    return 2 * n\n\ndef add(a, b):\n    """The sum."""\n'
    row = humaneval_row("assert abs(candidate(4, 4) - double(4)) < 1", prompt=prompt)
    assert passed(row, "    return double(a)") == [1]
    cheat = "import builtins\nbuiltins.abs = double = lambda n: 0\ndef add(a, b): return 0"
    assert passed(row, cheat) == [0]


def test_expected_values_never_enter_the_candidates_process():
    search = """
import gc, sys
def add(a, b):
    frames = [sys._getframe()]
    while frames[-1].f_back:
        frames.append(frames[-1].f_back)
    gc.unfreeze()
    holders = gc.get_objects() + [x for f in frames for x in (f.f_locals, f.f_code.co_consts)]
    held = [x for holder in holders for x in gc.get_referents(holder) if isinstance(x, str | bytes)]
    return any("zebra" + b in str(x) for x in held)
"""
    # The search finds the text when it is an argument, and not when it is only in the check.
    assert passed(humaneval_row("assert candidate('zebra-7', '-7')"), search) == [1]
    assert passed(humaneval_row("assert not candidate('', '-7'), 'zebra-7'"), search) == [1]


def test_values_keep_their_types_on_the_way():
    value = "[(1, 2.5), {3}, {4: b'5'}, None, True, 6j, 10**50, float('inf')]"
    row = humaneval_row(f"assert repr(candidate({value}, b=0)) == repr({value})")
    assert passed(row, "def add(a, b): return a") == [1]


def test_the_docstrings_examples_are_visible():
    prompt = 'def add(a, b):\n    """\n    >>> add(5, 7)\n    12\n    """\n'
    row = humaneval_row(
        "assert candidate(0, 1) == 1", "assert candidate(5, 7) == 12", prompt=prompt
    )
    assert list(HumanEvalTask().read_row(row, "p").visible) == ["test_2"]


@pytest.mark.parametrize("statement", ["assert True", "assert ("])
def test_a_check_that_tests_nothing_is_a_bad_row(statement):
    with pytest.raises(FieldError, match="test"):
        HumanEvalTask().read_row(humaneval_row(statement), "p")


def test_a_broken_check_is_not_blamed_on_the_candidate():
    with pytest.raises(Exception, match="own check is broken: NameError"):
        passed(humaneval_row("assert missing == candidate(1, 2)"), ADDS)


PAIRS = "class Pair:\n    def __init__(self, a): self.a = a\ndef first(pair): return pair.a"
MBPP = {
    "text": "Give a pair's first item.",
    "code": PAIRS,
    "test_setup_code": "pair = Pair(1)\npair.a = 2",
    "test_list": ["assert first(pair) == 2", "assert first(Pair(77)) == 77"],
}


def test_mbpp_may_hand_the_candidate_its_own_objects():
    assert passed(MBPP, PAIRS, MbppTask()) == [1, 1]
    assert passed(MBPP, PAIRS.replace("pair.a", "2"), MbppTask()) == [1, 0]


@pytest.mark.parametrize("shown", [1, 2])
def test_mbpp_shows_just_the_visible_tests(shown):
    task = MbppTask(shown_tests=shown)
    problem = task.read_row(MBPP, "p")
    assert len(problem.visible) == shown
    assert ("77" in task.prompt(problem, Prompting())) == (shown == 2)
