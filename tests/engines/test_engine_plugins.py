"""An engine from outside: its contract, and its place in `eval`."""

import json
from pathlib import Path

import pytest

import divsearch
from divsearch.authoring.checks.contract import Broken
from divsearch.authoring.checks.engines import CONTRACT
from divsearch.engines.local.engine import LocalEngine
from tests.support.fixtures import json_lines

ECHO = """
import divsearch


class Echo(divsearch.Engine):
    name = "echo"
    is_remote = {is_remote}
    word: str = "a"

    def generate(self, requests, sampling, on_reply=None):
        open("calls", "a").write("x")
        return [[divsearch.Rollout(text=self.word) for _ in r.seeds{cut}] for r in requests]


@divsearch.hookimpl
def divsearch_engines():
    return [Echo]
"""


@pytest.fixture
def echo(cli, letters, tiny_llama):
    def run(*flags, is_remote=False, cut="", status=0):
        Path("echo.py").write_text(ECHO.format(is_remote=is_remote, cut=cut))
        model = "theirs" if is_remote else tiny_llama
        command = ("eval", model, f"--data={letters}", "--engine=echo", "--plugin=echo.py")
        return cli(
            *command, "--k=2", "--json", "--set=sampling.max_tokens=4", *flags, status=status
        )

    return run


def test_its_options_are_recorded_and_its_replies_cached_by_them(echo):
    result = json.loads(echo("--set=engine.word=bb").stdout)
    assert result["engine"] == {"name": "echo", "word": "bb"}
    assert {line["completion"] for line in json_lines(f"{result['path']}/samples.jsonl")} == {"bb"}
    echo("--set=engine.word=bb")
    assert Path("calls").read_text() == "x"
    echo()
    assert Path("calls").read_text() == "xx"


def test_an_edited_engine_is_asked_again(echo):
    echo()
    echo(cut="[:]")
    assert Path("calls").read_text() == "xx"


def test_a_remote_one_needs_no_files_and_is_asked_again(echo):
    for _ in range(2):
        assert json.loads(echo(is_remote=True).stdout)["engine"]["model"] == "theirs"
    assert Path("calls").read_text() == "xx"


def test_too_few_replies_are_refused(echo):
    assert "one reply for each seed" in echo(cut="[1:]", status=1).stderr


def changed(**fields):
    return lambda sampling, seeds: (sampling.model_copy(update=fields), seeds)


@pytest.mark.parametrize(
    ("check", "fault", "advice"),
    [
        ("shapes", lambda sampling, seeds: (sampling, seeds[:1]), "each of its seeds"),
        ("token limit", changed(max_tokens=9), "more than sampling.max_tokens"),
        ("stop strings", changed(stop=()), "sampling.stop"),
        ("seeds", lambda sampling, seeds: (sampling, range(len(seeds))), "its own seed"),
        ("sampling", changed(top_p=1), "sampling.top_p"),
        ("sampling", lambda s, seeds: changed(top_k=s.top_k or 40)(s, seeds), "own top-k"),
        ("log-probabilities", changed(temperature=1), "after temperature"),
    ],
)
def test_a_fault_fails_its_check(check, fault, advice):
    class Faulty(LocalEngine):
        def generate(self, requests, sampling, on_reply=None):
            asked = [divsearch.Request(r.messages, fault(sampling, r.seeds)[1]) for r in requests]
            return super().generate(asked, fault(sampling, [])[0], on_reply)

    CONTRACT.checks[check](LocalEngine)
    with pytest.raises(Broken, match=advice):
        CONTRACT.checks[check](Faulty)
