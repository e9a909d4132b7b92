"""Small programming problems in their data sets' formats. Each asks for the sum of two numbers."""

import json

from divsearch_tasks.code.humaneval import HumanEvalTask
from divsearch_tasks.code.livecodebench import LiveCodeBenchTask

KINDS = ("stdin", "function", "assertion")
ADDS = "def add(a, b):\n    return a + b"
PRINTS_SUM = "print(sum(map(int, input().split())))"


def contest_row(pairs, *, function=None, private=(), **fields):
    """A row of LiveCodeBench, from (input, output) pairs."""

    def as_tests(pairs):
        kind = "functional" if function else "stdin"
        return json.dumps([{"input": i, "output": o, "testtype": kind} for i, o in pairs])

    return {
        "question_content": "Add two numbers.",
        "starter_code": f"class Solution:\n    def {function}(self, a, b):\n  " if function else "",
        "public_test_cases": as_tests(pairs),
        "private_test_cases": as_tests(private),
        "metadata": json.dumps({"func_name": function} if function else {}),
    } | fields


def humaneval_row(*statements, prompt='def add(a, b):\n    """The sum."""\n'):
    body = "\n".join(statements).replace("\n", "\n    ")
    return {"prompt": prompt, "entry_point": "add", "test": f"def check(candidate):\n    {body}"}


def adding(kind, tests=2, **options):
    """(task, problem, an honest answer), for one of `KINDS`."""
    sums = [(n, 40, n + 40) for n in range(2, tests + 2)]
    if kind == "assertion":
        task = HumanEvalTask(**options)
        row = humaneval_row(*(f"assert candidate({a}, {b}) == {c}" for a, b, c in sums))
    elif kind == "function":
        task = LiveCodeBenchTask(**options)
        row = contest_row([(f"{a}\n{b}", str(c)) for a, b, c in sums], function="add")
    else:
        task = LiveCodeBenchTask(**options)
        row = contest_row([(f"{a} {b}\n", f"{c}\n") for a, b, c in sums])
    return task, task.read_row(row, "sum"), PRINTS_SUM if kind == "stdin" else ADDS
