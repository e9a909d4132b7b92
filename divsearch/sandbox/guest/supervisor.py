"""A sandbox's first process. It forks a child for each run, and runs nothing untrusted itself.

It never holds a program, an input or an expected value: the host passes it open files, which it
hands on unread. So every child starts from the same state.
"""

import builtins
import gc
import marshal
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

from . import habits, wire
from .confinement import become, filter_calls, limit

PASSED = (0, 1, wire.CHANNEL)
"""The descriptors that a child gets from the host."""
MOST_DESCRIPTORS = 32


def main() -> None:
    job = marshal.loads(wire.receive(0))
    if job["user"] is not None:
        become(job["user"])
    sys.path[:] = [*sys.path[1:], *job["path"]]
    sys.set_int_max_str_digits(0)
    vars(builtins).update(exit=sys.exit, quit=sys.exit)
    habits.allow()
    for module in job["preload"]:
        __import__(module)
    role = __import__(job["role"], globals(), level=1)
    # Opened first, so that it takes the channel's number and nothing that a child needs does.
    discard = os.open(os.devnull, os.O_WRONLY)
    control = socket.socket(fileno=os.dup(0))
    signals = watch_children()
    limit(job["limits"])
    filter_calls(job["sandbox_filter"])
    gc.freeze()

    files = fork_on_request(control, signals)
    filter_calls(job["child_filter"])
    os.dup2(discard, 2)
    for file, number in zip(files, PASSED, strict=True):
        os.dup2(file, number)
    os.write(control.detach(), wire.CONFINED)
    os.closerange(wire.CHANNEL + 1, MOST_DESCRIPTORS)
    try:
        role.run(*marshal.loads(wire.receive()))
    except BaseException:
        os._exit(1)
    os._exit(0)


def watch_children() -> int:
    """A descriptor that becomes readable when a child ends."""
    signals, on_signal = os.pipe()
    os.set_blocking(on_signal, False)
    signal.set_wakeup_fd(on_signal, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    # A namespace's first process gets no signal from inside it, unless it has a handler.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return signals


def fork_on_request(
    control: socket.socket, signals: int, clean_up: Callable[[], None] = lambda: None
) -> list[int]:
    """Returns only in a child, with the files that the host sent for it."""
    control.send(wire.READY)
    while True:
        order, files, _, _ = socket.recv_fds(control, 1, len(PASSED))
        if not order:
            os._exit(0)
        if order == wire.STOP:  # The child had already ended.
            continue
        if (child := os.fork()) == 0:
            os.setsid()
            signal.set_wakeup_fd(-1)
            return files
        for file in files:
            os.close(file)
        status = _wait(child, control.fileno(), signals)
        clean_up()
        control.send(wire.FAILED if status else wire.SUCCEEDED)


def _wait(child: int, control: int, signals: int) -> int:
    """The child's status, once it ends or the host speaks or goes. Its process group ends too."""
    ended = status = 0
    while not ended and control not in select.select([control, signals], [], [])[0]:
        os.read(signals, 4096)
        ended, status = os.waitpid(child, os.WNOHANG)
    if not ended:
        os.kill(child, signal.SIGKILL)
        _, status = os.waitpid(child, 0)
    with suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    return status
