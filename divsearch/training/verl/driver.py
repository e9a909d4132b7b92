"""The driver's process: it checks a configuration, starts veRL, and runs the loop.

It is a process of its own so that veRL's output can go to a file, its variables stay out of the
user's program, and all that it starts can be found and ended.
"""

import os
import shutil
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from divsearch.core.console import relayed
from divsearch.training.verl.processes import as_message, end_session

SECONDS_FOR_WORKERS_OUTPUT = 1


def main() -> None:
    descriptor, scratch, first_log = int(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3])
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    inbox: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(connection, inbox, scratch), daemon=True).start()
    try:
        _serve(inbox, connection.send, scratch, first_log)
    except Exception as error:
        time.sleep(SECONDS_FOR_WORKERS_OUTPUT)  # Ray forwards it with a delay.
        traceback.print_exc()
        connection.send(as_message(error))


def _serve(
    inbox: "SimpleQueue[Any]", send: Callable[[Any], None], scratch: Path, first_log: Path
) -> None:
    from divsearch.training.verl.checking import check

    settings = inbox.get()
    check(settings)
    send(None)
    if (job := inbox.get()) is None:
        return

    from divsearch.training.loop import take_steps
    from divsearch.training.verl.actors import with_actors
    from divsearch.training.verl.backend import VerlBackend
    from divsearch.training.verl.cluster import on_ray, reserve_ranks

    plan = job.plan()
    with on_ray(plan, settings, scratch):
        # First, or an actor could take a GPU on a node that the ranks need whole.
        pool = reserve_ranks(plan.cluster)
        plan = with_actors(plan)
        backend = VerlBackend(plan, settings, pool)
        send(None)
        if (order := inbox.get()) is None:
            return
        run, log = order
        _move_output(first_log, log)
        backend.check_shared(run.path)
        with relayed(lambda *said: send(said)), closing(take_steps(plan, backend, run)) as lines:
            for line in lines:
                send(line)
                if not inbox.empty():  # The only message now is to stop, and closing saves.
                    break
        send(None)


def _listen(connection: Connection, inbox: "SimpleQueue[Any]", scratch: Path) -> None:
    """Cleans up if the user's process is killed, and so cannot."""
    try:
        with suppress(EOFError, ConnectionError):
            while True:
                inbox.put(connection.recv())
    finally:
        end_session(os.getpid())
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)


def _move_output(old: Path, new: Path) -> None:
    with new.open("ab") as file:
        file.write(old.read_bytes())
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    old.unlink()


if __name__ == "__main__":
    main()
