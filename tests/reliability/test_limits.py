"""Each limit at its real size, under a cap on memory, and at its very edge when made small."""

import gzip
import json
import os
import zipfile
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from divsearch.core import limits
from tests.support.fixtures import json_lines, write_json_lines
from tests.support.kills import Command
from tests.support.servers import chat, for_samples

MIB = 1 << 20


def refused(*arguments):
    messages = Command(*arguments, more_memory=1536 * MIB).finish(status=2, within=60)
    assert len(messages) < 1000 and not Path("data").exists()
    return messages


def sparse(name, size):
    Path(name).touch()
    os.truncate(name, size)
    return name


def test_a_file_that_is_too_large_is_not_opened():
    source = sparse("rows.jsonl", limits.FILE_BYTES + 1)
    assert f"{limits.FILE_BYTES:,} bytes" in refused("preprocess", "qa", "--source", source)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "start"),
    [("jsonl", '{"question": "'), ("json", '[{"question": "'), ("csv", "question,answer\n")],
)
def test_a_row_of_eight_gigabytes_is_refused(suffix, start):
    source = Path(f"rows.{suffix}.gz")
    source.write_bytes(gzip.compress(start.encode()) + gzip.compress(b"a" * 4 * MIB) * 2048)
    assert "268,435,456 characters" in refused("preprocess", "qa", "--source", source)


def test_a_workbook_that_unpacks_without_end_is_refused():
    with zipfile.ZipFile("rows.xlsx", "w") as archive:
        archive.writestr("xl/sharedStrings.xml", "")
        archive.filelist[0].file_size = limits.WORKBOOK_BYTES + 1
    assert "bytes unpacked" in refused("preprocess", "qa", "--source=rows.xlsx")


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "parquet"])
def test_the_row_limit_is_where_it_is_said_to_be(cli, monkeypatch, suffix):
    monkeypatch.setattr(limits, "ROW_CHARACTERS", 100_000)
    for length, status in ((49_000, 0), (101_000, 2)):
        row, source = {"question": "a" * length, "answer": "1"}, Path(f"rows.{suffix}")
        if suffix == "parquet":
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), source)
        elif suffix == "csv":  # A cell of many short lines.
            source.write_text('question,answer\n"{}",1\n'.format("a\n" * (length // 2)))
        else:
            source.write_text(json.dumps(row))
        messages = cli("preprocess", "qa", "--source", source, "--overwrite", status=status).stderr
    assert "100,000 characters" in messages


@pytest.mark.parametrize("suffix", ["jsonl", "json"])
@pytest.mark.parametrize(("levels", "status"), [(100, 0), (101, 2), (1_000_000, 2)])
def test_nesting_in_a_row(cli, suffix, levels, status):
    extra = "[" * (levels - 1) + "]" * (levels - 1)
    Path(f"rows.{suffix}").write_text(f'{{"question": "Why?", "answer": "1", "more": {extra}}}')
    messages = cli("preprocess", "qa", f"--source=rows.{suffix}", status=status).stderr
    assert ("100 levels of nesting" in messages) == bool(status)


@pytest.mark.parametrize(
    "setting", ["task.size=" + "[" * 50_000, "a." * 5000 + "b=1"], ids=["value", "key"]
)
def test_nesting_in_a_setting(cli, setting):
    assert "levels of nesting" in cli("preprocess", "maze", "--set", setting, status=2).stderr


def test_files_that_are_read_whole(training, letters, tiny_llama):
    huge = sparse("huge.yaml", 8192 * MIB)
    assert "1,048,576 bytes" in refused(*training, "--recipe", huge)
    assert "67,108,864 bytes" in refused(*training, "--plugin", huge)
    assert "67,108,864 bytes" in refused("eval", tiny_llama, "--data", letters, "--ids", huge)
    Path("deep.yaml").write_text("train: " + "[" * 1000)
    assert "levels of nesting" in refused(*training, "--recipe=deep.yaml")


def test_a_runs_aliases_are_not_expanded(cli, training):
    cli(*training, "--steps=1", "--out=run")
    layers = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12)]
    with Path("run/config.yaml").open("a") as file:
        file.write("\n".join(["a0: &a0 1", *layers]))
    assert "aliases expand past" in refused("eval", "run")


def test_a_reply_that_is_too_long(cli, letters, server):
    long = "a" * (limits.REPLY_CHARACTERS + 1)
    lines = write_json_lines("long.jsonl", [{"id": "test-0", "completion": long}])
    assert "4,194,304 characters" in refused("eval", "--data", letters, "--completions", lines)

    server.script = for_samples(lambda _: chat(long))
    asking = ("--base-url", server.url, "--set=engine.retries=0", "--n=1", "--limit=1")
    messages = cli("eval", "served", "--data", letters, *asking, "--out=e", status=1).stderr
    assert "4,194,304 characters" in messages
    assert [line["status"] for line in json_lines("e/samples.jsonl")] == ["failed"]
