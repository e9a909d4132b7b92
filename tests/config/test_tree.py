"""What holds of every command's settings, because they share one tree."""

import json
from pathlib import Path

import pytest

import divsearch
from divsearch.config.identity import default_folder, differences, experiment_hash
from divsearch.store.run_folder import RunConfig
from tests.support.fixtures import BRIEF_WARMUP, sets


@pytest.fixture
def config(letters, tiny_llama):
    def resolve(method="vpo", **arguments):
        run = divsearch.train(method, data=letters, model=tiny_llama, dry_run=True, **arguments)
        return run["config"]

    return resolve


@pytest.mark.parametrize(
    "newer", ["train.mask_truncated", "sampling.top_k", "method.centred", "engine.precision"]
)
def test_a_new_option_changes_no_runs_identity(config, newer):
    fields, (section, key) = config(), newer.split(".")
    before = fields | {section: {k: v for k, v in fields[section].items() if k != key}}
    old, new = RunConfig(**before), RunConfig(**fields)
    assert default_folder(old) == default_folder(new) and not differences(old, new)
    assert experiment_hash(old) == experiment_hash(new)


@pytest.mark.parametrize(
    "changed",
    [
        {"train.mask_truncated": True},
        {"method.sampler": "dirichlet"},
        {"method.alpha": 2},
        {"sampling.chat_template_args.x": 0},
        {"train.dual_clip": None},
    ],
    ids=str,
)
def test_a_setting_off_its_default_makes_another_experiment(config, changed):
    usual, other = RunConfig(**config()), RunConfig(**config(options=changed))
    assert experiment_hash(usual) != experiment_hash(other) and differences(usual, other)


def test_other_data_makes_another_experiment_and_moved_data_does_not(config):
    fields = config()
    usual, moved, other = (
        RunConfig(**fields | {"data": fields["data"] | change})
        for change in ({}, {"path": "elsewhere"}, {"hash": "0" * 64})
    )
    assert experiment_hash(moved) == experiment_hash(usual) != experiment_hash(other)
    assert default_folder(moved) == default_folder(usual) != default_folder(other)


def test_null_turns_the_dual_clip_off_and_leaves_other_settings_to_the_loss(config):
    train = config(options={"train.dual_clip": None, "train.kl": None})["train"]
    assert (train["dual_clip"], train["kl"]) == (None, 1e-3)
    assert config()["train"]["dual_clip"] == 3


def test_a_number_in_e_notation_is_a_number_wherever_it_is_typed(cli, letters, server):
    Path("r.yaml").write_text("eval: {engine: {extra_body: {typical_p: 9e-1, user: '1e5'}}}")
    typed = sets({"engine.extra_body.min_p": "5e-2", "engine.extra_body.tag": "v1e5"})
    cli("eval", f"--data={letters}", f"--base-url={server.url}", "--k=1", "--recipe=r.yaml", *typed)
    sent = server.samples[0].body
    assert [sent[key] for key in ("min_p", "typical_p", "user", "tag")] == [
        0.05,
        0.9,
        "1e5",
        "v1e5",
    ]


def test_a_recipe_may_use_anchors(config):
    Path("r.yaml").write_text(
        """
x-warm: &warm {temperature: 0.7, top_p: 0.9}
sampling: &own {<<: *warm, top_p: 0.8}
eval: {sampling: {<<: *own}}
"""
    )
    fields = config(recipe="r.yaml")
    assert fields["eval"]["sampling"] == {"temperature": 0.7, "top_p": 0.8}
    assert (fields["sampling"]["temperature"], fields["sampling"]["top_p"]) == (0.7, 0.8)


def test_warmup_makes_the_starter_that_its_recipe_would_train(cli, mazes):
    Path("r.yaml").write_text(json.dumps(BRIEF_WARMUP | {"warmup.steps": 7}))
    made = json.loads(cli("warmup", f"--data={mazes}", "--recipe=r.yaml", "--json").stdout)
    planned = divsearch.train("vpo", data=mazes, recipe="r.yaml", dry_run=True)["config"]
    assert made["warmup"] == planned["warmup"] and made["warmup"]["steps"] == 7


def test_evals_flags_are_settings_too(cli, letters, server):
    cli(
        "eval",
        f"--data={letters}",
        f"--base-url={server.url}",
        *sets({"eval.k": 2, "eval.limit": 1}),
    )
    assert len(server.samples) == 2
