import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import divsearch
from divsearch import Problem, UsageError
from divsearch.data.folder import DataFolder
from divsearch.data.parquet_layout import problems_hash, read_problems, write_problems
from divsearch.data.sources.problems import Ids
from divsearch.data.splits import first_problems, held_out
from divsearch.registry.registry import Registry
from divsearch_tasks.maze.task import MazeTask
from tests.support.fixtures import BRIEF_STEPS, SMALL_MAZES, write_json_lines
from tests.support.letters import Letters
from tests.support.prepared import problems_in


def authors_rows(split, count, as_text=False):
    """Rows as the VPO authors' scripts write them: a struct, and no id."""
    task = MazeTask(size=5, score_mode="convex_bonus", **{f"{split}_size": count})
    return [
        {
            "data_source": "maze",
            "ability": "spatial",
            "prompt": [{"role": "user", "content": "Their own wording."}],
            "reward_model": {
                "style": "rule",
                "ground_truth": json.dumps(p.data) if as_text else p.data,
            },
            "extra_info": {"seed": 7, "d_safe": 8},
        }
        for p in task.problems(split)
    ]


def bare_folder(as_text=False):
    Path("bare").mkdir()
    for split, count in (("train", 20), ("test", 4)):
        table = pyarrow.Table.from_pylist(authors_rows(split, count, as_text))
        pyarrow.parquet.write_table(table, f"bare/{split}.parquet")
    return Path("bare")


def test_prepared_data_has_verls_layout(mazes):
    row = pyarrow.parquet.read_table(mazes / "validation.parquet").to_pylist()[2]
    assert list(row) == ["data_source", "prompt", "ability", "reward_model", "extra_info"]
    assert (row["data_source"], row["extra_info"]["id"]) == ("maze", "2")
    assert (
        json.loads(row["reward_model"]["ground_truth"])["grid_text"] in row["prompt"][0]["content"]
    )
    manifest = json.loads((mazes / "manifest.json").read_text())
    assert (manifest["format"], manifest["splits"]) == (
        1,
        {"train": 40, "validation": 6, "test": 5},
    )


def test_problems_come_back_as_they_were_with_no_padding():
    problems = [
        Problem(id="007", data={"text": "é"}, components=["a"], gold=0, family="f"),
        Problem(id="b", data={"text": "", "n": [1]}, components=["b", "c"], weights=[1.0, 3.0]),
        Problem(id="c", data={"text": "x"}, components=["b"], gold={"k": None}, visible=["b"]),
    ]
    write_problems(Path("p.parquet"), problems, Letters(), "test")
    assert read_problems(Path("p.parquet"), Letters()) == problems


@pytest.mark.parametrize("as_text", [False, True])
def test_a_bare_verl_folder_opens_as_it_is(as_text, tiny_llama):
    folder = bare_folder(as_text)
    train, validation = (problems_in(folder, split) for split in ("train", "validation"))
    assert sorted(int(problem.id) for problem in train + validation) == list(range(20))
    assert len(validation) == 2
    assert train[0].data["score_mode"] == "convex_bonus"
    options = BRIEF_STEPS | {"train.validate_every": 1}
    run = divsearch.train("grpo", data=folder, model=tiny_llama, steps=1, options=options)
    assert "validation/reward" in run["metrics"]
    assert divsearch.evaluate(k=1)["problems"] == 4
    assert sorted(file.name for file in folder.iterdir()) == ["test.parquet", "train.parquet"]


@pytest.mark.parametrize(
    ("arguments", "splits"),
    [
        ({}, {"test": 20}),
        ({"split": "train"}, {"train": 18, "validation": 2}),
        ({"holdout": 0.25}, {"train": 13, "validation": 2, "test": 5}),
    ],
)
def test_a_single_file_is_the_test_split_unless_told_otherwise(arguments, splits):
    source = write_json_lines("mazes.jsonl", authors_rows("train", 20))
    assert divsearch.preprocess("maze", source=source, **arguments)["splits"] == splits
    ids = [problem.id for split in splits for problem in problems_in("data/maze", split)]
    assert sorted(map(int, ids)) == list(range(20))


def test_a_source_folder_keeps_its_test_split_and_can_change_its_reward():
    options = {"task.score_mode": "linear"}
    result = divsearch.preprocess("maze", source=bare_folder(), holdout=0.25, options=options)
    assert result["splits"] == {"train": 15, "validation": 5, "test": 4}
    assert problems_in("data/maze", "test")[0].data["score_mode"] == "linear"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid_text": "S .\n. ."}, "row 2.*one S and one E"),
        ({"grid_text": "S X\n. E"}, "row 2.*unknown tile 'X'"),
        ({"max_steps": None}, "row 2.*max_steps"),
        ({"score_mode": "cubic"}, "row 2.*cubic"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_written(change, message):
    good = {"grid_text": "S .\n. E", "max_steps": 4}
    with pytest.raises(UsageError, match=message):
        divsearch.preprocess("maze", source=write_json_lines("m.jsonl", [good, good | change]))
    assert not Path("data").exists()


def test_ids_are_upstream_ones_where_those_are_unique():
    def row_ids(rows):
        return [Ids.choose(rows).of(row, position) for position, row in enumerate(rows)]

    assert row_ids([{"id": 1, "pid": "007"}, {"id": 1, "pid": 8}]) == ["007", "8"]
    assert row_ids([{"extra_info": {"index": 5}}, {"extra_info": {"index": 0}}]) == ["5", "0"]
    assert row_ids([{"id": "a"}, {}]) == ["0", "1"]


def test_families_stay_whole():
    problems = [Problem(id=str(i), data={}, family=str(i % 5)) for i in range(15)]
    assert [problem.id for problem in first_problems(problems, 2)] == [
        "0",
        "1",
        "5",
        "6",
        "10",
        "11",
    ]
    held = held_out(problems, 4)
    assert held.sum() == 6
    assert (held.reshape(3, 5) == held[:5]).all()
    assert held_out(problems, 15).sum() == 12


@pytest.mark.parametrize("task", ["qa", "maze"])
def test_adding_or_reordering_rows_moves_almost_no_others(task):
    def splits(rows):
        source = write_json_lines("rows.jsonl", rows)
        divsearch.preprocess(task, source=source, holdout=0.2, overwrite=True)
        return {
            str(problem.data): split
            for split in ("train", "validation", "test")
            for problem in problems_in(f"data/{task}", split)
        }

    rows = [{"question": f"What is {i}?", "answer": "x"} for i in range(205)]
    if task == "maze":
        rows = [row | {"extra_info": {}} for row in authors_rows("train", 205)]
    before, after = splits(rows[:200]), splits(rows[::-1])
    assert splits(rows[199::-1]) == before
    moves = [(split, after[key]) for key, split in before.items() if after[key] != split]
    assert len(moves) <= 4
    assert ("train", "test") not in moves


@pytest.mark.parametrize("size", [2, 3, 5, 10, 60])
def test_a_few_problems_are_still_split_by_the_share(size):
    for data in (lambda i: {"text": i}, lambda i: {}):
        problems = [Problem(id=str(i), data=data(i)) for i in range(size)]
        assert held_out(problems, max(1, size // 5)).sum() == max(1, size // 5)


def test_the_problems_of_each_split_never_move(mazes):
    found = [problems_hash(problems_in(mazes, split))[:12] for split in ("train", "test")]
    assert found == ["4c01365d20b0", "440aa0a7dfe4"]
    source = write_json_lines("mazes.jsonl", authors_rows("train", 20))
    divsearch.preprocess("maze", source=source, holdout=0.2)
    assert [problem.id for problem in problems_in("data/maze", "test")] == ["4", "6", "10", "19"]


def test_nothing_is_replaced_without_overwrite_and_never_a_strangers_folder():
    divsearch.preprocess("maze", options=SMALL_MAZES)
    smaller = SMALL_MAZES | {"task.test_size": 2}
    with pytest.raises(UsageError, match="--overwrite"):
        divsearch.preprocess("maze", options=smaller)
    assert len(problems_in("data/maze", "test")) == 5
    divsearch.preprocess("maze", options=smaller, overwrite=True)
    assert len(problems_in("data/maze", "test")) == 2
    assert [path.name for path in Path("data").iterdir()] == ["maze"]

    source = write_json_lines("data/maze/mine.jsonl", authors_rows("test", 2))
    with pytest.raises(UsageError, match="would remove"):
        divsearch.preprocess("maze", source=source, overwrite=True)

    Path("web").mkdir()
    Path("web/manifest.json").write_text('{"name": "a web app"}')
    for out in ("data", "web", "web/manifest.json"):
        with pytest.raises(UsageError, match="did not write"):
            divsearch.preprocess("maze", options=smaller, out=out, overwrite=True)


def test_home_moves_the_folders_and_several_data_sets_are_listed(monkeypatch):
    monkeypatch.setenv("DIVSEARCH_HOME", "elsewhere")
    divsearch.preprocess("maze", options=SMALL_MAZES)
    assert DataFolder.pick(None).path == Path("elsewhere/data/maze")
    divsearch.preprocess("maze", options=SMALL_MAZES, out="elsewhere/data/other")
    with pytest.raises(UsageError, match="elsewhere/data/maze, elsewhere/data/other"):
        DataFolder.pick(None)


def test_an_option_that_shaped_the_data_cannot_change_afterwards(mazes):
    with pytest.raises(UsageError, match="preprocess"):
        DataFolder.open(mazes).task(Registry(), {"score_mode": "convex_bonus"})


def test_a_newer_format_is_refused_by_name():
    divsearch.preprocess("maze", options=SMALL_MAZES)
    Path("data/maze/manifest.json").write_text('{"format": 2}')
    with pytest.raises(UsageError, match=r"format 2.*Upgrade"):
        DataFolder.open("data/maze")
