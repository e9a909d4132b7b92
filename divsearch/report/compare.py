"""`divsearch.compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from divsearch.core.console import say
from divsearch.core.errors import UsageError
from divsearch.report.arms import arms_of
from divsearch.report.comparison import comparison
from divsearch.report.exports import EXPORTS
from divsearch.report.selection import leave_out, select
from divsearch.store.drafts import write_whole
from divsearch.store.folders import check_file

Place = str | Path


def compare(
    *folders: Place,
    metrics: str | Sequence[str] = (),
    out: Place | Sequence[Place] = (),
    unsolved: Place | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Compares runs or evaluations with the first. The arguments are the command's flags."""
    files = [Path(out)] if isinstance(out, str | Path) else list(map(Path, out))
    for file in files:
        if file.suffix.lower() not in EXPORTS:
            raise UsageError(f"{file} is not a kind of table.", f"End it in {', '.join(EXPORTS)}.")
    for file in [*files, *([Path(unsolved)] if unsolved else [])]:
        check_file(file, overwrite=overwrite)
    evaluations, unevaluated = select(folders)
    if unevaluated and (folders or not evaluations):
        run, reason = next(iter(unevaluated.items()))
        raise UsageError(f"{reason}.", f"Run `divsearch eval {run.path}` first.")
    leave_out(unevaluated)
    arms = arms_of(evaluations)
    compared = comparison(arms, [metrics] if isinstance(metrics, str) else metrics)
    for file in files:
        write_whole(file, EXPORTS[file.suffix.lower()](compared))
        say(f"The table is in {file}.")
    if unsolved:
        shared = set.intersection(*(arm.unsolved() for arm in arms))
        ids = [problem["id"] for problem in evaluations[0].problems if problem["id"] in shared]
        write_whole(Path(unsolved), "".join(f"{name}\n" for name in ids))
        say(f"The {len(ids):,} problems that none of them solved are in {unsolved}.")
    return compared
