"""A folder or a hub id gives the rows that `datasets` itself gives."""

import bz2
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import datasets
import openpyxl
import pyarrow.ipc
import pytest
import yaml
from huggingface_hub import constants

import divsearch
from divsearch import UsageError
from divsearch.data.sources.files import RowFile
from tests.support.hub import serving_hub
from tests.support.prepared import problems_in

LABELS = datasets.Features(
    {"question": datasets.Value("string"), "answer": datasets.ClassLabel(names=["no", "yes"])}
)
DECLARED = {
    "features": [
        {"name": "question", "dtype": "string"},
        {"name": "answer", "dtype": {"class_label": {"names": {"0": "no", "1": "yes"}}}},
    ]
}
LABELLED = [{"question": "Is it?", "answer": 1}, {"question": "Is it not?", "answer": 0}]


def rows(mark):
    return [{"question": f"{mark} {number}?", "answer": f"a{number}"} for number in range(2)]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def parquet(rows, features=None):
    file = io.BytesIO()
    datasets.Dataset.from_list(rows, features).to_parquet(file)
    return file.getvalue()


def feather(rows):
    file, table = io.BytesIO(), pyarrow.Table.from_pylist(rows)
    with pyarrow.ipc.new_file(file, table.schema) as writer:
        writer.write(table)
    return file.getvalue()


def named(*names):
    """Files whose rows say where they came from."""
    return {name: (parquet if "parquet" in name else lines)(rows(name)) for name in names}


def shards(*splits):
    return named(*(f"data/{split}-00000-of-00001.parquet" for split in splits))


def card(*configs, **more):
    listed = {"configs": list(configs)} if configs else {}
    return {"README.md": f"---\n{yaml.safe_dump(listed | more)}---\n# Questions\n"}


def config(name, test, **more):
    return {"config_name": name, "data_files": [{"split": "test", "path": test}], **more}


def written(files):
    for name, body in files.items():
        Path("mine", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mine", name).write_bytes(body.encode() if isinstance(body, str) else body)
    return "mine"


def prepared(source, **arguments):
    splits = divsearch.preprocess("qa", source=source, overwrite=True, **arguments)["splits"]
    return {
        split: [(p.data["question"], *p.gold["answers"]) for p in problems_in("data/qa", split)]
        for split in splits
    }


def pairs(data_set):
    shown = getattr(data_set.features["answer"], "int2str", str)
    return [(row["question"], shown(row["answer"])) for row in data_set]


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    """`datasets` too is pointed at it, and kept from its two other services."""
    with serving_hub(monkeypatch, tmp_path / "hub-cache") as hub:
        for name, value in {
            "HF_ENDPOINT": hub.url,
            "HF_HUB_OFFLINE": False,
            "HF_DATASETS_CACHE": tmp_path / "datasets-cache",
            "DOWNLOADED_DATASETS_PATH": tmp_path / "downloads",
            "HF_UPDATE_DOWNLOAD_COUNTS": False,
            "USE_PARQUET_EXPORT": False,
        }.items():
            monkeypatch.setattr(datasets.config, name, value)
        yield hub


SAME = {split: [split] for split in ("train", "validation", "test")}
TEST = {"test": ["test"]}
LANGUAGES = named("en/test.jsonl", "fr/test.jsonl")
EN, FR = config("en", "en/*"), config("fr", "fr/*")
# The files, the arguments, and which of the library's splits each of ours must equal.
LAYOUTS = {
    "a card that points away from old files": (
        shards("test") | named("v2/new.parquet") | card(config("default", "v2/*")),
        {},
        TEST,
    ),
    "numbered and extra files": (
        named("train_0.jsonl", "train_1.jsonl", "train_extra.jsonl", "val.jsonl", "eval-a.jsonl"),
        {},
        SAME,
    ),
    "shards past ten": (named("test-9.jsonl", "test-10.jsonl"), {}, TEST),
    "a folder for each split": (named("train/a.jsonl", "dev/b.jsonl", "test/c.jsonl"), {}, SAME),
    "no word of a split": (named("a.jsonl", "b.jsonl"), {}, {"test": ["train"]}),
    "dev beside validation, as files": (
        named("dev.jsonl", "validation.jsonl"),
        {},
        {"validation": ["validation"]},
    ),
    "dev beside validation, as splits": (
        shards("train", "train_extra", "dev", "validation", "test"),
        {},
        SAME,
    ),
    "splits by other names": (
        shards("train_sft", "dev", "eval"),
        {},
        {"train": ["train_sft"], "validation": ["dev"], "test": ["eval"]},
    ),
    "splits that are asked for": (
        shards("train_0", "train_1", "train_gen", "val", "test_sft", "test_gen"),
        {"split": "train_0,train_1,val,test_sft"},
        {"train": ["train_0", "train_1"], "validation": ["val"], "test": ["test_sft"]},
    ),
    "a split with a name of its own": (shards("a", "b"), {"split": "b"}, {"test": ["b"]}),
    "a subset": (LANGUAGES | card(EN, FR), {"subset": "fr"}, TEST),
    "a default subset": (LANGUAGES | card(EN, FR | {"default": True}), {}, TEST),
    "subsets by folder": (
        LANGUAGES | card(*({"config_name": n, "data_dir": n} for n in ("en", "fr"))),
        {"subset": "en"},
        TEST,
    ),
    "labels in Parquet": ({"test.parquet": parquet(LABELLED, LABELS)}, {}, TEST),
    "labels in a card": ({"test.jsonl": lines(LABELLED)} | card(dataset_info=DECLARED), {}, TEST),
    "labels in a card, for CSV": (
        {"q.csv": "question,answer\nIs it?,1\nOr not?,0\n"}
        | card(config("default", "q.csv"), dataset_info=DECLARED),
        {},
        TEST,
    ),
    "a card's options for CSV": (
        {"q.csv": "Who?:me\nWhat?:it\n"}
        | card(config("default", "q.csv", sep=":", column_names=["question", "answer"])),
        {},
        TEST,
    ),
    "a card's options for JSON": (
        {"q.json": json.dumps({"old": rows("old"), "new": rows("new")})}
        | card(config("default", "q.json", field="new")),
        {},
        TEST,
    ),
    "Arrow's file format": ({"test.arrow": feather(rows("a"))}, {}, TEST),
    "another compression": ({"test.jsonl.bz2": bz2.compress(lines(rows("a")).encode())}, {}, TEST),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_and_a_hub_id_give_the_rows_of_load_dataset(layout, hub):
    files, arguments, splits = LAYOUTS[layout]
    theirs = datasets.load_dataset(written(files), arguments.get("subset"))
    expected = {s: [row for n in names for row in pairs(theirs[n])] for s, names in splits.items()}
    assert prepared("mine", **arguments) == expected
    assert hub.requests == []
    hub.publish("me/mine", files)
    assert prepared("me/mine", **arguments) == expected


def test_a_saved_folder_gives_the_rows_of_load_from_disk():
    labelled = datasets.Dataset.from_list(LABELLED * 3, LABELS)
    whole = datasets.DatasetDict(validation=labelled.select([1, 0]), test=labelled)
    whole.save_to_disk("saved", num_shards={"validation": 1, "test": 2})
    datasets.load_from_disk("saved")["test"].map(lambda row: {"answer": 0})  # Leaves a cache file.
    theirs = datasets.load_from_disk("saved")
    assert prepared("saved") == {split: pairs(theirs[split]) for split in theirs}
    assert prepared("saved/validation") == {"test": pairs(theirs["validation"])}
    next(Path("saved/test").glob("data-*")).unlink()
    with pytest.raises(UsageError, match="not whole"):
        prepared("saved")


def test_a_split_that_a_card_calls_train_is_never_taken_for_test():
    declared = {"config_name": "default", "data_files": [{"split": "train", "path": "v2/*"}]}
    assert list(prepared(written(named("v2/a.jsonl") | card(declared)))) == ["train", "validation"]


def test_a_nested_field_is_named_with_a_dot():
    squad = [{"question": "Where?", "Answers": {"text": ["Bern", "in Bern"], "start": [3, 0]}}]
    source = written({"test.parquet": parquet(squad)})
    found = prepared(source, options={"task.answer": "answers.text"})
    assert found == {
        "test": [("Where?", *datasets.load_dataset(source)["test"][0]["Answers"]["text"])]
    }
    found = prepared(source, options={"task.answer": "answers.text.1"})
    assert found == {"test": [("Where?", "in Bern")]}
    with pytest.raises(UsageError, match=r"'answers\.txt' is missing"):
        prepared(source, options={"task.answer": "answers.txt"})


def test_a_label_is_its_name_to_a_reward_and_still_a_number_to_a_task():
    Path("r.py").write_text("def score(answer, row): return answer == row['answer']")
    source = written({"test.parquet": parquet(LABELLED, LABELS)})
    divsearch.preprocess("qa", source=source, reward="r.py:score")
    assert [p.gold["row"]["answer"] for p in problems_in("data/qa")] == ["yes", "no"]
    _, row = next(RowFile(Path("mine/test.parquet")).rows())
    assert row["answer"] == divsearch.row_field(row, "answer", int) == 1
    written({"test.parquet": parquet([{"question": "Hidden?", "answer": -1}], LABELS)})
    with pytest.raises(UsageError, match="'answer' is empty"):
        prepared(source)


@pytest.mark.parametrize(
    ("name", "body", "more"),
    [
        ("test.csv", 'question,answer\nA,007\nB,"NA"\nC,1.10\n', {}),
        ("test.csv", "A,007\nB,NA\nC,1.10\n", {"column_names": ["question", "answer"]}),
        ("test.jsonl", lines({"question": "A", "answer": a} for a in (7, 0.5)), {}),
        ("test.jsonl", lines([{"question": "A", "answer": "2024-02-01"}]), {}),
    ],
)
def test_cells_stay_as_written_where_load_dataset_would_change_them(name, body, more):
    source = written({name: body} | card(config("default", name, **more)))
    answers = [answer for _, answer in prepared(source)["test"]]
    assert answers in (["007", "NA", "1.10"], ["7", "0.5"], ["2024-02-01"])
    assert answers != [answer for _, answer in pairs(datasets.load_dataset(source)["test"])]


def test_splits_may_be_in_capitals_in_workbooks_and_of_different_kinds():
    written(named("Train.jsonl") | {"Dev.csv": "question;answer\nWho?;me\n"})
    book = openpyxl.Workbook()
    for row in (["question", "answer"], ["What?", "it"]):
        book.active.append(row)
    book.save("mine/TEST.xlsx")
    found = prepared("mine")
    assert (found["validation"], found["test"]) == ([("Who?", "me")], [("What?", "it")])


def test_images_and_our_own_output_do_not_hide_the_rows():
    written({"q.csv": "question,answer\nWho?,me\n", "train/a.png": b"", "train/b.png": b""})
    divsearch.preprocess("qa", source="mine", out="mine/data/qa")
    assert prepared("mine") == {"test": [("Who?", "me")]}


def test_a_card_outranks_a_tasks_patterns_in_any_copy_but_the_published_one():
    old, new = ([{"problem": text, "answer": "1"}] for text in ("old", "new"))
    files = {"data/test-0.parquet": parquet(old), "v2/test.parquet": parquet(new)}
    divsearch.preprocess("math", source=written(files | card(config("default", "v2/*"))))
    assert [problem.data["question"] for problem in problems_in("data/math")] == ["new"]


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        (LANGUAGES | card(EN, FR), {}, "several subsets: 'en', 'fr'.*--subset"),
        (LANGUAGES | card(EN, FR), {"subset": "de"}, "Unknown subset 'de'.*en, fr"),
        (LANGUAGES, {"subset": "en"}, "no data card that lists subsets"),
        (shards("train_sft", "train_gen"), {}, "several train splits.*--split train_gen"),
        (shards("easy", "hard"), {}, "only 'easy', 'hard'.*--split easy"),
        (shards("train"), {"split": "test"}, "no test split, only 'train'"),
        (shards("train"), {"split": "trian"}, "Did you mean 'train'"),
        (LANGUAGES | card(config("default", "gone.jsonl")), {}, "lacks its rows.*mine/gone"),
        (LANGUAGES | {"README.md": "---\nconfigs: [\n---\n"}, {}, "data card of mine cannot"),
        ({"rows.zip": b"PK"}, {}, "zip archive"),
    ],
)
def test_what_is_unclear_is_refused(files, arguments, message):
    with pytest.raises(UsageError, match=message):
        prepared(written(files), **arguments)


def test_a_card_cannot_send_us_elsewhere(hub):
    for place in (f"{hub.url}/datasets/me/mine/resolve/main/q.jsonl", "../q.jsonl"):
        with pytest.raises(UsageError, match="points outside it"):
            prepared(written(LANGUAGES | card(config("default", place))))
    assert hub.requests == []


def test_a_subset_is_downloaded_alone_and_recorded(hub, cli):
    hub.publish("me/mine", LANGUAGES | card(EN, FR) | {"mine.py": "raise SystemExit"})
    result = cli("preprocess", "qa", "--source", "me/mine", "--subset", "fr", "--json")
    assert json.loads(result.stdout)["subset"] == "fr"
    assert hub.downloads == ["README.md", "fr/test.jsonl"]
    page = "https://huggingface.co/datasets/me/mine/viewer/en/test?row=1"
    assert prepared(page)["test"][0][0] == "en/test.jsonl 0?"


@pytest.mark.parametrize("options", [{}, {"column_names": ["question", "answer"], "skiprows": 1}])
def test_a_changed_file_is_never_served_stale(hub, options):
    for answer in "ab":
        files = {"q.csv": f"question,answer\nWho?,{answer}\n"}
        files |= card(config("default", "q.csv", **options))
        os.utime(Path(written(files), "q.csv"), (0, 0))
        hub.publish("me/mine", files)
        assert prepared("mine") == prepared("me/mine") == {"test": [("Who?", answer)]}
        datasets.load_dataset("mine")


def test_what_was_fetched_is_read_offline_but_never_in_part(hub, monkeypatch, capsys):
    hub.publish("me/mine", LANGUAGES | card(EN, FR))
    online = prepared("me/mine", subset="fr")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    assert prepared("me/mine", subset="fr") == online
    assert "as last fetched" in capsys.readouterr().err
    for source, subset in (("me/mine", "en"), ("me/mine@v2", "fr"), ("me/other", None)):
        with pytest.raises(UsageError, match="could not be fetched"):
            prepared(source, subset=subset)
    assert hub.requests == []


def test_what_load_dataset_fetched_is_read_offline(hub, monkeypatch):
    hub.publish("me/mine", {"data/test-00000-of-00001.parquet": parquet(LABELLED, LABELS)})
    theirs = datasets.load_dataset("me/mine")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert prepared("me/mine") == {"test": pairs(theirs["test"])}


WATCHED = """
import sys, divsearch
events = []
sys.addaudithook(lambda event, _: event.startswith("socket.") and events.append(event))
for source in ("mine", "saved"):
    divsearch.preprocess("qa", source=source, overwrite=True)
assert not {"socket.connect", "socket.getaddrinfo"} & set(events), events
assert "datasets" in sys.modules and "torch" not in sys.modules
"""


@pytest.mark.slow
def test_a_local_source_needs_no_network_no_torch_and_none_of_its_code():
    written(LAYOUTS["a card's options for CSV"][0] | {"mine.py": "raise SystemExit(1)"})
    datasets.Dataset.from_list(LABELLED, LABELS).save_to_disk("saved")
    state = json.loads(Path("saved/state.json").read_text())
    Path("saved/state.json").write_text(json.dumps(state | {"_format_type": "torch"}))
    done = subprocess.run([sys.executable, "-c", WATCHED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(done.stderr.splitlines()) == 6, done.stderr  # Three each, all ours.


def test_a_suite_reports_every_failure_and_keeps_the_rest():
    image = {"index": 0, "question": "Which? Options: A: x, B: y", "answer": "A", "image": ""}
    written({"mmstar/q.jsonl": lines([image]), "mathvista/q.jsonl": "{", "mmvet/q.jsonl": "{}"})
    with pytest.raises(UsageError, match=r"(?s)2 of .* 3 .*mathvista: .*mmvet: .*kept: mmstar"):
        divsearch.preprocess(suite="mupo", source="mine")
    assert [path.name for path in Path("data").iterdir()] == ["mmstar"]
