import re
from pathlib import Path

import pytest
from rich.console import Console

import divsearch
from divsearch.report.exports import finding, wide_for_terminal
from divsearch.report.labels import run_labels
from divsearch.report.plots import over_seeds
from divsearch.store.run_folder import RunConfig


@pytest.mark.parametrize(
    ("runs", "labels"),
    [
        ([("grpo", {}), ("vpo", {}), ("mupo", {})], ["grpo", "vpo", "mupo"]),
        ([("grpo", {}), ("vpo", {"options": {"method.alpha": 3}})], ["grpo", "vpo"]),
        (
            [("vpo", {}), ("vpo", {"options": {"method.sampler": "dirichlet"}})],
            ["vpo, sampler=sobol", "vpo, sampler=dirichlet"],
        ),
        ([("grpo", {}), ("grpo", {"loss": "gspo"})], ["grpo, loss=ppo", "grpo, loss=gspo"]),
        ([("grpo", {"steps": 2}), ("vpo", {"steps": 3})], ["grpo, steps=2", "vpo, steps=3"]),
        (
            [("grpo", {"label": "Ours"}), ("grpo", {"options": {"train.kl": 0}})],
            ["Ours", "grpo, kl=0.0"],
        ),
    ],
)
def test_a_run_is_labelled_by_what_sets_it_apart(letters, tiny_llama, runs, labels):
    configs = [
        RunConfig(
            **divsearch.train(m, data=letters, model=tiny_llama, dry_run=True, **own)["config"]
        )
        for m, own in runs
    ]
    assert run_labels(configs) == labels


def test_the_finding_names_the_leader_at_each_end_and_its_certainty(answered):
    steady = answered("steady", [["yes"] * 3] * 20 + [["no"] * 3] * 20)
    varied = answered("varied", [["yes", "no", "no"]] * 40)
    assert finding(divsearch.compare(steady, varied)) == (
        "varied has the highest best@3, 1.000: 0.500 above steady's, which is clear for these two "
        "models, though not yet for their methods; at best@1, steady leads varied, within the "
        "noise."
    )
    close = answered("close", [["yes"] * 3] * 19 + [["no"] * 3] * 21)
    assert finding(divsearch.compare(steady, close)).endswith("close's, which is within the noise.")


def test_the_finding_measures_the_lead_over_the_runner_up(answered):
    weak, good, better = (
        answered(name, [["yes"]] * right + [["no"]] * (40 - right))
        for name, right in (("weak", 2), ("good", 30), ("better", 31))
    )
    assert finding(divsearch.compare(weak, good, better)) == (
        "better has the highest best@1, 0.775: 0.025 above good's, which is within the noise."
    )
    narrow = divsearch.compare(good, better)
    narrow["leads"]["best@1"]["value"] = 0.0004
    assert "less than 0.001 above good's" in finding(narrow)
    twin = answered("twin", [["no"]] * 10 + [["yes"]] * 30)
    assert finding(divsearch.compare(weak, good, twin)).endswith("0.750: the same as twin's.")


def test_the_wide_table_fits_a_terminal_and_leaves_out_a_full_pass_rate(answered):
    folders = [answered(f"right {n}", [["yes"] * n + ["no"] * (30 - n)] * 5) for n in (1, 2)]
    console = Console(width=80, record=True)
    console.print(wide_for_terminal(divsearch.compare(*folders)))
    shown = console.export_text()
    assert "Left out, as 1 for every run: pass@30." in shown
    rows = [line for line in shown.splitlines() if line.startswith("right 1  ")]
    assert sum(len(re.findall(r"\d ± \d", row)) for row in rows) == 8


@pytest.mark.parametrize(
    ("columns", "line"), [(80, "  a-long-name "), (120, "Instruct-of-a-long-name ")]
)
def test_a_long_label_breaks_at_a_hyphen(cli, answered, monkeypatch, columns, line):
    monkeypatch.setenv("COLUMNS", str(columns))
    folders = [
        answered(name, [["yes"]] * right + [["no"]] * (40 - right))
        for name, right in (("SmolLM2-135M-Instruct-of-a-long-name", 2), ("better", 30))
    ]
    shown = cli("compare", *folders).stdout
    assert line in shown


def test_a_metric_that_is_0_throughout_is_left_out_of_tables(answered):
    folders = [answered(name, [[reply]] * 5) for name, reply in (("a", "yes"), ("b", "no"))]
    divsearch.compare(*folders, out="t.md")
    header, _, first, _ = Path("t.md").read_text().splitlines()[2:6]
    assert header == "| run | best@1 (oracle) | pass@1 (oracle) |" and first.startswith(
        "| a | 1.000 ±"
    )
    assert "Left out, as 0 for every run: reward-diversity" in Path("t.md").read_text()


def test_a_curve_is_the_seeds_mean_and_range_over_the_steps_that_all_took():
    seeds = [
        [{"step": s, "x": s * scale} for s in range(steps)] for scale, steps in ((1, 4), (3, 3))
    ]
    assert over_seeds(seeds, "x").tolist() == [[0, 1, 2], [0, 2, 4], [0, 1, 2], [0, 3, 6]]
