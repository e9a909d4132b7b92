"""Rows with typed columns: Parquet, Arrow, and whatever else `datasets` reads."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from divsearch.core import limits
from divsearch.core.environment import quiet_hub
from divsearch.core.errors import DivsearchError, UsageError, as_fault, describe
from divsearch.core.reading import Label
from divsearch.store.rows import NumberedRows, Row

BATCH_ROWS = 64
BUFFER_BYTES = 1 << 20
ARROW_FILE = b"ARROW1"
"""Starts Arrow's file format, and not its streaming one."""
REMAKE = "Make or copy it again."

Features = Mapping[str, Any]
"""Each column's type, as `datasets` has it."""
Decode = Callable[[Any], Any]


@contextmanager
def using_datasets(what: object, fix: str) -> Iterator[Any]:
    """Yields the module, whose settings are put back for a program that uses it too.

    Offline, since it reports even a local load to a counter of downloads. Its streaming is of no
    use here: that imports torch.
    """
    quiet_hub()
    import datasets

    with ExitStack() as stack:
        stack.callback(setattr, datasets.config, "HF_HUB_OFFLINE", datasets.config.HF_HUB_OFFLINE)
        datasets.config.HF_HUB_OFFLINE = True
        for logger in map(logging.getLogger, ("datasets", "huggingface_hub")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        if not datasets.are_progress_bars_disabled():
            stack.callback(datasets.enable_progress_bars)
            datasets.disable_progress_bars()
        try:
            yield datasets
        except DivsearchError:
            raise
        except Exception as error:  # It passes on whatever YAML, pandas and Arrow raise.
            cause = f"{what} cannot be read ({describe(error.__cause__ or error):.300})."
            raise as_fault(error) or UsageError(cause, fix) from error


@dataclass(frozen=True)
class Loader:
    """One of the loaders of `datasets`, such as `text`, with a data card's options for it."""

    name: str
    options: Mapping[str, Any]


def read_parquet(path: Path, features: Features | None) -> NumberedRows:
    """By pyarrow, as in `datasets`, which would first copy the whole file into its cache."""
    import pyarrow.parquet

    # Without a buffer, pyarrow reads a whole row group at once.
    with (
        _reading(path, "Parquet"),
        pyarrow.parquet.ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False) as file,
    ):
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        widest = max((g.total_byte_size // max(1, g.num_rows) for g in groups), default=0)
        if widest > limits.ROW_CHARACTERS:
            raise limits.too_long_a_row(f"A row of {path}")
        count = min(BATCH_ROWS, limits.ROW_CHARACTERS // (widest or 1))
        batches = file.iter_batches(count, use_threads=False)
        yield from _rows(batches, features or _stored_features(file.schema_arrow, path), path)


def read_arrow(path: Path, features: Features | None) -> NumberedRows:
    import pyarrow.ipc

    with _reading(path, "Arrow"), pyarrow.OSFile(str(path)) as file:
        if file.read_at(len(ARROW_FILE), 0) == ARROW_FILE:
            reader = pyarrow.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            file.seek(0)
            batches = reader = pyarrow.ipc.open_stream(file)
        yield from _rows(batches, features or _stored_features(reader.schema, path), path)


def read_with(loader: Loader, path: Path, features: Features | None) -> NumberedRows:
    """The cache is new each time, so that a changed file is never served from it."""
    with TemporaryDirectory() as cache:
        with using_datasets(path, "Check the file, and its data card's options.") as datasets:
            # As a resolved list, its name is not taken for a pattern.
            listed = datasets.data_files.DataFilesList([str(path.absolute())], [()])
            files = datasets.data_files.DataFilesDict(train=listed)
            load = partial(
                datasets.load_dataset, loader.name, data_files=files, split="train", cache_dir=cache
            )
            options = dict(loader.options)
            if loader.name == "csv":  # Cells stay text.
                names = load(**options | {"nrows": 1}).column_names
                texts = datasets.Features({name: datasets.Value("string") for name in names})
                options |= {"features": texts, "na_filter": False}
            loaded = load(**options)
        yield from _rows(loaded.data.to_batches(), features or loaded.features, path)


def decoded(
    rows: NumberedRows, features: Features | None, path: Path, *, is_text: bool = False
) -> NumberedRows:
    """With class labels named, and JSON parsed unless the file `is_text` and has none stored."""
    decoders = {
        name: decode
        for name, feature in (features or {}).items()
        if (decode := _decoder(feature, is_text))
    }
    for number, row in rows:
        try:
            yield number, _each_field(decoders, row) if decoders else row
        except ValueError as error:
            raise UsageError(
                f"{path}, row {number}, does not fit its declared features ({error}).",
                "Fix the row, or the features.",
            ) from error


def _rows(batches: Iterable[Any], features: Features | None, path: Path) -> NumberedRows:
    slices = (b.slice(i, BATCH_ROWS) for b in batches for i in range(0, len(b), BATCH_ROWS))
    rows = (row for piece in slices for row in piece.to_pylist())
    return decoded(enumerate(rows, start=1), features, path)


def _stored_features(schema: Any, path: Path) -> Features | None:
    """Most files have none that matter, and importing `datasets` takes a second."""
    stored = (schema.metadata or {}).get(b"huggingface", b"")
    if b'"ClassLabel"' not in stored and b'"Json"' not in stored:
        return None
    with using_datasets(path, REMAKE) as datasets:
        return dict(datasets.Features.from_arrow_schema(schema))


def _decoder(feature: Any, is_text: bool) -> Decode | None:
    """None for a feature that needs none. Images stay as the bytes of their files."""
    if isinstance(feature, Mapping):
        inner = {name: d for name, part in feature.items() if (d := _decoder(part, is_text))}
        return partial(_each_field, inner) if inner else None
    if hasattr(feature, "feature"):
        decode = _decoder(feature.feature, is_text)
        return partial(_each_item, decode) if decode else None
    if type(feature).__name__ == "ClassLabel":
        return partial(_label, feature)
    if type(feature).__name__ == "Json" and not is_text:
        return lambda text: json.loads(text) if isinstance(text, str) else text
    return None


def _each_field(decoders: Mapping[str, Decode], row: Any) -> Row:
    if not isinstance(row, dict):
        return row
    row.update({name: decode(row[name]) for name, decode in decoders.items() if name in row})
    return row


def _each_item(decode: Decode, items: Any) -> Any:
    return list(map(decode, items)) if isinstance(items, list) else items


def _label(feature: Any, value: Any) -> Label | str | None:
    """A text file may hold the name or the number. -1 marks a row that has no label."""
    if value in (None, "", -1, "-1") and value not in feature.names:
        return None
    if isinstance(value, str):
        return str(feature.int2str(feature.str2int(value)))
    if not isinstance(value, int | float) or value != int(value):
        raise ValueError(f"{value!r:.60} is not a class label")
    return Label(int(value), feature.int2str(int(value)))


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise UsageError(f"{path} cannot be read as {kind} ({describe(error)}).", REMAKE) from error
