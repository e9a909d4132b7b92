"""Runs what needs a GPU within a time limit, and writes one report of it.

The status is 0 if every part passed on a GPU, 1 if a part failed or ran out of time, and 2 if
there is no GPU. Then the tests and a memory case run on the CPU instead.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "WANDB_MODE": "disabled"}
LINES_SHOWN, SECONDS_TO_WRITE = 120, 5
PASSED, FAILED, OUT_OF_TIME, NOT_RUN = "passed", "failed", "ran out of time", "not run"
NO_GPU = "torch sees no CUDA GPU here, so nothing in this report ran on one."


@dataclass(frozen=True)
class Part:
    title: str
    command: list[str] | None
    """None if it cannot run here."""
    share: float = 1.0
    """The most that it may take of the whole limit."""


@dataclass(frozen=True)
class Outcome:
    part: Part
    verdict: str
    seconds: float = 0.0
    output: str = ""


def module(*arguments):
    return [sys.executable, "-m", *arguments]


def parts(has_gpu):
    from tests.benchmarks.speed_work import ROWS

    tests = sorted(ROOT.glob("tests/*/test_*.py"))
    by_device = [str(t.relative_to(ROOT)) for t in tests if "ACCELERATORS" in t.read_text("utf-8")]
    chosen = ("-k", "cuda", "-m", "not download") if has_gpu else ("-k", "cpu")
    cases = ("gpu-weights", "gpu-lora") if has_gpu else ("weights",)
    where = "GPU" if has_gpu else "CPU"
    query = "--query-gpu=name,driver_version,memory.total,memory.used"
    rows = [name for name in ROWS if name.startswith("gpu-")]
    return [
        Part("Machine", module("divsearch", "doctor"), 0.1),
        *([Part("Driver", ["nvidia-smi", query, "--format=csv"], 0.05)] * has_driver()),
        Part(
            f"Tests on the {where}", module("pytest", "-q", "--tb=short", *chosen, *by_device), 0.4
        ),
        Part(f"Memory plan on the {where}", module("tests.benchmarks.memory_plan", *cases), 0.25),
        *(
            Part(
                f"Speed: {row}",
                module("tests.benchmarks.speed", row, "--json", "--steps=2") if has_gpu else None,
            )
            for row in rows
        ),
    ]


def has_driver():
    return shutil.which("nvidia-smi") is not None


def run(part, seconds):
    """Whatever the part has started ends with it."""
    if part.command is None or seconds <= 0:
        return Outcome(part, NOT_RUN if part.command is None else OUT_OF_TIME)
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        process = subprocess.Popen(
            part.command,
            cwd=ROOT,
            env=os.environ | OFFLINE | {"TMPDIR": folder, "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            verdict = FAILED if process.wait(seconds) else PASSED
        except subprocess.TimeoutExpired:
            verdict = OUT_OF_TIME
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output = Path(log.name).read_text(encoding="utf-8", errors="replace")
    return Outcome(part, verdict, time.monotonic() - began, output)


def markdown(outcomes, has_gpu):
    lines = ["# divsearch on a GPU", "", *([] if has_gpu else [f"**{NO_GPU}**", ""])]
    lines += [f"Commit: {commit()}", "", "| Part | Result | Seconds |", "|---|---|---|"]
    lines += [f"| {o.part.title} | {o.verdict} | {o.seconds:.0f} |" for o in outcomes]
    for outcome in outcomes:
        if shown := outcome.output.strip().splitlines()[-LINES_SHOWN:]:
            lines += ["", f"## {outcome.part.title}", "", "```", *shown, "```"]
    # A report is public, and a path may hold the user's name.
    return "\n".join(lines).replace(str(ROOT), ".").replace(f"{Path.home()}/", "~/") + "\n"


def commit():
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "describe", "--always", "--dirty"]
        return subprocess.check_output(command, cwd=ROOT, text=True, stderr=subprocess.PIPE).strip()
    return "unknown"


def report(chosen, has_gpu, file, limit, deadline):
    """The file is written after each part, so Ctrl-C keeps what has been found."""
    outcomes = []
    for part in chosen:
        left = deadline - SECONDS_TO_WRITE - time.monotonic()
        outcomes.append(run(part, min(left, part.share * limit)))
        file.write_text(markdown(outcomes, has_gpu), encoding="utf-8")
        print(f"{part.title}: {outcomes[-1].verdict}", flush=True)
    print(f"The report is in {file}.", *([] if has_gpu else [NO_GPU]))
    if any(outcome.verdict in (FAILED, OUT_OF_TIME) for outcome in outcomes):
        return 1
    return 0 if has_gpu else 2


def main():
    began = time.monotonic()
    parser = argparse.ArgumentParser(prog="scripts/test-gpu", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--minutes", type=float, default=8)
    arguments = parser.parse_args()
    try:
        import torch
    except ImportError:
        sys.exit("torch is not installed. Run scripts/setup first.")
    if not (has_gpu := torch.cuda.is_available()):
        print("torch sees no CUDA GPU here. Trying what a CPU can.", flush=True)
    limit = 60 * arguments.minutes
    sys.exit(report(parts(has_gpu), has_gpu, arguments.out, limit, began + limit))


if __name__ == "__main__":
    main()
