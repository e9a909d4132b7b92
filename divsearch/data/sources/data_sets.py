"""What a folder or a hub data set holds, as `datasets` decides it.

The library is shown an outline: a temporary folder with the data card, and an empty file for each
name. So the hub and a folder follow one set of rules, only the files that are needed are
downloaded, and there is no script that it could run.
"""

import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import BadZipFile

import yaml

from divsearch.core import limits
from divsearch.core.errors import UsageError, describe, unknown_name
from divsearch.data.sources.files import KINDS, RowFile, row_suffix
from divsearch.data.sources.tables import listing
from divsearch.data.sources.typed_rows import Features, Loader, using_datasets
from divsearch.store.rows import reading

NOT_ROWS = (
    "manifest.json",
    "state.json",
    "dataset_info.json",
    "dataset_infos.json",
    "dataset_dict.json",
)
FRONT_MATTER = re.compile(r"\s*---[\r\n]+(?P<yaml>.*?)[\r\n]+---[ \t]*(?:[\r\n]|$)", re.DOTALL)
ELSEWHERE = re.compile(r"^[/\\~]|:|(?:^|/)\.\.(?:/|$)")
NOT_FOR_READING = ("config_name", "data_dir", "data_files", "description", "features", "version")
OWN_SEPARATORS = ("sep", "delimiter"), (",", ";", "\t", "|")
FIX = "Check its data card and its files' names, or give --source one file."


@dataclass(frozen=True)
class Contents:
    splits: Mapping[str, Sequence[str]]
    """The names of each split's files."""
    subset: str | None = None
    features: Features | None = None
    loader: Loader | None = None
    """The library's own for these files."""
    is_declared: bool = False
    """The splits were named by their author, whatever their files are called."""

    def row_file(self, path: Path) -> RowFile:
        is_ours = row_suffix(path.name) and not (self.loader and self.loader.options)
        return RowFile(path, features=self.features, loader=None if is_ours else self.loader)


class DataSet:
    """A folder, here or on the hub. `fetch` gives the file of one of `names`."""

    def __init__(self, where: str, names: Sequence[str], fetch: Callable[[str], Path]) -> None:
        self.where, self.fetch, self._names = where, fetch, frozenset(names)
        # Excel keeps a lock file, named ~$..., beside a workbook that is open.
        self._visible = [
            name
            for name in sorted(names)
            if not any(step.startswith((".", "~$")) for step in name.split("/"))
            and PurePosixPath(name).name not in NOT_ROWS
            and not name.lower().endswith((".py", ".md"))
        ]
        self.row_files = list(filter(row_suffix, self._visible))

    def contents(self, subset: str | None) -> Contents:
        if self._configs:
            self._check_subset(subset)
        elif subset is not None:
            raise UsageError(
                f"{self.where} has no data card that lists subsets.",
                "Leave --subset out. To read one of its folders, give that as --source.",
            )
        if saved := self._saved():
            return Contents(saved, is_declared=True)
        if self._configs or not self.row_files:
            return self._resolved({name: name for name in self._visible}, subset)
        # Left to itself it would train on Test.csv, skip a workbook, and refuse splits that differ
        # in format.
        shown = {name: re.sub(r"\.xlsx$", ".xlsx.csv", name.lower()) for name in self.row_files}
        with suppress(UsageError):
            return self._resolved(shown, None)
        return self._resolved({n: f"{stem(n).lower()}.csv" for n in self.row_files}, None)

    def declared_files(self) -> list[str]:
        """The files of rows, less those that a data card leaves out of all its subsets."""
        if not self._configs:
            return self.row_files
        found: set[str] = set()
        with self._outline({name: name for name in self.row_files}) as (datasets, folder):
            for pattern in self._patterns(datasets):
                with suppress(FileNotFoundError):
                    paths = datasets.data_files.resolve_pattern(pattern, folder.as_posix())
                    found.update(_name(path, folder) for path in paths)
        return [name for name in self.row_files if name in found]

    def _resolved(self, shown: Mapping[str, str], subset: str | None) -> Contents:
        """`shown` has the name under which each file appears in the outline."""
        no_rows = UsageError(f"{self.where} holds no file of rows.", f"divsearch reads {KINDS}.")
        if not shown:
            raise no_rows
        with self._outline(shown) as (datasets, folder):
            cache = str(folder.with_name("cache"))
            try:
                builder = datasets.load_dataset_builder(str(folder), subset, cache_dir=cache)
            except BadZipFile as error:
                raise UsageError(
                    f"{self.where} keeps its rows in a zip archive.", "Unpack it, and name that."
                ) from error
            except FileNotFoundError as error:
                if not self._configs:
                    raise no_rows from error
                reason = describe(error).replace(folder.as_posix(), self.where)
                raise UsageError(f"{self.where} lacks its rows ({reason:.200}).", FIX) from error
            named: dict[str, list[str]] = {}
            for name, alias in shown.items():
                named.setdefault(alias, []).append(name)
            splits = {
                str(split): [n for p in dict.fromkeys(paths) for n in named[_name(p, folder)]]
                for split, paths in builder.config.data_files.items()
            }
        if builder.name == "imagefolder":  # Its rows are in metadata files, which name images.
            splits = {split: list(filter(row_suffix, names)) for split, names in splits.items()}
        if not any(splits.values()):
            raise no_rows
        config = next((c for c in self._configs if c["config_name"] == builder.config.name), {})
        options = {
            key: value
            for key, value in config.items()
            if key not in NOT_FOR_READING
            and hasattr(builder.config, key)
            and not (key in OWN_SEPARATORS[0] and value in OWN_SEPARATORS[1])
        }
        if builder.name == "csv" and (options or not self.row_files):
            options = {"sep": builder.config.sep} | options
        return Contents(
            splits,
            builder.config.name if len(self._configs) > 1 else subset,
            builder.info.features or getattr(builder.config, "features", None),
            None if builder.name == "imagefolder" else Loader(builder.name, options),
            is_declared=any(isinstance(entry, dict) for entry in config.get("data_files") or ()),
        )

    @contextmanager
    def _outline(self, shown: Mapping[str, str]) -> Iterator[tuple[Any, Path]]:
        with TemporaryDirectory() as parent, using_datasets(self.where, FIX) as datasets:
            if far := next(filter(ELSEWHERE.search, self._patterns(datasets)), None):
                raise UsageError(
                    f"The data card of {self.where} points outside it, to {far!r:.200}.",
                    "Give --source that place itself.",
                )
            (folder := Path(parent).resolve() / "source").mkdir()
            for name in shown.values():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).touch()
            (folder / ".huggingface.yaml").write_text(yaml.safe_dump(self._card, sort_keys=False))
            if "dataset_infos.json" in self._names:
                shutil.copy(self.fetch("dataset_infos.json"), folder)
            yield datasets, folder

    def _patterns(self, datasets: Any) -> Iterator[str]:
        for config in self._configs:
            start = f"{config['data_dir']}/" if config.get("data_dir") else ""
            listed = datasets.data_files.sanitize_patterns(config.get("data_files") or "**")
            yield from (start + pattern for patterns in listed.values() for pattern in patterns)

    def _check_subset(self, subset: str | None) -> None:
        names = [config["config_name"] for config in self._configs]
        if subset is not None and subset not in names:
            raise unknown_name("subset", subset, map(str, names))
        has_default = "default" in names or any(c.get("default") for c in self._configs)
        if subset is None and len(names) > 1 and not has_default:
            raise UsageError(
                f"{self.where} has several subsets: {listing(names)}.", "Choose one with --subset."
            )

    def _saved(self) -> dict[str, list[str]]:
        """What `save_to_disk` wrote. Loading it would restore its format, which may be torch's."""
        with suppress(KeyError, TypeError, ValueError):
            if {"state.json", "dataset_info.json"} <= self._names:
                starts = {json.loads(self._text("state.json"))["_split"] or "rows": ""}
            elif "dataset_dict.json" in self._names:
                starts = {s: f"{s}/" for s in json.loads(self._text("dataset_dict.json"))["splits"]}
            else:
                return {}
            splits = {}
            for split, start in starts.items():
                state = json.loads(self._text(f"{start}state.json"))
                splits[split] = [start + file["filename"] for file in state["_data_files"]]
            if all(name in self._names for names in splits.values() for name in names):
                return splits
        raise UsageError(f"{self.where} is a saved data set that is not whole.", "Save it again.")

    @property
    def _configs(self) -> list[dict[str, Any]]:
        return list(self._card.get("configs", ()))

    @cached_property
    def _card(self) -> dict[str, Any]:
        """The part of the data card that says where the rows are, and of what types."""
        texts = [self._text(".huggingface.yaml")] if ".huggingface.yaml" in self._names else []
        if "README.md" in self._names and (found := FRONT_MATTER.match(self._text("README.md"))):
            texts.insert(0, found["yaml"])
        try:
            card = {k: v for text in texts for k, v in (yaml.safe_load(text) or {}).items()}
        except (AttributeError, RecursionError, yaml.YAMLError) as error:
            raise UsageError(
                f"The data card of {self.where} cannot be read ({describe(error)}).", FIX
            ) from error
        configs, info = card.get("configs"), card.get("dataset_info")
        # Older cards list only the subsets' names, which were a loading script's.
        if isinstance(configs, list) and any(isinstance(config, dict) for config in configs):
            if not all(isinstance(config, dict) and "config_name" in config for config in configs):
                raise UsageError(f"The data card of {self.where} has a nameless config.", FIX)
            return {"configs": configs} | ({"dataset_info": info} if info else {})
        only = info[0] if isinstance(info, list) and len(info) == 1 else info
        if isinstance(only, dict) and "features" in only:
            return {"dataset_info": {"features": only["features"]}}
        return {}

    def _text(self, name: str) -> str:
        if name not in self._names:
            raise KeyError(name)
        path = self.fetch(name)
        # A README's prose is not used, so its encoding does not matter.
        with reading(path), path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(limits.LIST_BYTES)


def loaded_before(hub_id: str, subset: str | None) -> tuple[DataSet, Contents] | None:
    """The copy of a hub data set that `load_dataset` has left in its cache, if there is one."""
    with using_datasets(f"The cached copy of '{hub_id}'", "Check --subset.") as datasets:
        try:
            loaded = datasets.load_dataset(hub_id, subset)
        except ConnectionError:
            return None
    paths = {s: [Path(f["filename"]) for f in files] for s, files in loaded.cache_files.items()}
    named = {path.name: path for files in paths.values() for path in files}
    splits = {str(split): [path.name for path in files] for split, files in paths.items()}
    subset = next(iter(loaded.values())).config_name
    contents = Contents(splits, None if subset == "default" else subset)
    return DataSet(hub_id, list(named), named.__getitem__), contents


def stem(name: str) -> str:
    return name[: len(name) - len(row_suffix(name) or "")]


def _name(path: str, folder: Path) -> str:
    return Path(path).resolve().relative_to(folder).as_posix()
