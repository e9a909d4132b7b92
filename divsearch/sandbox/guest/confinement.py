"""Giving up privileges and resources, for good."""

import ctypes
import os
import resource

PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_SECCOMP = 1, 4, 22
SECCOMP_MODE_FILTER, SIGKILL = 2, 9
INSTRUCTION_BYTES = 8

_libc = ctypes.CDLL(None, use_errno=True)


class _Filter(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def become(user: int) -> None:
    os.setgroups([])
    os.setgid(user)
    os.setuid(user)
    _prctl(PR_SET_PDEATHSIG, SIGKILL)  # A change of user undoes bubblewrap's --die-with-parent.


def hide_memory() -> None:
    """The user's other processes can then reach neither its memory nor its files through /proc."""
    _prctl(PR_SET_DUMPABLE, 0)


def limit(limits: dict[str, int]) -> None:
    for name, wanted in limits.items():
        kind = getattr(resource, name)
        _, hard = resource.getrlimit(kind)
        most = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(kind, (most, most))


def filter_calls(syscall_filter: bytes) -> None:
    if syscall_filter:
        program = _Filter(len(syscall_filter) // INSTRUCTION_BYTES, syscall_filter)
        _prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program))


def _prctl(option: int, first: int, second: int = 0) -> None:
    if _libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))):
        raise OSError(ctypes.get_errno(), f"prctl({option}) failed")
