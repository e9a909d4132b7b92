"""Stored rollouts, in the report's training view and in the terminal."""

import json
import shutil
from pathlib import Path

import pytest

import divsearch
from divsearch.report import step_groups
from divsearch.store.run_folder import RunFolder
from tests.support.fixtures import BRIEF_STEPS

MARKUP = "</script><img src=x onerror=alert(1)><!--<script>"


@pytest.fixture(scope="module")
def trained(letters, tiny_llama, tmp_path_factory):
    options = BRIEF_STEPS | {"train.format_steps": 0}
    out = tmp_path_factory.mktemp("runs") / "grpo"
    divsearch.train("grpo", data=letters, model=tiny_llama, steps=2, out=out, options=options)
    return out


@pytest.fixture
def run_of(trained):
    """A real run, whose stored groups are these."""

    def make(*groups, name="run"):
        run = RunFolder(shutil.copytree(trained, Path(name)))
        run.rollouts.path.unlink()
        run.rollouts.add(groups)
        return run.path

    return make


def group(step, replies, components=("gold", "speed"), id="p"):
    """`replies` has each one's text, and its rewards or None. Later ones have more advantage."""
    rollouts = [
        {
            "completion": text,
            "status": "wrong" if rewards else "unparsed",
            "answers": [str(rewards) if rewards else None],
            "rewards": [rewards or [0] * len(components)],
            "advantage": place - 1,
            "method": {"cluster": place},
        }
        for place, (text, rewards) in enumerate(replies)
    ]
    weights = dict.fromkeys(components, 1 / len(components))
    return {"step": step, "id": id, "prompt": f"ask {id}", "weights": weights, "rollouts": rollouts}


def dots(page):
    return sorted(page.locator("#groups circle title").all_text_contents())


def replies(page):
    return page.locator(".replies pre").all_text_contents()


def axes(page):
    return [page.inner_text(f"#step-{axis} option:checked") for axis in "xy"]


def test_stepping_changes_the_plot_and_the_replies(opened, run_of):
    spread = group(1, [("left", [1, 0]), ("right", [0, 1]), ("mumble", None)])
    collapsed = group(2, [("same", [4, 0])] * 3)
    page = opened(run_of(spread, collapsed))
    first = page.inner_html("#groups svg")
    assert dots(page) == ["1 at gold 0, speed 1", "1 at gold 1, speed 0"]
    assert replies(page) == ["mumble", "right", "left"] and page.is_disabled("#earlier")
    assert "cluster 2" in (card := page.inner_text(".replies article")) and "no answer" in card

    page.click("#later")
    assert (dots(page), replies(page)) == (["3 at gold 4, speed 0"], ["same"] * 3)
    assert "1 distinct among 3" in page.inner_text("#groups h3") and page.is_disabled("#later")
    page.press("#step", "ArrowLeft")
    assert page.inner_html("#groups svg") == first, "The axes depend on the steps visited."


def test_a_dot_points_to_its_replies(opened, run_of):
    page = opened(run_of(group(1, [("a", [1, 0]), ("b", [0, 1]), ("c", [1, 0])])))
    page.locator("#groups circle", has_text="2 at").hover()
    assert page.locator(".replies .pointed pre").all_text_contents() == ["c", "a"]


@pytest.mark.parametrize(
    ("components", "rewards", "drawn"),
    [
        (["right"], [[0], [1]], ["right", "advantage"]),
        (["flat", "2", "1"], [[1, 0, 0.5], [1, 1, 1]], ["2", "1"]),
        (["ends", "safe", "a", "b"], [[0, 0, 0, 0], [1, 1, 1, 0], [1, 1, 0, 1]], ["a", "b"]),
    ],
)
def test_the_axes_are_the_components_that_trade_off(opened, run_of, components, rewards, drawn):
    page = opened(run_of(group(1, [("text", own) for own in rewards], components)))
    assert axes(page) == drawn and len(dots(page)) == len(rewards)
    page.select_option("#step-x", label="score")
    assert dots(page)[-1].startswith(f"1 at score {sum(rewards[-1]) / len(components):g},")


def test_problems_with_components_of_their_own_are_drawn_by_score(opened, run_of):
    page = opened(run_of(*(group(n, [("text", [1])], [f"test {n}"]) for n in (1, 2))))
    assert axes(page) == ["score", "advantage"]
    page.select_option("#step-x", label="test 2")
    assert not dots(page) and "lacks that component" in page.text_content("#groups svg")


def test_a_run_that_is_still_going_shows_its_whole_steps(opened, run_of):
    ahead = run_of(*(group(step, [(f"ahead {step}", [1, 0])]) for step in (1, 2)), name="ahead")
    going = run_of(group(1, [("going 1", [1, 0])]), name="going")
    shutil.rmtree(going / "model")
    config = going / "config.yaml"
    config.write_text(config.read_text().replace("\n  steps: 2\n", "\n  steps: 9\n"))
    for name in ("rollouts.jsonl", "metrics.jsonl"):
        with (going / name).open("a") as file:
            file.write('{"step":2,"id":"half a li')
    page = opened(ahead, going)
    assert "is at step 2 of 9" in page.inner_text("#unfinished")
    page.click("#later")
    assert replies(page) == ["ahead 2", "going 1"]


def test_a_run_with_no_stored_rollouts_says_so(opened, run_of, cli):
    (run := run_of()).joinpath("rollouts.jsonl").unlink()
    page = opened(run)
    assert page.locator("h2").all_inner_texts() == ["Training"]
    assert "No training rollouts are stored for: grpo" in page.inner_text("#unwatched")
    assert "has stored no rollouts" in cli("rollouts", run, status=2).stderr


def test_a_full_page_leaves_out_steps_and_keeps_replies_whole(opened, run_of, monkeypatch):
    monkeypatch.setattr(step_groups, "PAGE_BYTES", 30_000)
    text = "word " * 1000
    page = opened(run_of(*(group(step, [(text, [1, 0])]) for step in range(1, 41))))
    assert page.locator("script[id^=group-]").count() == 5
    assert "evenly spread" in page.inner_text("#rollouts")
    page.press("#step", "End")
    assert (page.inner_text("#step-shown"), replies(page)) == ("Step 40 of 40", [text])


def test_markup_stays_text(opened, run_of):
    stored = group(1, [(MARKUP, [1]), (None, None)], [MARKUP], id=MARKUP)
    stored["rollouts"][1] |= {"status": "failed", "rewards": None, "answers": [], "error": MARKUP}
    page = opened(run_of(stored))
    assert replies(page) == ["", MARKUP] and page.locator("img").count() == 0
    for part in ("h3", "svg", "details", ".replies .note"):
        assert MARKUP in page.text_content(f"#groups {part}")


def test_terminal_escapes_stay_text(run_of, cli):
    text = "\x1b[2J\x1b]0;title\x07\x9b31m\r[red]"
    run = run_of(group(1, [(text, [1])], [text], id=text))
    shown = cli("rollouts", run).stdout
    assert shown.count(r"\x1b[2J\x1b]0;title\x07\x9b31m\r[red]") == 4
    assert all(character.isprintable() or character == "\n" for character in shown)
    assert json.loads(cli("rollouts", run, "--json").stdout)[0]["completion"] == text


def test_the_terminal_counts_many_components_and_names_a_missing_answer(run_of, cli):
    tests = [f"test {n}" for n in range(20)]
    shown = cli("rollouts", run_of(group(1, [("a", [1] * 5 + [0] * 15), ("b", None)], tests)))
    assert "0.250: 5 of 20 components at 1" in shown.stdout and "0.000: no answer" in shown.stdout


def test_the_terminal_cuts_long_replies_unless_one_group_is_asked_for(run_of, cli):
    text = "word " * 200 + "middle " + "word " * 200
    run = run_of(*(group(1, [(text, [1, 0])], id=name) for name in "pq"))
    both, one = (cli("rollouts", run, *flags).stdout for flags in ([], ["--step=1", "--id=q"]))
    assert "middle" not in both and "--id" in both
    assert "middle" in one and "[…]" not in one


def test_the_list_of_runs_shows_a_seed_only_where_it_differs(run_of, cli):
    first, second = run_of(name="first"), run_of(name="second")
    assert "seed=" not in cli("runs", first, second).stdout
    config = second / "config.yaml"
    config.write_text(config.read_text().replace("\nseed: 0\n", "\nseed: 7\n"))
    assert "seed=7" in cli("runs", first, second).stdout
