"""Reading and interrupting real runs."""

from pathlib import Path

from divsearch.training.mixture import batch_for
from tests.support.fixtures import json_lines


def history(run):
    lines = json_lines(Path(run, "metrics.jsonl"))
    return [{key: value for key, value in line.items() if key != "seconds"} for line in lines]


def weights(run):
    return Path(run, "model", "model.safetensors").read_bytes()


def interrupt_at(monkeypatch, index):
    def interrupted(parts, options, step):
        if step.index == index:
            raise KeyboardInterrupt
        return batch_for(parts, options, step)

    monkeypatch.setattr("divsearch.training.batches.batch_for", interrupted)
