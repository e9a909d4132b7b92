"""Starting a sandbox's supervisor under bubblewrap."""

import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from divsearch.sandbox import interpreter
from divsearch.sandbox.settings import SandboxError

NOBODY = 65534
SYSTEM_PATHS = ("/usr/lib", "/usr/lib64", "/lib", "/lib64", "/etc/ld.so.cache")
ISOLATION = (
    *("--unshare-all", "--unshare-user", "--hostname", "sandbox", "--cap-drop", "ALL"),
    *("--as-pid-1", "--die-with-parent", "--new-session", "--chdir", "/"),
)


@cache
def is_root() -> bool:
    """The machine's own root, and not a user who is only called that in a rootless container."""
    return os.geteuid() == 0 and Path("/proc/self/uid_map").read_text().split()[:2] == ["0", "0"]


@cache
def counts_threads() -> bool:
    """Before Linux 5.14, a limit on threads would count all of the user's, outside as well."""
    return tuple(map(int, re.findall(r"\d+", platform.release())[:2])) >= (5, 14)


def start(control: int, packages: tuple[str, ...]) -> tuple["subprocess.Popen[bytes]", int | None]:
    """The bubblewrap process, and the supervisor's process id unless bubblewrap failed."""
    return launch(control, [*_mounts(packages), *interpreter.command("/")], {})


def launch(
    control: int, arguments: Sequence[str], environment: Mapping[str, str]
) -> tuple["subprocess.Popen[bytes]", int | None]:
    """`arguments` are the mounts, and then the command."""
    if sys.platform != "linux":
        raise SandboxError("bubblewrap runs only on Linux")
    if (executable := shutil.which("bwrap")) is None:
        raise SandboxError("bubblewrap is not installed: there is no `bwrap` on the PATH")
    with ExitStack() as stack:
        # bubblewrap reports the supervisor's id on one pipe, and under root waits on the other.
        report, reporting, waiting, go_on = (
            stack.enter_context(os.fdopen(end, mode, buffering=0))
            for _ in range(2)
            for end, mode in zip(os.pipe(), ("rb", "wb"), strict=True)
        )
        options, passed = ["--info-fd", str(reporting.fileno())], [reporting.fileno()]
        if is_root():
            options += ["--userns-block-fd", str(waiting.fileno())]
            options += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
            passed.append(waiting.fileno())
        process = subprocess.Popen(
            [executable, *ISOLATION, *options, *arguments],
            stdin=control,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=environment,
            pass_fds=passed,
            start_new_session=True,
        )
        reporting.close()
        info = report.read()
        supervisor = json.loads(info)["child-pid"] if info else None
        if supervisor and is_root():
            _map_nobody(supervisor, process)
        go_on.close()
    return process, supervisor


def _map_nobody(supervisor: int, process: "subprocess.Popen[bytes]") -> None:
    """Left alone, bubblewrap only renames root, who still owns files and is past every limit on
    processes. With a second user in the namespace, the supervisor can really stop being root."""
    try:
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{supervisor}/{name}").write_text(f"0 0 1\n{NOBODY} {NOBODY} 1\n")
    except OSError as error:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        raise SandboxError(f"root cannot become the user {NOBODY} ({error.strerror})") from error


@cache
def _mounts(packages: tuple[str, ...]) -> list[str]:
    """Libraries and nothing else, all read-only."""
    options: list[str] = []
    made = {Path("/")}

    def bind(source: Path, target: Path | None = None) -> None:
        target = target or source
        # bubblewrap would make the parents itself, readable by root alone.
        for parent in reversed(target.parents):
            if parent not in made:
                options.extend(["--dir", str(parent)])
                made.add(parent)
        options.extend(["--ro-bind", str(source), str(target)])

    system = [Path(name) for name in SYSTEM_PATHS]
    for path in dict.fromkeys([*system, *interpreter.library_folders(), interpreter.EXECUTABLE]):
        if path.is_symlink() and path.is_dir():
            options += ["--symlink", str(path.resolve()), str(path)]
        elif path.exists():
            bind(path)
    hidden = [str(folder) for folder in interpreter.site_folders()]
    for folder in hidden:
        options += ["--tmpfs", folder]
    for path in interpreter.package_paths(packages):
        bind(path)
    bind(interpreter.GUEST, Path("/guest"))
    options += ["--dir", "/dev", "--dev-bind", os.devnull, os.devnull]
    for folder in [*hidden, "/"]:
        options += ["--remount-ro", folder]
    for name, value in interpreter.ENVIRONMENT.items():
        options += ["--setenv", name, value]
    return options
