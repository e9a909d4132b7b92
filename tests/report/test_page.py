"""The report, in a real Chromium."""

import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest

import divsearch
from divsearch.report.arms import arms_of
from divsearch.report.compare import select
from divsearch.report.plots import search_curves
from tests.support.benchmarks import BENCHMARKS
from tests.support.fixtures import BRIEF_STEPS, BRIEF_WARMUP, write_json_lines

HOSTILE = "</script><script>document.title = 'ran'</script><img src=x onerror=alert(1)><!--"
PNG = b"\x89PNG"


@pytest.fixture(scope="module")
def runs(mazes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    options = BRIEF_STEPS | BRIEF_WARMUP | {"warmup.steps": 200, "sampling.max_tokens": 60}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        paths = [
            divsearch.train(method, data=mazes, steps=3, out=folder / method, options=options)[
                "path"
            ]
            for method in ("grpo", "vpo")
        ]
        divsearch.evaluate(*paths, metrics="best@k,evolve@6,diagnose")
    return paths


def test_the_page_opens_with_the_finding_and_the_wide_table(opened, runs):
    page = opened(*runs)
    assert page.locator("main > *").first.get_attribute("id") == "summary"
    assert "has the highest best@" in page.inner_text("#finding")
    assert page.locator("#summary td:first-child").all_inner_texts() == ["grpo", "vpo"]


def test_every_plot_can_be_chosen_and_saved(opened, runs):
    page = opened(*runs)
    assert page.locator("section.plot h2").all_inner_texts() == [
        *("Search", "Training", "Evolution", "Reward space")
    ]
    page.select_option("#search select", label="best@k by tokens")
    shown = page.locator("#search figure:visible")
    assert shown.count() == 1 and "tokens generated" in shown.text_content()
    for kind, start in (("svg", b"<svg"), ("png", PNG)):
        with page.expect_download() as saving:
            page.click(f"#search [data-save={kind}]")
        assert saving.value.suggested_filename == f"best-at-k-by-tokens.{kind}"
        assert saving.value.path().read_bytes().startswith(start)


def test_the_browser_moves_filters_and_draws_mazes(opened, runs):
    page = opened(*runs)
    page.select_option("#problem", label="0")
    first = page.inner_text("#prompt")
    assert page.is_disabled("#previous") and page.locator("#columns h3").count() == 2
    page.click("#next")
    assert page.input_value("#problem") == "1" and page.inner_text("#prompt") != first
    assert page.locator("#columns .picture path").first.get_attribute("d")

    cards = page.locator("#columns article").count()
    page.locator("#columns button").first.click()
    assert page.locator("#columns article").count() > cards
    before = page.inner_html("#scatter")
    page.select_option("#x", label="completion")
    page.select_option("#y", label="completion")
    assert page.inner_html("#scatter") != before

    page.fill("#find", "3")
    assert (page.inner_text("#matches"), page.input_value("#problem")) == ("1 of 5 problems", "3")
    page.select_option("#filter", "unsolved")
    assert page.inner_text("#matches") == "0 of 5 problems" and page.is_hidden("#shown")


def test_the_page_never_scrolls_sideways(opened, runs):
    page = opened(*runs)
    for width in (360, 1400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_models_text_and_a_label_stay_text(opened, answered):
    label = "<img src=x onerror=alert(1)> $x^$"
    page = opened(answered(label, [[HOSTILE, "yes"], ["no", "no"]]))
    page.select_option("#problem", label="0")
    assert HOSTILE in page.locator("#columns details pre").all_text_contents()
    assert page.inner_text("#columns h3") == label and label in page.text_content("#search svg")
    assert page.title().startswith("divsearch") and page.locator("img").count() == 0


def test_a_run_with_no_evaluation_has_its_training_curves(opened, letters, tiny_llama):
    run = divsearch.train("grpo", data=letters, model=tiny_llama, steps=2, options=BRIEF_STEPS)
    headings = opened(run["path"]).locator("h2").all_inner_texts()
    assert headings == ["Training", "Training, step by step"]


def test_an_untrained_model_and_a_far_ceiling_do_not_squeeze_the_methods(answered):
    def arm(label, right, **result):
        (own,) = arms_of(select([answered(label, [["yes"]] * right + [["no"]] * (200 - right))])[0])
        own.first.result.update(result)
        return own

    run = {"seed": 0}
    arms = [arm("untrained", 2, ceiling=1.0), arm("a", 100, run=run), arm("b", 110, run=run)]
    (axes,) = next(search_curves(arms)).figure.axes
    low, high = axes.get_ylim()
    assert 0.4 < low < 0.5 and 0.55 < high < 0.65
    legend = [text.get_text().strip() for text in axes.get_legend().get_texts()]
    assert legend == ["untrained (below, ≤ 0.01)", "a", "b", "ceiling (above, 1.00)"]


def test_plots_export_as_svg_and_png(cli, runs):
    cli("report", *runs, "--plots=figures")
    for name in ("best-at-k-by-answers", "training-diversity", "evolution-score-by-candidates"):
        assert "vpo" in "".join(ElementTree.parse(f"figures/{name}.svg").getroot().itertext())
        assert Path(f"figures/{name}.png").read_bytes().startswith(PNG)
    assert "--overwrite" in cli("report", *runs, status=2).stderr


def test_a_problems_images_are_shown(opened):
    divsearch.preprocess("mmstar", source=BENCHMARKS["mmstar"].write("hub", "source"))
    completions = write_json_lines("c.jsonl", [{"id": 0, "completion": "B"}])
    page = opened(divsearch.evaluate(completions=completions)["path"])
    assert page.locator("#images img").evaluate("image => image.naturalWidth") == 16
