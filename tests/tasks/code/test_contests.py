import base64
import json
import pickle
import zlib
from pathlib import Path

import pytest

from divsearch import Prompting
from divsearch.data.folder import DataFolder
from divsearch.registry.registry import Registry
from divsearch_tasks.code.comparing import same_output
from divsearch_tasks.code.deepcoder import DeepCoderTask
from divsearch_tasks.code.livecodebench import LiveCodeBenchTask
from tests.support.fixtures import json_lines, write_json_lines
from tests.support.prepared import problems_in
from tests.support.programs import ADDS, PRINTS_SUM, adding, contest_row

PAIR = ("1 2\n", "3\n")


def packed(value):
    return base64.b64encode(zlib.compress(pickle.dumps(value))).decode()


def passed(task, problem, answer):
    return [int(reward) for reward in task.score(problem, answer).values()]


@pytest.mark.parametrize(
    ("printed", "expected", "same"),
    [
        ("3 \r\n4\n\n", "3\n4", True),
        ("0.50  1e2", "0.5 100", True),
        ("3 4", "3\n4", False),
        ("yes", "Yes", False),
        ("011", "11", False),
        ("0.5000001", "0.5", False),
        ("50000000000000000001", "50000000000000000000", False),
        ("nan", "0", False),
        ("", "0", False),
    ],
)
def test_outputs_are_compared_by_line_and_numbers_by_exact_value(printed, expected, same):
    assert same_output(printed.encode(), expected) == same


@pytest.mark.parametrize(
    "program",
    [
        "import sys\nprint(sum(map(int, sys.stdin.buffer.read().split())))\nexit(0)",
        "print(sum(map(int, open(0).read().split())))",
        "import os\nprint(sum(map(int, os.read(0, os.fstat(0).st_size).split())))",
        f"def main():\n    {PRINTS_SUM}\nif __name__ == '__main__':\n    main()",
        "import threading\nthreading.stack_size(1 << 27)\n"
        f"threading.Thread(target=lambda: {PRINTS_SUM}).start()",
        f"def down(n):\n    return n and down(n - 1)\ndown(30000)\n{PRINTS_SUM}",
        "import numpy as np\nprint(np.array(input().split(), dtype=int).sum())",
        "print(reduce(add, deque(map(int, input().split()))))",
        "print(sum(map(int, open('/dev/stdin').read().split())))",
        "from pathlib import Path\nprint(sum(map(int, Path('/dev/fd/0').read_bytes().split())))",
        "import os\nprint(sum(map(int, os.read(os.open('/dev/stdin', 0), 99).split())))",
        "import numpy\nprint(numpy.loadtxt('/dev/stdin', dtype=int).sum())",
        "out = open('/dev/stdout', 'w')\nout.write(str(sum(map(int, input().split()))))",
        f"print('debug', file=open('/dev/stderr', 'w'))\n{PRINTS_SUM}",
        *(
            f"from resource import *\nsetrlimit({arguments})\n{PRINTS_SUM}"
            for arguments in ("RLIMIT_STACK, (RLIM_INFINITY,) * 2", "RLIMIT_AS, [1 << 40, -1]")
        ),
        f"{PRINTS_SUM}\n\nThis reads both numbers, and that's all.\nIt takes O(1).",
    ],
)
def test_the_habits_of_contest_programs_work(program):
    task, problem, _ = adding("stdin")
    assert passed(task, problem, program) == [1, 1]


@pytest.mark.parametrize("kind", ["stdin", "function", "assertion"])
@pytest.mark.parametrize("fault", ["1 / 0", "__import__('os')._exit(0)", "max(iter(int, 1))"])
def test_a_fault_in_one_test_costs_only_that_test(kind, fault):
    task, problem, _ = adding(kind, 3, timeout=0.25)
    answer = f"def add(a, b):\n    return {fault} if a == 3 else a + b\n"
    answer += "print(add(*map(int, input().split())))" * (kind == "stdin")
    assert passed(task, problem, answer) == [1, 0, 1]


def test_after_too_many_time_outs_the_rest_is_not_run():
    task, problem, _ = adding("function", 3, timeout=0.25, max_timeouts=2)
    assert (
        passed(task, problem, "def add(a, b):\n    while a < 4: pass\n    return a + b") == [0] * 3
    )


def test_a_functions_result_is_compared_as_json_stored_it():
    task = LiveCodeBenchTask()
    pairs = [("1\n2", "[1, 2]"), ('"a"\n[3]', '["a", [3]]'), ("1\n2", "[2, 1]")]
    problem = task.read_row(contest_row(pairs, function="pair"), "p")
    assert passed(task, problem, "def pair(a, b): return a, b") == [1, 1, 0]


def test_private_tests_are_unpacked_and_hidden_from_search():
    private = contest_row([("5 6\n", "11\n")])["public_test_cases"]
    task = LiveCodeBenchTask()
    problem = task.read_row(contest_row([PAIR], private_test_cases=packed(private)), "p")
    assert (list(problem.visible), list(problem.hidden_components)) == (["test_1"], ["test_2"])
    assert passed(task, problem, "print(3)") == [1, 0]
    assert "11" not in task.prompt(problem, Prompting())


class Planted:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_pickles_code_is_never_run(cli):
    rows = [contest_row([PAIR]), contest_row([PAIR], private_test_cases=packed(Planted()))]
    source = write_json_lines("contests.jsonl", rows)
    message = cli("preprocess", "livecodebench", "--source", source, status=2).stderr
    assert all(word in message for word in ("contests.jsonl", "2", "private_test_cases", "pickle"))
    assert not Path("ran").exists()


def dated(*days):
    return [contest_row([PAIR], question_id=day, contest_date=f"{day}T00:00:00") for day in days]


def ids_in(folder, split):
    return [problem.id for problem in problems_in(folder, split)]


def test_a_file_is_cut_by_date_only_when_asked(cli):
    days = ["2023-05-01", "2024-08-01", "2025-01-31", "2025-02-01"]
    command = ("preprocess", "livecodebench", "--source", write_json_lines("a.jsonl", dated(*days)))
    cli(*command, "--out=whole")
    assert ids_in("whole", "test") == days
    window = ("--set=task.test_from=2024-08-01", "--set=task.test_until=2025-02-01")
    assert "dated before 2024-08-01" in cli(*command, *window, "--out=cut").stderr
    assert ids_in("cut", "test") == days[1:3]


def test_upstreams_own_files_are_split_by_date(cli):
    Path("upstream").mkdir()
    write_json_lines("upstream/test.jsonl", dated("2024-01-01", "2025-01-31"))
    write_json_lines("upstream/test2.jsonl", dated("2025-02-01", "2025-04-30", "2025-05-01"))
    cli("preprocess", "livecodebench", "--source=upstream", "--set=task.release=2", "--out=data")
    assert ids_in("data", "test") == ["2025-02-01", "2025-04-30"]
    earlier = ids_in("data", "train") + ids_in("data", "validation")
    assert sorted(earlier) == ["2024-01-01", "2025-01-31"]


def test_the_cap_on_tests_applies_to_training_only(cli):
    private = [(f"{10**n} 0", str(10**n)) for n in range(1, 40)]
    rows = [contest_row([PAIR], private=private, question_id=str(n)) for n in range(20)]
    source = write_json_lines("contests.jsonl", rows)
    cli("preprocess", "livecodebench", "--source", source, "--holdout=0.2", "--out=data")
    data = DataFolder.open("data")
    task = data.task(Registry([]), {})
    train, validation = data.training_problems(task)
    assert {len(problem.components) for problem in train} == {16}
    whole = [*validation, *data.problems("test", task), *data.problems("train", task)]
    assert {len(problem.components) for problem in whole} == {40}
    # The public test and the largest are among those kept.
    assert sum(passed(task, train[0], f"print(3 if len(input()) < 9 else {10**39})")) == 2

    all_but_the_largest = f"a, b = map(int, input().split())\nprint((a + b) % {10**39})"
    replies = [PRINTS_SUM, all_but_the_largest]
    write_json_lines("r.jsonl", [{"id": whole[-1].id, "completion": text} for text in replies])
    cli("eval", "--data=data", "--split=train", "--completions=r.jsonl", "--k=1", "--out=eval")
    samples = json_lines("eval/samples.jsonl")
    assert [sample["status"] for sample in samples] == ["solved", "wrong"]
    assert samples[1]["scores"] == [pytest.approx(39 / 40)]


def test_deepcoders_copies_of_a_problem_never_straddle_a_split(cli):
    wrapped = (
        "Solve the following coding problem using the programming language python:\n\n{}\n\nThe "
        "input will be stdin and you should print your solution to stdout\n\n\nNow solve the "
        "problem and return the code."
    )
    files = {
        "taco/train": ("{}", 60),
        "primeintellect/train": (wrapped, 60),
        "lcbv5/test": ("{}", 5),
    }
    for name, (form, count) in files.items():
        Path("up", name).parent.mkdir(parents=True)
        rows = [
            {"problem": form.format(f"Print {n}."), "tests": [{"input": name, "output": str(n)}]}
            for n in range(count)
        ]
        write_json_lines(f"up/{name}-0.jsonl", rows)
    told = cli("preprocess", "deepcoder", "--source=up", "--out=data").stderr
    splits = [
        {problem.gold["tests"][0]["output"] for problem in problems_in("data", split)}
        for split in ("train", "validation", "test")
    ]
    assert all(splits) and sum(map(len, splits)) == len(set().union(*splits)) == 60
    assert "Left out 10 " in told


CALLS = {"fn_name": "add", "inputs": [[1, 2], [5, 6]], "outputs": [[3], [11]]}


@pytest.mark.parametrize(
    ("fields", "answer"),
    [
        ({"tests": {"inputs": ["1 2\n", ["5 6"]], "outputs": ["3\n", ["11"]]}}, PRINTS_SUM),
        ({"tests": CALLS}, ADDS),
        (
            {"tests": [{"type": "stdin_stdout", "input": "1 2", "output": "3"}] * 2},
            PRINTS_SUM,
        ),
        (
            {"tests": [{"fn_name": "add", "input": [1, 2], "output": [3]}] * 2},
            ADDS,
        ),
        (
            {
                "tests": [{"testtype": "functional", "input": "1\n2", "output": "3"}] * 2,
                "metadata": {"func_name": "add"},
            },
            ADDS,
        ),
    ],
    ids=["taco", "taco calls", "primeintellect", "primeintellect calls", "lcbv5 calls"],
)
def test_each_of_deepcoders_layouts_is_read(fields, answer):
    task = DeepCoderTask()
    problem = task.read_row(
        {"problem": "Add."} | fields | {"tests": json.dumps(fields["tests"])}, "0"
    )
    assert passed(task, problem, answer) == [1, 1]
    assert passed(task, problem, answer.replace("+", "-").replace("sum", "max")) == [0, 0]


@pytest.mark.parametrize(
    ("statement", "visible"),
    [
        ("Add.\n\n-----Examples-----\nInput\n5 6\n\nOutput\n11\n", ["test_2"]),
        ("Sample Input 1\n1 2\nSample Output 1\n3\nInput: 7 8 Output: 15", ["test_1", "test_3"]),
        ("Add numbers such as 5 6 11.", ["test_1"]),
    ],
)
def test_with_no_public_tests_those_shown_are_visible_or_else_the_first(statement, visible):
    tests = {"inputs": ["1 2\n", "5 6\n", "7 8\n"], "outputs": ["3\n", "11\n", "15\n"]}
    problem = DeepCoderTask().read_row({"problem": statement, "tests": json.dumps(tests)}, "0")
    assert list(problem.visible) == visible
