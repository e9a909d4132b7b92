"""A sandbox that cannot run is refused, or is a failure. It is never a reward of 0."""

import json
import os
import threading
import time
from pathlib import Path

import psutil
import pytest

from divsearch.sandbox.settings import SandboxError
from tests.support.fixtures import write_json_lines
from tests.support.programs import KINDS, PRINTS_SUM, adding, contest_row

UNPROTECTED = "--set=task.sandbox=subprocess"
SUM = contest_row([("1 2\n", "3\n")])


@pytest.fixture
def evaluate(cli):
    cli("preprocess", "livecodebench", "--source", write_json_lines("s.jsonl", [SUM]))
    write_json_lines("replies.jsonl", [{"id": "0", "completion": PRINTS_SUM}])
    return lambda *flags, **status: cli(
        "eval", "--completions=replies.jsonl", "--metric=pass@1", "--json", *flags, **status
    )


@pytest.fixture
def refusing_bubblewrap(tmp_path, monkeypatch):
    program = tmp_path / "bin" / "bwrap"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\necho 'bwrap: No permissions to make a namespace' >&2\nexit 1\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent))


def test_without_bubblewrap_only_an_explicit_choice_runs_programs(evaluate, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt install bubblewrap" in evaluate(status=2).stderr
    assert "--trust-code" in evaluate(UNPROTECTED, status=2).stderr
    result = json.loads(evaluate(UNPROTECTED, "--trust-code").stdout)
    assert result["metrics"]["pass@1"]["value"] == 1


def test_a_bubblewrap_that_fails_is_quoted(evaluate, refusing_bubblewrap):
    assert "No permissions to make a namespace" in evaluate(status=2).stderr


def test_doctor_runs_a_program(cli):
    assert "bubblewrap works" in cli("doctor", "--json").stdout


def test_doctor_names_what_stops_it(cli, refusing_bubblewrap):
    assert "No permissions to make a namespace" in cli("doctor", "--json").stdout


def test_a_package_that_is_not_installed_is_named(evaluate):
    assert "'no-such-thing'" in evaluate("--set=task.packages=numpy,no-such-thing", status=2).stderr


@pytest.mark.parametrize("kind", KINDS)
def test_a_plain_subprocess_still_ends_an_endless_program_and_its_child(kind):
    """User report 26."""
    task, problem, honest = adding(kind, sandbox="subprocess", timeout=0.25, workers=1)
    record = Path("children").resolve()
    endless = (
        "import os, time\n"
        f"if child := os.fork(): print(child, file=open({str(record)!r}, 'a'), flush=True)\n"
        "time.sleep(3600)"
    )
    results = task.score_batch([(problem, endless), (problem, honest)])
    assert [sum(rewards.values()) for rewards in results] == [0, 2]
    children = record.read_text().split()
    assert children and not any(is_running(int(child)) for child in children)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("kind", KINDS)
def test_a_sandbox_killed_from_outside_is_a_failure_and_the_next_is_new(kind):
    task, problem, honest = adding(kind, timeout=60, workers=1)
    me = psutil.Process()
    others, scored = set(me.children(recursive=True)), threading.Event()

    def kill_once_the_candidate_runs():
        while len(started := set(me.children(recursive=True)) - others) < 3:
            if scored.wait(0.05):  # The sandbox never started.
                return
        time.sleep(0.5)
        for bubblewrap in started & set(me.children()):
            bubblewrap.kill()

    killer = threading.Thread(target=kill_once_the_candidate_runs)
    killer.start()
    slow = f"import time; time.sleep(30)\n{honest}"
    try:
        failure, rewards = task.score_batch([(problem, slow), (problem, honest)])
    finally:
        scored.set()
        killer.join()
    assert isinstance(failure, SandboxError)
    assert rewards == {"test_1": 1, "test_2": 1}


@pytest.mark.slow
def test_waiting_for_a_worker_or_a_processor_is_not_charged():
    """User report 18. Twelve programs share two processors. Each needs a quarter of its limit."""
    task, problem, honest = adding("stdin", 1, timeout=0.8, workers=12)
    busy = "import time\nwhile time.process_time() < 0.2: pass"
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:2])
    try:
        results = task.score_batch([(problem, f"{busy}\n{honest} # {n}") for n in range(24)])
    finally:
        os.sched_setaffinity(0, allowed)
    assert results == [{"test_1": 1}] * 24
