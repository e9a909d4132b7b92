"""`divsearch.preprocess`: one task, or each of a suite's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from divsearch.core.console import say, warn
from divsearch.core.errors import UsageError
from divsearch.core.task import Task
from divsearch.registry.options import check_keys
from divsearch.registry.registry import Registry
from divsearch.registry.settings import as_tree, section
from divsearch.store.data_folder import MANIFEST, Manifest
from divsearch.store.folders import home
from divsearch.store.formats import read_record
from divsearch.store.preprocess_task import preprocess_task
from divsearch.store.suites import Suite


def preprocess(
    task: str | None = None,
    *,
    suite: str | None = None,
    source: str | Path | None = None,
    split: str | None = None,
    holdout: float | None = None,
    reward: str | Sequence[str] | None = None,
    out: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    plugins: Sequence[str | Path] = (),
    overwrite: bool = False,
) -> Any:
    """Prepares a task's problems, and returns the folder's `path` with its manifest.

    For a suite it returns a list of those. The arguments are the command's flags; `options` holds
    the keys of `--set`.
    """
    if task and not suite:
        return preprocess_task(
            task,
            source=source,
            split=split,
            holdout=holdout,
            rewards=[reward] if isinstance(reward, str) else reward or (),
            out=out,
            options=options,
            plugins=plugins,
            overwrite=overwrite,
        )
    if task or not suite:
        raise UsageError(
            "preprocess takes one task, or one suite.",
            "Name a task from `divsearch plugins list`, or give --suite mupo.",
        )
    if split or holdout or reward or plugins:
        raise UsageError(
            "--split, --holdout, --reward and --plugin are for one task, and not for a suite.",
            "Leave them out, or prepare that task by itself.",
        )
    return _preprocess_suite(suite, source, out, options, overwrite=overwrite)


def _preprocess_suite(
    suite: str,
    source: str | Path | None,
    out: str | Path | None,
    options: Mapping[str, Any] | None,
    *,
    overwrite: bool,
) -> list[dict[str, Any]]:
    """Those already there are kept, so the same call goes on after a download that failed."""
    members, registry, settings = Suite.named(suite), Registry(), as_tree(options)
    kinds = {n: registry.find(Task, n) for n in (*members.training, *members.benchmarks)}
    check_keys(settings, {"task": [key for kind in kinds.values() for key in kind.model_fields]})
    sources = _sources(Path(source).expanduser(), kinds) if source else dict.fromkeys(kinds)
    prepared = []
    for name, own_source in sources.items():
        folder = (Path(out) if out else home() / "data") / name
        own = {k: v for k, v in section(settings, "task").items() if k in kinds[name].model_fields}
        if (folder / MANIFEST).exists() and not overwrite and not own:
            say(f"{folder} is already prepared, and is kept. --overwrite would make it again.")
            manifest = read_record(folder / MANIFEST, Manifest).model_dump(mode="json")
            prepared.append({"path": str(folder), **manifest})
        else:
            arguments = {"task": own}
            prepared.append(
                preprocess_task(
                    name, source=own_source, out=folder, options=arguments, overwrite=overwrite
                )
            )
    return prepared


def _sources(root: Path, kinds: Mapping[str, type[Task]]) -> dict[str, Path | None]:
    """In `root`, a folder named after each task, or VLMEvalKit's TSV of it."""
    entries = {path.name.lower(): path for path in root.glob("*")}
    found: dict[str, Path | None] = {}
    for name, kind in kinds.items():
        upstream = kind().upstream()
        layouts = upstream.other_layouts if upstream else ()
        tables = (p.lower() for each in layouts for p in each.get("test", ()) if p.endswith(".tsv"))
        if path := next(filter(None, map(entries.get, (name, *tables))), None):
            found[name] = path
    if not found:
        raise UsageError(
            f"{root} holds none of the suite's data.",
            f"Give --source a folder of VLMEvalKit's TSV files, or of folders named "
            f"{', '.join(kinds)}.",
        )
    if lacking := [name for name in kinds if name not in found]:
        warn(f"{root} has nothing for {', '.join(lacking)}. Prepare each with `preprocess TASK`.")
    return found
