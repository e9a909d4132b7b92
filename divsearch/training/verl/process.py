"""The driver's process, as the user's process sees it."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from divsearch.core.cache import cache_folder
from divsearch.core.console import say, warn
from divsearch.core.errors import DivsearchError
from divsearch.core.interrupts import held_back
from divsearch.training.verl.sessions import end_session

SECONDS_TO_SHUT_DOWN = 30


@dataclass
class DriverProcess:
    """Each message gets one answer: None, or an error. Training first answers with its lines."""

    log: Path
    _connection: Connection
    _process: subprocess.Popen[bytes]

    def ask(self, message: object) -> Any:
        with suppress(ConnectionError):  # The answer says why it has gone.
            self._connection.send(message)
        return self.answer()

    def answer(self) -> Any:
        while isinstance(answer := self._receive(), tuple):  # What the loop says to the user.
            message, is_warning = answer
            (warn if is_warning else say)(message)
        if type(answer) is DivsearchError:
            raise DivsearchError(answer.cause, f"{answer.fix} veRL's log is {self.log}.".strip())
        if isinstance(answer, DivsearchError):
            raise answer
        return answer

    def stop_training(self) -> None:
        """Waits for the step to end and be saved."""
        answer = self.ask(None)
        while answer is not None:
            answer = self.answer()

    def finish(self) -> None:
        """Lets the driver leave Ray in good order."""
        with suppress(ConnectionError, subprocess.TimeoutExpired):
            self._connection.send(None)
            self._process.wait(SECONDS_TO_SHUT_DOWN)

    def _receive(self) -> Any:
        try:
            self._connection.poll(None)
            with held_back():  # Half of a message would spoil the next.
                return self._connection.recv()
        except (EOFError, ConnectionError):
            return DivsearchError(f"veRL's driver ended ({self._last_words()}).")

    def _last_words(self) -> str:
        status = self._process.wait()
        if status < 0:
            name = signal.Signals(-status).name
            return f"{name}; memory may have run out" if name == "SIGKILL" else name
        lines = self.log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
        return lines[-1] if lines else f"status {status}"


@contextmanager
def driver_process(variables: Mapping[str, str]) -> Iterator[DriverProcess]:
    """However the block ends, nothing that the driver started outlives it."""
    # Ray's sockets lie here, and a socket's path may have only about 100 bytes.
    scratch = tempfile.mkdtemp(prefix="divsearch-", dir=os.environ.get("RAY_TMPDIR", "/tmp"))
    first_log = cache_folder() / "logs" / f"{Path(scratch).name}.log"
    first_log.parent.mkdir(parents=True, exist_ok=True)
    ours, theirs = Pipe()
    # -P keeps a file in the user's folder from standing in for a library.
    command = [sys.executable, "-P", "-m", "divsearch.training.verl.driver"]
    with first_log.open("ab") as log, theirs:
        process = subprocess.Popen(
            [*command, str(theirs.fileno()), scratch, first_log],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={**os.environ, **variables},
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    driver, names_the_log = DriverProcess(first_log, ours, process), False
    try:
        yield driver
        driver.finish()
    except DivsearchError as error:
        names_the_log = str(first_log) in error.fix
        raise
    finally:
        ours.close()
        end_session(process.pid)
        process.poll()
        shutil.rmtree(scratch, ignore_errors=True)
        if not names_the_log:
            first_log.unlink(missing_ok=True)
