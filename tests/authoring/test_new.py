import json
import os
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.installing import fenced_commands, install_into

KINDS = {"task", "weight-sampler", "estimator", "search-strategy", "embedder", "engine"}


def test_the_examples_are_copied_and_a_changed_one_is_kept(cli):
    cli("examples")
    assert "EVOLVE-BLOCK-START" in Path("examples/circle_packing/program.py").read_text()
    Path("examples/tools/tools.py").write_text("mine")
    Path("examples/tools/shop.csv").unlink()
    assert "are kept: examples/tools/tools.py." in cli("examples").stderr
    assert Path("examples/tools/tools.py").read_text() == "mine"
    assert Path("examples/tools/shop.csv").exists()


def test_a_new_package_has_a_module_for_each_kind(cli):
    cli("plugins", "new", "my-idea")
    modules = [path for path in Path("my-idea/src").rglob("*.py") if path.stem != "__init__"]
    assert len(modules) == len(KINDS)
    for path in modules:
        classes = [own for own in runpy.run_path(str(path)).values() if isinstance(own, type)]
        assert "my-idea" in [getattr(own, "name", None) for own in classes]


@pytest.mark.slow
def test_a_new_package_installs_and_its_readme_uses_all_six_plugins(cli, monkeypatch):
    cli("plugins", "new", "my-idea")
    install_into(monkeypatch, "my-idea")
    listed = json.loads(cli("plugins", "list", "--json").stdout)
    assert {p["kind"] for p in listed if (p["name"], p["package"]) == ("my-idea",) * 2} == KINDS
    for command in fenced_commands("my-idea/README.md"):
        shown = cli(*shlex.split(command)[1:]).stdout
    assert "my-idea@3" in shown
    (run,) = Path("runs").iterdir()
    assert (run / "config.yaml").read_text().count("name: my-idea") == 4
    assert "taken" in cli("plugins", "new", "divsearch-my-idea", status=2).stderr


@pytest.mark.slow
def test_a_new_episode_keeps_its_contract_and_trains(cli, monkeypatch):
    cli("plugins", "new", "my-game", "--kind=episode")
    install_into(monkeypatch, "my-game")
    for command in fenced_commands("my-game/README.md"):
        cli(*shlex.split(command.replace("--steps 20", "--steps 1"))[1:])
    (result,) = Path("runs").glob("*/evals/*/result.json")
    assert json.loads(result.read_text())["counts"]["solved"] > 0


@pytest.mark.slow
def test_a_new_packages_own_tests_pass(cli):
    cli("plugins", "new", "divsearch-two", "--kind=sampler,embedder")
    source = Path("divsearch-two/src").resolve()
    assert sorted(p.stem for p in source.rglob("*.py")) == ["__init__", "embedder", "sampler"]
    path = os.pathsep.join([str(source), *sys.path])
    command = [sys.executable, "-m", "pytest", "divsearch-two"]
    assert b"2 passed" in subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path})


@pytest.mark.parametrize("name", ["../up", "My Idea", "9lives", "vpo", "tasks", "mine"])
def test_a_bad_or_used_name_is_refused(cli, name):
    Path("mine").mkdir()
    cli("plugins", "new", name, status=2)
    assert [path.name for path in Path().iterdir()] == ["mine"]
