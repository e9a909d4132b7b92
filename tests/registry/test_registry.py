import json
import shutil
from pathlib import Path

import pytest

import divsearch
from divsearch.registry.plugin_files import gather_plugin_files
from divsearch.registry.registry import Registry
from tests.support.fixtures import LETTERS

HOOK = "import divsearch\n{}\n@divsearch.hookimpl\ndef divsearch_estimators():\n    return [Mine]\n"


def install(monkeypatch, package, source):
    """A distribution on the path, as pip would leave it."""
    site = Path(f"site-{package}").resolve()
    (site / f"{package}-1.2.dist-info").mkdir(parents=True)
    (site / f"{package}.py").write_text(source)
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.2\n",
        "entry_points.txt": f"[divsearch]\nmain = {package}\n",
    }
    for name, text in files.items():
        (site / f"{package}-1.2.dist-info" / name).write_text(text)
    monkeypatch.syspath_prepend(site)


def test_built_ins_of_every_kind_are_listed_and_documented(cli):
    listed = [
        p
        for p in json.loads(cli("plugins", "list", "--json").stdout)
        if p["package"] == "divsearch"
    ]
    assert {(plugin["kind"], plugin["name"]) for plugin in listed} >= {
        ("task", "maze"),
        *(("estimator", name) for name in ("grpo", "vpo", "mupo")),
        *(("weight-sampler", name) for name in ("dirichlet", "sobol")),
        *(("search-strategy", name) for name in ("best", "pass")),
        *(("embedder", name) for name in ("ngram", "openai", "sentence-transformers")),
    }
    assert all(plugin["summary"] for plugin in listed)
    assert all(option["description"] for plugin in listed for option in plugin["options"].values())
    assert "sampler=sobol" in cli("plugins", "list").stdout


def test_an_entry_point_brings_all_five_kinds(monkeypatch, cli):
    install(monkeypatch, "outside_letters", LETTERS.read_text())
    listed = json.loads(cli("plugins", "list", "--json").stdout)
    theirs = [plugin for plugin in listed if plugin["package"] == "outside_letters"]
    assert len({plugin["kind"] for plugin in theirs}) == 5
    assert {plugin["version"] for plugin in theirs} == {"1.2"}


@pytest.mark.parametrize(
    ("package", "source", "error"),
    [
        ("raising", "raise RuntimeError('no driver')", "no driver"),
        ("exiting", "raise SystemExit(3)", "SystemExit"),
        ("newer", "DIVSEARCH_INTERFACE = 2", "needs plugin interface 2"),
    ],
)
def test_a_broken_package_is_named_and_spoils_nothing(monkeypatch, cli, package, source, error):
    """User report 29."""
    install(monkeypatch, package, source)
    cli("--help")
    *_, aside = json.loads(cli("plugins", "list", "--json").stdout)
    assert (aside["package"], aside["version"]) == (package, "1.2") and error in aside["error"]
    assert "Set aside" in cli("plugins", "list").stdout
    cli("plugins", "check", package, status=1)
    cli("preprocess", "maze", "--split=test", "--set=task.test_size=1")
    assert f"of {package} failed to load" in cli("preprocess", "theirs", status=2).stderr


def test_a_clash_sets_aside_only_the_plugin_that_clashes(monkeypatch):
    classes = "class Mine(divsearch.Estimator): name = 'vpo'\nclass Other(Mine): name = 'other'"
    install(monkeypatch, "clashing", HOOK.format(classes).replace("[Mine]", "[Mine, Other]"))
    registry = Registry()
    packages = [registry.entries["estimator", name].package for name in ("vpo", "other")]
    assert packages == ["divsearch", "clashing"]
    assert [(aside.name, aside.package) for aside in registry.set_aside] == [("vpo", "clashing")]


def test_a_plugin_is_rebuilt_from_its_json():
    registry = Registry(gather_plugin_files([LETTERS]))
    spec = {"name": "vpo", "k": 4, "sampler": {"name": "corner", "component": 1}}
    built = registry.build(divsearch.Estimator, spec, "method")
    assert built.sampler.component == 1
    assert (
        registry.build(divsearch.Estimator, json.loads(json.dumps(built.spec())), "method") == built
    )
    with pytest.raises(divsearch.UsageError, match=r"method\.sampler\.component"):
        registry.build(divsearch.Estimator, {"name": "vpo", "sampler": {"component": 1}}, "method")


def test_a_file_reaches_only_the_registry_that_it_was_given_to():
    assert "letters" in Registry(gather_plugin_files([LETTERS])).names(divsearch.Task)
    assert "letters" not in Registry().names(divsearch.Task)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def broken(:", "SyntaxError"),
        ("import divsearch", "divsearch_tasks"),
        (HOOK.format("class Mine(divsearch.Estimator): pass"), "needs a line such as name"),
        (HOOK.format("class Mine: pass"), "subclasses of Estimator"),
        (HOOK.format("Mine = 1").replace("estimators", "estimator"), "unknown hook"),
        (
            HOOK.format("class Mine(divsearch.Task): name = 'x'").replace("estimators", "tasks"),
            "score",
        ),
    ],
)
def test_a_bad_plugin_file_says_what_to_change(cli, source, message):
    Path("mine.py").write_text(source)
    assert message in cli("plugins", "list", "--plugin", "mine.py", status=2).stderr


def test_stored_code_runs_only_if_it_is_trusted(letters, cli):
    shutil.copytree(letters, "theirs")
    Path("c.jsonl").write_text('{"id": "test-0", "completion": "abc"}')
    command = ["eval", "--data", "theirs", "--completions", "c.jsonl"]
    cli(*command)  # These bytes were passed to --plugin when the data was made.
    with Path("theirs/plugins/letters.py").open("a") as file:
        file.write("\nPath('ran').touch()\n")
    cli(*command)  # The user's own file is still where they named it, so that one runs.
    Path("theirs/plugins/origins.json").unlink()
    assert "--trust-code" in cli(*command, status=2).stderr
    cli(*command, "--plugin", LETTERS)
    assert not Path("ran").exists()
    cli(*command, "--trust-code")
    assert Path("ran").exists()
    cli(*command, status=2)
