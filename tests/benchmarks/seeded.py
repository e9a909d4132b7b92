"""Seeded weights, metrics and evaluations of every method, to check that a change moves none.

python -m tests.benchmarks.seeded [--backend verl] > before.txt

Run it before and after the change, on one machine, and compare the two files.
"""

import argparse
import hashlib
import json
import os
import tempfile
from contextlib import chdir

import divsearch
from divsearch.core.console import muted
from tests.support.fixtures import BRIEF_STEPS, BRIEF_WARMUP, LETTERS, SMALL_MAZES
from tests.support.runs import history, weights

METHODS = ["grpo", "vpo", "mupo", "multi-rlvr", "max-at-k", "maxrl", "gdpo", "random-w"]
METHODS += ["goal-conditioned", "group-vpo"]
COMMON = {"train.lr": 1e-2, "engine.device": "cpu", "train.validate_every": 3}
RUNS = {method: (method, "ppo", {}) for method in METHODS} | {
    "dapo": ("grpo", "dapo", {"train.updates": 3, "train.entropy_bonus": 0.01}),
    "replay": ("mupo", "gspo", {"train.replay_share": 0.5}),
    "lora": ("vpo", "ppo", {"train.lora_rank": 4, "sampling.temperature": 0.8}),
}
SEARCHES = ["best@1", "best@3", "pass@3", "expected-best@3", "maj@3", "greedy"]


def digest(value):
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def record(name, method, loss, options, backend, metrics=SEARCHES, **arguments):
    options = COMMON | options | ({"embedder.name": "ngram"} if method == "mupo" else {})
    arguments |= {"gpus": 0} if backend == "verl" else {}
    divsearch.train(
        method, loss=loss, steps=4, seed=1, backend=backend, options=options, out=name, **arguments
    )
    found = divsearch.evaluate(name, metrics=metrics, n=6)["metrics"]
    rewards = " ".join(f"{line['reward']:.4f}" for line in history(name))
    print(name, digest(weights(name)), digest(history(name)), digest(found), rewards, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=", ".join([*RUNS, "maze"]))
    parser.add_argument("--backend", default="local")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    from tests.support.tiny_models import save_tiny_model

    with tempfile.TemporaryDirectory() as folder, chdir(folder), muted():
        os.environ["DIVSEARCH_CACHE"] = f"{folder}/cache"
        divsearch.preprocess("letters", out="letters", plugins=[LETTERS])
        divsearch.preprocess("maze", out="mazes", options=SMALL_MAZES)
        model = save_tiny_model(f"{folder}/llama")
        for name in arguments.runs or [*RUNS, "maze"]:
            if name == "maze":
                options = BRIEF_WARMUP | {"warmup.steps": 150, "train.batch_size": 4}
                metrics = [*SEARCHES, "evolve@12"]
                record(name, "vpo", "ppo", options, arguments.backend, metrics, data="mazes")
            else:
                method, loss, options = RUNS[name]
                options = BRIEF_STEPS | options
                record(name, method, loss, options, arguments.backend, data="letters", model=model)


if __name__ == "__main__":
    main()
