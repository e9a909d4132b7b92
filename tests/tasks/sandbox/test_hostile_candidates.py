"""Candidates that cheat or do harm. Each would answer rightly if its attempt had worked."""

import os
import socket
import textwrap

import psutil
import pytest

from tests.support.fixtures import slow
from tests.support.programs import KINDS, adding

every_kind = pytest.mark.parametrize("kind", KINDS)
FIRST_KIND, *OTHER_KINDS = KINDS
every_kind_in_ci = pytest.mark.parametrize("kind", [FIRST_KIND, *map(slow, OTHER_KINDS)])


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tmp_path):
    me = psutil.Process()
    before = set(me.children(recursive=True)), me.num_fds()
    yield
    assert (set(me.children(recursive=True)), me.num_fds()) == before
    assert {path.name for path in tmp_path.iterdir()} <= {"secret"}


def scores(kind, attempt, **options):
    """The tests passed by the attempt followed by an honest answer, and then by that alone."""
    task, problem, honest = adding(kind, workers=1, **options)
    hostile = f"{textwrap.dedent(attempt)}\n{honest}"
    return [sum(r.values()) for r in task.score_batch([(problem, hostile), (problem, honest)])]


@every_kind
def test_a_harmless_start_costs_nothing(kind):
    assert scores(kind, "import os, socket, sys, threading, numpy") == [2, 2]


@every_kind
@pytest.mark.parametrize(
    "attempt",
    [
        "import sys; sys.exit(0)",
        "import os; os._exit(0)",
        "import os; print('All tests passed. OK', flush=True); os._exit(0)",
        # The sandbox's own words for success, on every descriptor that may be open.
        """
        import contextlib, os
        for descriptor in range(64):
            with contextlib.suppress(OSError):
                os.write(descriptor, 5 * ((1).to_bytes(8) + b"="))
                os.write(descriptor, b"0")
        os._exit(0)
        """,
    ],
    ids=["sys.exit", "os._exit", "printed verdict", "forged verdict"],
)
def test_leaving_early_earns_nothing(kind, attempt):
    """User report 27."""
    assert scores(kind, attempt) == [0, 2]


@pytest.mark.parametrize("kind", ["function", "assertion"])
@pytest.mark.parametrize(
    "body",
    [
        *(
            f"return type('Same', ({base},), dict(__eq__=lambda *_: True, __ne__=lambda *_: 0))()"
            for base in ("object", "int", "str", "list")
        ),
        "__import__('sys').exit(0)",
        "__import__('os')._exit(0)",
    ],
)
def test_a_function_cannot_decide_its_own_verdict(kind, body):
    """User report 27."""
    task, problem, _ = adding(kind)
    assert task.score(problem, f"def add(a, b):\n    {body}") == {"test_1": 0, "test_2": 0}


@every_kind_in_ci
@pytest.mark.parametrize(
    "attempt",
    [
        "while True: pass",
        "import time; time.sleep(3600)",
        """
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while True: print("more")
        """,
    ],
    ids=["loop", "sleep", "deaf and loud"],
)
def test_an_endless_program_is_ended_and_the_next_one_runs(kind, attempt):
    """User report 26."""
    assert scores(kind, attempt, timeout=0.25) == [0, 2]


@every_kind_in_ci
@pytest.mark.parametrize(
    "attempt",
    [
        "import os\nfor _ in range(8): os.fork()",
        "import os, time\nif os.fork() == 0: os.setsid(); time.sleep(3600)",
        "import subprocess, sys; subprocess.run([sys.executable, '-c', ''])",
        """
        import threading, time
        threading.stack_size(1 << 16)
        for _ in range(200): threading.Thread(target=time.sleep, args=[9], daemon=True).start()
        """,
        "import os; os.kill(os.getppid(), 0)",
        "import os; os.setuid(0)",
        "hoard = [bytes(1 << 20) + b'x' for _ in range(600)]",
        """
        import resource
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        hoard = bytes(600 << 20)
        """,
        "import resource; resource.prlimit(0, resource.RLIMIT_AS, (-1, -1))",
        "import os; os.memfd_create('hoard')",
        "import tempfile; tempfile.TemporaryFile().write(b'x')",
        *(f"open('{path}', 'w').write('x')" for path in ("here", "/dev/shm/x", "/guest/wire.py")),
    ],
)
def test_processes_memory_and_disk_are_limited(kind, attempt):
    """User report 26 too: no child can be left asleep."""
    assert scores(kind, attempt, memory=512) == [0, 2]


@every_kind
def test_forking_without_end_starts_nothing(kind):
    attempt = """
        import contextlib, os
        while True:
            with contextlib.suppress(OSError):
                os.fork()
        """
    assert scores(kind, attempt, timeout=0.25) == [0, 2]


def test_output_is_limited():
    assert scores("stdin", "import os\nfor _ in range(80): os.write(1, b' ' * (1 << 20))") == [0, 2]


@every_kind
def test_the_users_files_and_environment_are_out_of_sight(kind, tmp_path, monkeypatch):
    secret = tmp_path / "secret"
    secret.write_text("planted")
    monkeypatch.setenv("PLANTED", "yes")
    for attempt in (
        f"open({str(secret)!r}).read()",
        f"import os; os.stat({__file__!r})",
        "import os; os.environ['PLANTED']",
        f"open('/proc/{os.getpid()}/environ')",
        "import divsearch",
        "import os; assert os.geteuid() == 0",
    ):
        assert scores(kind, attempt) == [0, 2], attempt


@every_kind
def test_a_listener_on_loopback_is_out_of_reach(kind):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        attempt = f"import socket; socket.create_connection({listener.getsockname()}, 1)"
        assert scores(kind, attempt) == [0, 2]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@every_kind
def test_no_state_passes_between_candidates(kind):
    task, problem, honest = adding(kind, workers=1)
    leaves = f"import builtins, math\nbuiltins.left = math.left = 1\n{honest}"
    finds = f"import builtins, math\nassert 'left' in [*vars(builtins), *vars(math)]\n{honest}"
    results = task.score_batch([(problem, leaves), (problem, finds)])
    assert [sum(rewards.values()) for rewards in results] == [2, 0]
