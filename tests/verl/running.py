"""The real program as a process of its own, and what it leaves running."""

import os
import subprocess
import sys
import time
import uuid
from contextlib import chdir, suppress
from functools import wraps
from pathlib import Path

import psutil
import pytest

from divsearch.core.environment import VERL
from tests.support.fixtures import json_lines
from tests.support.runs import history

HERE = Path(__file__).parent
NEEDS_VERL = [pytest.mark.verl, pytest.mark.skipif(bool(VERL.problem()), reason="needs veRL")]
STARTS_RAY = [*NEEDS_VERL, pytest.mark.slow]
PATIENCE = 600
# AdamW turns a gradient's rounding error into a whole step, unless it is far below its epsilon.
COMPARABLE = "--set=train.max_grad_norm=1e-5"


class Program:
    """Every process that it starts inherits a mark, by which it can be found afterwards."""

    def __init__(self, command, **variables):
        self.mark = uuid.uuid4().hex
        self._errors = Path(f"{self.mark}.err").resolve()
        path = os.pathsep.join([str(HERE), *filter(None, [os.environ.get("PYTHONPATH")])])
        # Otherwise Ray's process titles overwrite the environment, and the mark with it.
        marks = {"TEST_MARK": self.mark, "SPT_NOENV": "1", "PYTHONPATH": path}
        with self._errors.open("w") as errors:
            self.process = subprocess.Popen(
                [str(part) for part in command],
                env=os.environ | marks | variables,
                stdin=subprocess.PIPE,
                stdout=errors,
                stderr=errors,
            )

    @property
    def messages(self):
        return self._errors.read_text()

    def descendants(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == self.mark:
                    found.append(process)
        return found

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline and self.process.poll() is None, self.messages
            time.sleep(0.1)

    def finish(self, status=0):
        self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == status, self.messages
        assert self.descendants() == []
        return self.messages


def on_verl(*arguments, before=(), **variables):
    command = [*before, sys.executable, "-m", "divsearch", "train", "--backend=verl", "--gpus=0"]
    return Program([*command, *arguments], **variables)


class SamplesDiffer(AssertionError):
    pass


def on_either_seed(test):
    """Now and then rounding tips one draw to the next token. A real fault shows on both seeds."""

    @wraps(test)
    def tried(*arguments, **fixtures):
        try:
            test(*arguments, **fixtures)
        except SamplesDiffer:
            Path("again").mkdir()
            with chdir("again"):
                test(*arguments, **fixtures, seed=1)

    return tried


def assert_same_history(run, local_run, tolerance=1e-4):
    """The backends average entropy and clipping over different sets; the rest is one number."""
    assert list(json_lines(Path(run, "metrics.jsonl"))[-1]) == list(
        json_lines(Path(local_run, "metrics.jsonl"))[-1]
    )
    for found, expected in zip(history(run), history(local_run), strict=True):
        sampled = [key for key in expected if "reward" in key or key == "tokens"]
        if [found[k] for k in sampled] != pytest.approx([expected[k] for k in sampled]):
            raise SamplesDiffer(found, expected)
        for key, value in expected.items():
            slack = 0.1 if key in ("entropy", "clipped") else tolerance
            assert found[key] == pytest.approx(value, abs=slack), (found["step"], key)
