"""A user's project: a spreadsheet, a reward that has a neighbour and a word list, and a model."""

from pathlib import Path

from safetensors.torch import load_file, save_file

import divsearch
from tests.support.tiny_models import save_tiny_model

REWARD = """
from pathlib import Path

from helper import share


def score(answer, row):
    liked = (Path(__file__).parent / "liked.txt").read_text()
    return {{"liked": {scale} * share(answer, liked), "digits": share(answer, "0123456789")}}
"""
HELPER = "def share(text, letters):\n    return sum(c in letters for c in text) / {length}\n"
LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
OPTIONS = {"sampling.max_tokens": 6, "train.lr": 1e-2, "train.format_steps": 0}
OPTIONS |= {"train.batch_size": 2, "train.group_size": 4, "engine.threads": 1}
INPUTS = ("r.py", "helper.py", "liked.txt", "tiny", "data")


def write(name, version=0):
    """One of `INPUTS`, in the working folder."""
    if name == "tiny":
        file = save_tiny_model(Path(name)) / "model.safetensors"
        tensors = load_file(file)
        tensors["model.norm.weight"][3] += version  # One number, which no sample of them need hold.
        save_file(tensors, file, {"format": "pt"})
    elif name == "data":
        rows = (f"q{n},What is thing {n + 100 * version} called?\n" for n in range(12))
        Path("q.csv").write_text("id,question\n" + "".join(rows))
        divsearch.preprocess(
            "qa", source="q.csv", holdout=0.25, reward="r.py:score", overwrite=True
        )
    else:
        texts = {
            "r.py": REWARD.format(scale=1 / (1 + version)),
            "liked.txt": LETTERS[3 * version :],
        }
        Path(name).write_text(texts.get(name) or HELPER.format(length=6 + version))


def make_project(versions=None):
    for name in INPUTS:
        write(name, (versions or {}).get(name, 0))


def train(out, method="grpo", options=None, **flags):
    flags = {"model": "tiny", "steps": 1} | flags
    return divsearch.train(method, out=out, options=OPTIONS | (options or {}), **flags)


def sweep(options=None, **flags):
    flags = {"methods": "grpo", "model": "tiny", "steps": 1, "metrics": "best@2"} | flags
    return divsearch.sweep(options=OPTIONS | (options or {}), **flags)
