"""Running a sweep's jobs side by side, each a process with a GPU or cores of its own.

Run as a module, it is one of those processes.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from divsearch.core.console import Progress, showing, warn
from divsearch.core.errors import DivsearchError, UsageError, as_fault
from divsearch.store.atomic import write_whole
from divsearch.store.run_folder import RunFolder
from divsearch.training.metrics import figures

POLL_SECONDS = 0.3


@dataclass(frozen=True)
class Slot:
    cores: Sequence[int]
    gpus: Sequence[str] | None = None
    """As CUDA_VISIBLE_DEVICES names them. None leaves it as it is."""


def divide(jobs: int | None, gpus: Sequence[str], gpus_each: int, is_small: bool) -> list[Slot]:
    """By default as many as there are GPUs for; or on a CPU one, unless each uses one thread."""
    cores = sorted(
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    )
    most = len(gpus) // gpus_each if gpus else None
    if jobs is not None and jobs < 1:
        raise UsageError(f"--jobs cannot be {jobs}.", "Give a number from 1 up.")
    if jobs and most is not None and jobs > most:
        raise UsageError(
            f"--jobs is {jobs}, each job takes {gpus_each} GPU(s), and there are {len(gpus)}.",
            "Lower --jobs, or --gpus.",
        )
    count = jobs or most or (len(cores) if is_small else 1)
    share = max(1, len(cores) // count)
    return [
        Slot(
            [cores[(index * share + each) % len(cores)] for each in range(share)],
            gpus[index * gpus_each : (index + 1) * gpus_each] or None,
        )
        for index in range(count)
    ]


class Job:
    def __init__(
        self,
        title: str,
        work: Callable[[], object],
        lock: Path,
        run: RunFolder | None = None,
        steps: int = 1,
    ) -> None:
        """`work` is pickled. `run` is watched for its progress."""
        self.title, self._work, self._lock, self._run, self._steps = title, work, lock, run, steps
        self.progress = Progress(title, steps)
        self.process: subprocess.Popen[bytes] | None = None
        self.failure: str | None = None
        self._seen = (0, 0)

    def start(self, slot: Slot) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (`stop` closes it)
        variables = {"OMP_NUM_THREADS": str(len(slot.cores))}
        variables |= {"CUDA_VISIBLE_DEVICES": ",".join(slot.gpus)} if slot.gpus else {}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, ",".join(map(str, slot.cores)), str(self._lock)],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            env=os.environ | variables,
            start_new_session=True,  # Ctrl-C then comes once, from `stop`.
        )
        assert self.process.stdin
        with suppress(BrokenPipeError):
            pickle.dump(self._work, self.process.stdin)
            self.process.stdin.flush()

    def is_running(self) -> bool:
        """Also brings its progress up to date and, at its end, passes on its warnings."""
        assert self.process
        status = self.process.poll()
        size = self._run.metrics.stat().st_size if self._run and self._run.exists() else 0
        if self._run and size != self._seen[0] and (history := self._run.history()):
            if not 0 < self._seen[1] < len(history):
                self.progress.restart_clock(len(history))
            self._seen = size, len(history)
            self.progress.update(len(history), figures(history[-1]))
        if status is None:
            return True
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        for line in dict.fromkeys(line for line in lines if line.startswith("Warning: ")):
            warn(f"{self.title}: {line.removeprefix('Warning: ')}")
        if status:
            errors = [line.removeprefix("Error: ") for line in lines if line.startswith("Error: ")]
            is_killed = status < 0 or not lines
            self.failure = f"it ended with status {status}." if is_killed else (errors or lines)[-1]
            if not errors and lines:  # A fault that we cannot explain needs its traceback.
                write_whole(log := self._lock.with_suffix(".log"), "\n".join(lines))
                self.failure += f" (see {log})"
        elif not self._run:
            self.progress.update(self._steps)
        self.stop()
        return False

    def ask_to_stop(self) -> None:
        """It saves when its input ends, which also happens if the sweep is killed."""
        if self.process and self.process.stdin:
            with suppress(BrokenPipeError):
                self.process.stdin.close()

    def stop(self) -> None:
        if self.process:
            self.ask_to_stop()
            self.process.wait()
            self._log.close()


def run_all(jobs: Sequence[Job], slots: Sequence[Slot]) -> None:
    """One that fails keeps its `failure`, and the rest go on."""
    waiting, busy = list(jobs), dict[int, Job]()
    try:
        with showing(*(job.progress for job in jobs)):
            while waiting or busy:
                for index, slot in enumerate(slots):
                    if index in busy and not busy[index].is_running():
                        del busy[index]
                    if index not in busy and waiting:
                        busy[index] = waiting.pop(0)
                        busy[index].start(slot)
                time.sleep(POLL_SECONDS if busy else 0)
    finally:
        for job in busy.values():
            job.ask_to_stop()
        for job in busy.values():
            job.stop()


def _serve(cores: str, lock: str) -> int:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, map(int, cores.split(",")))
    work = pickle.load(sys.stdin.buffer)

    def stop_when_input_ends() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_when_input_ends, daemon=True).start()
    try:
        Path(lock).parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock):  # The same job of a sweep that was killed may still be saving.
            work()
    except Exception as error:
        if not (explained := error if isinstance(error, DivsearchError) else as_fault(error)):
            raise
        print(f"Error: {' '.join(str(explained).split())}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_serve(*sys.argv[1:]))
