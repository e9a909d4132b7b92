"""The commands that open each guide, run on tiny models for a step or two."""

import re
import shlex
import shutil

import pytest

from tests.support.fixtures import BRIEF_WARMUP, SMALL_MAZES, json_lines
from tests.support.installing import ROOT

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SERVER = "http://localhost:8000/v1"
SHORT = {"sampling.max_tokens": 8}
ONE_STEP = {"train.steps": 1, "train.batch_size": 2} | SHORT
UNTAUGHT = ONE_STEP | {"train.format_steps": 0}
ON_THE_STARTER = {
    "preprocess": SMALL_MAZES,
    "train": BRIEF_WARMUP | ONE_STEP,
    "eval": BRIEF_WARMUP | SHORT,
}
STARTER_GUIDES = ["quickstart", "troubleshooting", "evaluation", "comparing", "bridges"]
OTHER_GUIDES = ["own-data", "training", "engines", "scaling", "vision", "code", "judges"]


def opening_commands(guide):
    """The first shell block, which must come before the first section."""
    opening = (ROOT / "docs" / f"{guide}.md").read_text(encoding="utf-8").partition("\n## ")[0]
    return re.search("```sh\n(.*?)```", opening, re.DOTALL)[1].replace("\\\n", "")


@pytest.mark.slow
def test_own_data_leads_from_its_spreadsheet_to_a_comparison(cli, unformatted):
    shutil.copytree(ROOT / "examples", "examples")
    commands = opening_commands("own-data").replace(SMOL, str(unformatted["model"]))
    commands = re.sub(r"--steps \d+", "--steps 1 --set train.format_lr=0.01", commands)
    for line in re.sub(r"max_tokens=\d+", "max_tokens=16", commands).splitlines():
        shown = cli(*shlex.split(line)[1:]).stdout
        shutil.rmtree("examples", ignore_errors=True)
    assert "best@3" in shown and "vpo" in shown
    assert json_lines("runs/slogans/metrics.jsonl")[0]["reward/brief"] > 0
