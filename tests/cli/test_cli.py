import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml

from divsearch.cli.main import app
from tests.support.fixtures import BRIEF_WARMUP, LETTERS, SMALL_MAZES, sets, write_json_lines
from tests.support.tiny_models import save_tiny_model

HEAVY = {"torch", "transformers", "sentence_transformers"}


def imports_of(*arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_light_commands_never_import_torch():
    assert not imports_of("-m", "divsearch", "--help") & {*HEAVY, "numpy", "pydantic"}
    write_json_lines("c.jsonl", [{"id": "0", "completion": "DOWN"}])
    commands = [
        ["plugins", "list"],
        ["preprocess", "maze", *sets(SMALL_MAZES)],
        ["eval", "--completions", "c.jsonl"],
    ]
    imported = imports_of(
        "-c",
        "import divsearch, divsearch.cli.main as cli\n"
        f"for words in {commands}: assert not cli.app(words, standalone_mode=False)\n"
        "divsearch.advantages('vpo', [0, 1])",
    )
    assert "numpy" in imported and list(Path().rglob("samples.jsonl"))
    assert not imported & HEAVY


def test_the_three_commands_pick_the_obvious_and_say_so(cli):
    assert cli("preprocess", "maze", *sets(SMALL_MAZES)).stdout == ""
    trained = cli("train", "--method", "mupo", "--steps", "3", *sets(BRIEF_WARMUP))
    for phrase in (
        "data/maze",
        "the starter",
        "Backend: local",
        "computed once",
        "no signal",
        "entropy",
    ):
        assert phrase in trained.stderr
    evaluated = cli("eval", "--metric", "best@k")
    assert "the latest" in evaluated.stderr
    for phrase in ("best@1 ", "best@30", "reward-diversity", "baseline", "ceiling", "unparsed"):
        assert phrase in evaluated.stdout


@pytest.mark.slow
def test_json_stands_alone_even_when_a_plugin_prints(cli, tiny_llama):
    Path("loud.py").write_text(LETTERS.read_text() + "\nprint('hello')\n")
    short = ["--set=sampling.max_tokens=3", "--json"]
    assert (
        json.loads(cli("preprocess", "letters", "--plugin=loud.py", "--json").stdout)["format"] == 1
    )
    run = json.loads(cli("train", "--method=running-mean", f"--model={tiny_llama}", *short).stdout)
    Path("loud.py").unlink()
    results = json.loads(cli("eval", run["path"], tiny_llama, "--k=1,2", *short).stdout)
    assert [result["label"] for result in results] == [Path(run["path"]).name, "llama"]


def test_a_dry_run_prints_the_settings_and_writes_nothing(cli, mazes, monkeypatch):
    monkeypatch.setenv("DIVSEARCH_CACHE", "cache")
    printed = cli("train", "--method=vpo", f"--data={mazes}", "--set=method.alpha=0.5", "--dry-run")
    assert yaml.safe_load(printed.stdout)["method"]["alpha"] == 0.5
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_a_terminal_gets_a_live_display(cli, mazes, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    shown = cli(
        "train", "--method=grpo", f"--data={mazes}", "--steps=2", *sets(BRIEF_WARMUP)
    ).stderr
    for phrase in ("━", "2/2", "reward", "diversity", "entropy", "truncated", "no signal"):
        assert phrase in shown


@pytest.mark.parametrize(
    ("command", "cause", "fix"),
    [
        ("preprocess mase", "Unknown task 'mase'", "Did you mean 'maze'"),
        ("preprocess maze --set task.sise=5", "task.sise", "Did you mean 'task.size'"),
        ("preprocess maze --source nowhere.jsonl", "does not exist", "--source"),
        ("preprocess maze --holdout 20", "--holdout cannot be 20", "between 0 and 1"),
        ("train --method vpo", "no prepared data", "divsearch preprocess"),
        ("train --method vpo --data nowhere", "no prepared data at nowhere", "--data"),
        ("train DATA", "No method", "grpo, vpo, group-vpo"),
        ("train --resume", "no run to resume", "--method"),
        ("train DATA --method vop", "Unknown method 'vop'", "Did you mean 'vpo'"),
        ("train DATA --method vpo --set train.lrr=1", "train.lrr", "Did you mean 'train.lr'"),
        ("train DATA --method vpo --set method.sampler=sobel", "'sobel'", "Did you mean 'sobol'"),
        ("train DATA --method vpo --set train.group_size=1", "train.group_size cannot", "2"),
        ("train DATA --method vpo --set sampling.temperature=0", "temperature 0", "above 0"),
        ("train DATA --method vpo --steps 1 --epochs 1", "steps and epochs", "Change one"),
        ("train DATA --method vpo --set engine.device=cuda:99", "not present", "cpu"),
        ("train DATA --method vpo --backend slurm", "Unknown backend 'slurm'", "local"),
        ("train DATA --method vpo --recipe stater", "Unknown recipe", "Did you mean 'starter'"),
        ("train DATA --method mupo --set train.group_size=8", "need 9", "train.group_size"),
        ("train DATA --method mupo --set embedder.model=./no", "./no does not", "embedder.model"),
        ("train DATA --method vpo --model ./nowhere", "does not exist", "--model"),
        ("train DATA --method vpo --model runs/vop", "runs/vop does not exist", "--model"),
        ("train DATA --method vpo --model SHORT", "too long", "longer context"),
        ("train DATA --method vpo --set sampling.max_tokens=9999", "too long", "max_tokens to"),
        ("eval DATA SHORT", "too long", "longer context"),
        ("eval DATA --n 4 --k 5", "k = 5 is beyond the pool", "raise --n to 5"),
        ("eval DATA --n 4 --answers 3 --metric best@13", "12 answers", "raise --n to 5"),
        ("eval DATA --metric bset@3", "Unknown search strategy", "Did you mean 'best'"),
        ("eval DATA --metric best", "no usable k", "best@k"),
        ("eval DATA --k 1,x", "cannot be '1,x'", "ks of a curve"),
        ("eval DATA --split dev", "'dev'", "'validation'"),
        ("eval DATA --set train.lr=1", "Unknown key 'train.lr'", "sampling"),
        ("eval DATA --completions nowhere.jsonl", "cannot be read", "Check the path"),
    ],
)
def test_a_mistake_gets_one_message_before_any_work(
    cli, mazes, short_model, monkeypatch, command, cause, fix
):
    """User reports 3 and 9 are among these."""
    monkeypatch.setenv("DIVSEARCH_CACHE", "cache")
    names = {"DATA": f"--data={mazes}", "SHORT": short_model}
    result = cli(*(names.get(word, word) for word in command.split()), status=2)
    message = result.stderr.splitlines()[-1]
    assert result.stderr.count("Error:") == 1 and message.startswith("Error:")
    assert cause in message and fix in message
    assert result.stdout == ""
    assert not list(Path().iterdir())


@pytest.fixture(scope="module")
def short_model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("short"), max_position_embeddings=64)


@pytest.mark.slow
def test_a_hub_model_that_cannot_be_had_gets_one_message(mazes):
    command = [
        sys.executable,
        "-m",
        "divsearch",
        "train",
        "--method=vpo",
        f"--data={mazes}",
        "--model=no/such",
    ]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"HF_HUB_OFFLINE": "1"}
    )
    assert done.returncode == 2
    assert done.stderr.startswith("Error: The model 'no/such' was not found")
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.slow
def test_every_one_value_flag_is_refused_when_given_twice(cli):
    root = typer.main.get_command(app)
    commands = {(name,): command for name, command in root.commands.items()}
    commands |= {
        ("plugins", name): own for name, own in commands.pop(("plugins",)).commands.items()
    }
    tried = set()
    for words, command in commands.items():
        for flag in command.params:
            if flag.param_type_name == "option" and not (flag.multiple or flag.is_flag):
                said = cli(*words, flag.opts[0], "1", f"{flag.opts[0]}=2", status=2).stderr
                assert f"{flag.opts[0]} takes one value" in said
                tried.add((words[0], flag.opts[0]))
    assert {("sweep", "--data"), ("train", "--method"), ("eval", "--seed")} <= tried


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["preprocess", "my quiz.csv"], "preprocess qa --source 'my quiz.csv'"),
        (["preprocess", "qa", "--source=my quiz.csv"], "Row 1, the likeliest header, has 'Frage'"),
        (["plugins", "check", "my quiz.csv"], "has no plugins"),
        (["train", "--method=vpo", "--recipe=vpo-musique"], "the task 'maze', not 'musique'"),
    ],
)
def test_a_newcomers_mistake_is_named(cli, mazes, command, message):
    Path("my quiz.csv").write_text("Frage;Antwort\n1 + 2?;3,0\n2 + 2?;4\n")
    assert message in cli(*command, *["--data", mazes] * (command[0] == "train"), status=2).stderr
