"""The system calls that a candidate may make, as seccomp filters. Any other fails with ENOSYS.

A candidate can compute, read, and start threads. It cannot start a process, open a socket, trace or
signal another process, make a namespace, or hold memory outside its own address space.
"""

import errno
import platform
import struct
from collections.abc import Mapping, Sequence
from typing import Any

from divsearch.sandbox.settings import SandboxError

Calls = Mapping[str, tuple[int, int | None]]
Instruction = tuple[int, int, int, int]

# The audit architecture, and the column of the tables below.
MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
ALLOWED: Calls = {
    "access": (21, None),
    "alarm": (37, None),
    "brk": (12, 214),
    "clock_getres": (229, 114),
    "clock_gettime": (228, 113),
    "clock_nanosleep": (230, 115),
    "close": (3, 57),
    "dup": (32, 23),
    "dup2": (33, None),
    "dup3": (292, 24),
    "exit": (60, 93),
    "exit_group": (231, 94),
    "faccessat": (269, 48),
    "fcntl": (72, 25),
    "fstat": (5, 80),
    "futex": (202, 98),
    "getcwd": (79, 17),
    "getdents64": (217, 61),
    "getegid": (108, 177),
    "geteuid": (107, 175),
    "getgid": (104, 176),
    "getpid": (39, 172),
    "getrandom": (318, 278),
    "getrusage": (98, 165),
    "gettid": (186, 178),
    "gettimeofday": (96, 169),
    "getuid": (102, 174),
    "ioctl": (16, 29),
    "lseek": (8, 62),
    "lstat": (6, None),
    "madvise": (28, 233),
    "mmap": (9, 222),
    "mprotect": (10, 226),
    "mremap": (25, 216),
    "munmap": (11, 215),
    "newfstatat": (262, 79),
    "open": (2, None),
    "openat": (257, 56),
    "poll": (7, None),
    "ppoll": (271, 73),
    "pread64": (17, 67),
    "pselect6": (270, 72),
    "read": (0, 63),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "readv": (19, 65),
    "restart_syscall": (219, 128),
    "rseq": (334, 293),
    "rt_sigaction": (13, 134),
    "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139),
    "sched_getaffinity": (204, 123),
    "sched_yield": (24, 124),
    "set_robust_list": (273, 99),
    "setitimer": (38, 103),
    "sigaltstack": (131, 132),
    "stat": (4, None),
    "sysinfo": (99, 179),
    "times": (100, 153),
    "uname": (63, 160),
    "write": (1, 64),
    "writev": (20, 66),
}
SUPERVISOR_ONLY: Calls = {
    "clone": (56, 220),
    "kill": (62, 129),
    "prctl": (157, 167),
    "recvmsg": (47, 212),
    "sendto": (44, 206),
    "setsid": (112, 157),
    "wait4": (61, 260),
}
BARRED_IN_A_WORKSPACE: Calls = {
    "add_key": (248, 217),
    "bpf": (321, 280),
    "io_uring_setup": (425, 425),
    "keyctl": (250, 219),
    "mount": (165, 40),
    "mq_open": (240, 180),
    "msgget": (68, 186),
    "perf_event_open": (298, 241),
    "ptrace": (101, 117),
    "request_key": (249, 218),
    "semget": (64, 190),
    "setns": (308, 268),
    "shmget": (29, 194),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
}
X32_CALL = 0x40000000
PRLIMIT = (302, 261)
CLONE_THREAD = 0x10000

# Classic BPF over `struct seccomp_data`. A jump counts the instructions that it skips.
LOAD, IF_EQUAL, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
NUMBER, ARCHITECTURE, FIRST_ARGUMENT = 0, 4, 16
ALLOW = (RETURN, 0, 0, 0x7FFF0000)
DENY = (RETURN, 0, 0, 0x00050000 | errno.ENOSYS)


def sandbox_filter() -> bytes:
    """For the supervisor, whose children inherit it."""
    return _assembled(
        (LOAD, 0, 0, ARCHITECTURE),
        (IF_EQUAL, 1, 0, _machine()[0]),
        DENY,
        (LOAD, 0, 0, NUMBER),
        *_only_if(PRLIMIT, IF_EQUAL, 0),  # Its own limits, and not another's.
        *_listed({**ALLOWED, **SUPERVISOR_ONLY}, ALLOW, otherwise=DENY),
    )


def child_filter() -> bytes:
    """What each child adds. It is short because the kernel compiles it for every one."""
    return _assembled(
        (LOAD, 0, 0, NUMBER),
        *_only_if(SUPERVISOR_ONLY["clone"], IF_ANY_BIT, CLONE_THREAD),
        *_listed(SUPERVISOR_ONLY, DENY, otherwise=ALLOW),
    )


def workspace_filter() -> bytes:
    """Compilers need most calls. These reach the user's keys or the kernel, or outlast a run."""
    return _assembled(
        (LOAD, 0, 0, ARCHITECTURE),
        (IF_EQUAL, 1, 0, _machine()[0]),
        DENY,
        (LOAD, 0, 0, NUMBER),
        (IF_ANY_BIT, 0, 1, X32_CALL),
        DENY,
        *_listed(BARRED_IN_A_WORKSPACE, DENY, otherwise=ALLOW),
    )


def _machine() -> tuple[int, int]:
    if platform.machine() not in MACHINES:
        raise SandboxError(f"there is no system-call filter for {platform.machine()} processors")
    return MACHINES[platform.machine()]


def _only_if(call: Sequence[Any], test: int, operand: int) -> list[Instruction]:
    """Decides one call by its first argument."""
    is_other = (IF_EQUAL, 0, 4, call[_machine()[1]])
    return [is_other, (LOAD, 0, 0, FIRST_ARGUMENT), (test, 0, 1, operand), ALLOW, DENY]


def _listed(calls: Calls, verdict: Instruction, otherwise: Instruction) -> list[Instruction]:
    _, column = _machine()
    numbers = [number for row in calls.values() if (number := row[column]) is not None]
    tests = [(IF_EQUAL, len(numbers) - at, 0, number) for at, number in enumerate(numbers)]
    return [*tests, otherwise, verdict]


def _assembled(*program: Instruction) -> bytes:
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
