from pathlib import Path
from textwrap import dedent

import pytest

import divsearch
from tests.support.program_mutator import LINE, LINE_EVALUATOR, nudging
from tests.support.servers import for_samples


@pytest.fixture
def project():
    """Writes files into the folder `project`, which starts with a program and its evaluator."""

    def write(**files):
        for name, text in files.items():
            path = Path("project", name if "." in name else f"{name}.py")
            path.parent.mkdir(exist_ok=True)
            path.write_text(dedent(text))

    write(program=LINE, evaluator=LINE_EVALUATOR)
    return write


@pytest.fixture
def evolve(project, server):
    server.script = for_samples(nudging)

    def run(budget=None, options=None, **flags):
        flags = {"base_url": server.url, "out": "out"} | flags
        files = ("project/program.py", "project/evaluator.py")
        return divsearch.evolve(*files, budget=budget, options=options, **flags)

    return run
