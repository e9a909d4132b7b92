"""The share of a step that VPO's and MUPO's own work takes, with SmolLM2-135M on the maze.

python -m tests.benchmarks.overhead
"""

import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import divsearch
from divsearch.store.run_folder import RunFolder
from divsearch.training import loop

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Short replies and no KL term make the rest of a step as cheap as it is likely to be.
OPTIONS = {"train.batch_size": 2, "train.kl": 0, "train.lr": 1e-6, "sampling.max_tokens": 48}
OWN = {"vpo": {}, "mupo": {"embedder.model": "sentence-transformers/all-MiniLM-L6-v2"}}


def measure(method):
    """(the method's seconds, the step's, the share of silent groups), at the second step."""
    estimate, seconds = loop.with_advantages, []

    def timed(*arguments):
        started = time.perf_counter()
        found = estimate(*arguments)
        seconds.append(time.perf_counter() - started)
        return found

    with mock.patch.object(loop, "with_advantages", timed):
        run = divsearch.train(method, model=MODEL, steps=2, options=OPTIONS | OWN[method])
    line = RunFolder(Path(run["path"])).history()[-1]
    return seconds[-1], line["seconds"], line["no_signal"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DIVSEARCH_HOME"] = folder
        divsearch.preprocess("maze")
        for method in OWN:
            own, step, silent = measure(method)
            print(
                f"{method}: {own:.3f} s of {step:.1f} s adds {own / (step - own):.2%}, "
                f"with no update from {silent:.0%} of the groups"
            )
