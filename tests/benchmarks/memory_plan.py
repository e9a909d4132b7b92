"""The memory plan beside the measured peak of two real steps.

python -m tests.benchmarks.memory_plan [CASE]... [--json]

On a CPU the peak is the growth of the process's resident memory,
with glibc told to return freed blocks, and on a GPU it is torch's own count. The plan's allowance
for the libraries is left out. A `verl` case, which needs that extra, is one CPU rank's update.
"""

import argparse
import ctypes
import gc
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

import divsearch
from divsearch.core.console import muted
from divsearch.core.environment import VERL
from divsearch.training.verl.processes import ON_A_CPU
from tests.benchmarks import speed_work

ROOT = Path(__file__).parents[2]
TOLERANCE, RESULTS = 0.2, "results.json"
SHAPES = speed_work.SHAPES | {
    name: {
        "model_type": kind,
        "vocab_size": vocabulary,
        "hidden_size": hidden,
        "intermediate_size": 3 * hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": hidden // 32,
        "num_key_value_heads": hidden // 64,
        "head_dim": 32,
    }
    for name, kind, vocabulary, hidden, layers in (
        ("wide", "llama", 49152, 256, 4),
        ("deep", "qwen3", 2048, 128, 12),
        ("middling", "llama", 2048, 256, 6),
    )
}
CHECKPOINTING, LORA = {"train.gradient_checkpointing": True}, {"train.lora_rank": 16}


@dataclass(frozen=True)
class Case:
    shape: str
    prompt_tokens: int
    reply_tokens: int
    options: dict = field(default_factory=dict)
    prompts: int = 2


CASES = {
    "weights": Case("wide", 32, 8),
    "lora": Case("wide", 128, 16, LORA),
    "activations": Case("deep", 512, 32, {"train.updates": 2}),
    "kept-products": Case("middling", 512, 16),
    "checkpointing": Case("deep", 1024, 16, CHECKPOINTING),
    "plain-path": Case("deep", 128, 8, {"engine.share_prompt": False}),
    "cache": Case("deep", 16, 48, CHECKPOINTING | {"train.micro_batch_tokens": 400}, prompts=12),
    "bfloat16": Case("deep", 384, 8, {"engine.precision": "bfloat16"}),
    "verl-weights": Case("wide", 48, 16, CHECKPOINTING | {"train.micro_batch_tokens": 512}),
    "verl-activations": Case("deep", 448, 64, CHECKPOINTING | {"train.micro_batch_tokens": 4096}),
    "gpu-lora": Case("SmolLM2-135M", 2048, 64, LORA | CHECKPOINTING, prompts=8),
    "gpu-weights": Case("SmolLM2-135M", 1024, 128, prompts=8),
}


def can_run(name):
    if name.startswith("verl"):
        return not VERL.problem()
    return torch.cuda.is_available() or not name.startswith("gpu")


def resident(key):
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(next(line.split()[1] for line in lines if line.startswith(key)))


def peak_of(work, on_gpu):
    gc.collect()
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    work()
    return resident("VmHWM") - before


def request(case, folder, device):
    data = {"task.count": case.prompts + 1, "task.tokens": case.prompt_tokens}
    divsearch.preprocess("noise", out=f"{folder}-data", plugins=[speed_work.__file__], options=data)
    options = {"train.batch_size": case.prompts, "train.group_size": 8, "train.format_steps": 0}
    options |= {"sampling.max_tokens": case.reply_tokens, "engine.device": device}
    return {
        "data": f"{folder}-data",
        "model": case.shape,
        "steps": 2,
        "out": folder,
        "options": options | case.options,
    }


def verl_updates(case):
    from divsearch.core.rollout import Rollout
    from tests.verl.one_rank import batch_of, engine_on_one_rank, replies_loss

    engine = engine_on_one_rank(case.shape)
    rollout = Rollout(text="", prompt=[1] * case.prompt_tokens, tokens=(2,) * case.reply_tokens)
    limit = case.options["train.micro_batch_tokens"]
    _, batch = batch_of([rollout] * 8 * case.prompts, limit, 1.0, entropy=False)
    with engine.eval_mode():
        engine.infer_batch(batch_of([rollout], limit, 1.0)[1])
    for _ in range(2):
        with engine.train_mode():
            engine.train_batch(batch, replies_loss)


def measure(name):
    """A small run goes first, so that every library has loaded."""
    case, on_gpu = CASES[name], name.startswith("gpu")
    small = replace(case, shape="small", prompt_tokens=4, reply_tokens=2, prompts=2)
    tiny = {"vocab_size": 300, "num_hidden_layers": 1}
    speed_work.SHAPES |= SHAPES | {"small": SHAPES["deep"] | tiny}
    for shape in ("small", case.shape):
        if not Path(shape).exists():
            speed_work.save_model(shape, shape)
    device = "cuda" if on_gpu else "cpu"
    asked = request(case, name, device)
    if name.startswith("verl"):
        return measure_verl(case, small, asked)
    plan = divsearch.train("grpo", backend="local", dry_run=True, **asked)["memory"]
    divsearch.train("grpo", backend="local", **request(small, f"before-{name}", device))
    found = peak_of(lambda: divsearch.train("grpo", backend="local", **asked), on_gpu)
    return {"planned": plan["peak_bytes"] - plan["learning"]["other"], "measured": found}


def measure_verl(case, small, asked):
    from divsearch.training.verl import launcher

    launcher.resolved_configuration = launcher.compose  # With no second process to check it.
    asked["options"]["train.kl"] = 0
    plan = divsearch.train("grpo", backend="verl", dry_run=True, **asked)["memory"]["learning"]
    served = Path(case.shape, "model.safetensors").stat().st_size
    verl_updates(small)
    found = peak_of(lambda: verl_updates(case), on_gpu=False)
    return {"planned": sum(plan.values()) - plan["other"] - served, "measured": found}


def run(names):
    """In another process, since glibc and veRL read their variables only once."""
    variables = {"MALLOC_MMAP_THRESHOLD_": "32768", "MALLOC_TRIM_THRESHOLD_": "1048576"}
    variables |= {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    variables |= ON_A_CPU | {"GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "tests.benchmarks.memory_plan", "--here", *names]
        subprocess.run(command, cwd=folder, env=os.environ | variables, stdout=2, check=True)
        return json.loads(Path(folder, RESULTS).read_text())


def reported(name):
    with muted():
        found = measure(name)
    found["error"] = found["planned"] / found["measured"] - 1
    print(
        f"{name}: planned {found['planned'] / 2**20:,.0f} MiB, measured "
        f"{found['measured'] / 2**20:,.0f} MiB ({found['error']:+.0%})",
        flush=True,
    )
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not (names := list(filter(can_run, arguments.cases or CASES))):
        sys.exit("None of these cases can run here.")
    if arguments.here:
        Path(RESULTS).write_text(json.dumps({name: reported(name) for name in names}))
        return
    results = run(names)
    if arguments.json:
        print(json.dumps(results, indent=2))
    sys.exit(any(abs(found["error"]) > TOLERANCE for found in results.values()))


if __name__ == "__main__":
    main()
