"""`divsearch.evolve`."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from divsearch.core.console import say, warn
from divsearch.core.errors import DivsearchError, UsageError
from divsearch.core.seeds import content_hash
from divsearch.programs.config_file import ConfigFile
from divsearch.programs.loop import Evolution, commonest_fault, printable
from divsearch.programs.plan import ProgramPlan, make_plan
from divsearch.programs.scoring import Scorer
from divsearch.registry.settings import as_tree, given, merge
from divsearch.report.evolution import evolution_page
from divsearch.store.atomic import claimed, write_whole
from divsearch.store.evolution_folder import (
    COMBINED,
    RECORD,
    REPORT,
    STATUSES,
    EvolutionFolder,
    Program,
    best_of,
)
from divsearch.store.folders import check_destination, home
from divsearch.store.formats import FORMAT

Place = str | Path
LINES_SHOWN = 12


def evolve(
    program: Place,
    evaluator: Place,
    *,
    model: Place | None = None,
    base_url: str | None = None,
    config: Place | None = None,
    budget: int | None = None,
    out: Place | None = None,
    answers: int | None = None,
    seed: int | None = None,
    engine: str | None = None,
    options: Mapping[str, Any] | None = None,
    plugins: Sequence[Place] = (),
    trust_code: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Evolves a program, or goes on. The result has the path of the `best`, and its `score`.

    The arguments are the command's flags; `options` holds the keys of `--set`.
    """
    files = [Path(name).expanduser() for name in (program, evaluator, config) if name is not None]
    plan = make_plan(
        files[0],
        files[1],
        ConfigFile.load(files[2] if config is not None else None),
        merge({"evolve": given(budget=budget, answers=answers, seed=seed)}, as_tree(options)),
        model=None if model is None else str(model),
        engine=engine,
        base_url=base_url,
        plugins=plugins,
        trust_code=trust_code,
    )
    name = (
        f"{re.sub(r'[^A-Za-z0-9_]+', '-', files[0].stem)}-{content_hash(plan.record.identity):.8}"
    )
    folder = EvolutionFolder(Path(out).expanduser() if out else home() / "evolutions" / name)
    scorer = Scorer(plan.evaluator, plan.scoring, plan.evolve.feedback_characters)
    with claimed(folder.path), scorer:
        _open(plan, folder, scorer, files, overwrite)
        evolution = Evolution(plan, folder, scorer)
        try:
            evolution.run()
        except (DivsearchError, KeyboardInterrupt):
            write_whole(folder.path / REPORT, evolution_page(folder))
            raise
        write_whole(folder.path / REPORT, evolution_page(folder))
    return _result(plan, folder, evolution)


def _open(
    plan: ProgramPlan, folder: EvolutionFolder, scorer: Scorer, inputs: list[Path], overwrite: bool
) -> None:
    """Leaves the folder with a scored starting program. Nothing is replaced until there is one."""
    if (folder.path / RECORD).exists() and not overwrite:
        _check_same(plan, folder)
        folder.drop_cut_lines()
        if made := len(folder.programs()):
            say(f"Going on from the {made - 1:,} candidates in {folder.path}.")
            folder.write_record(plan.record)
            return
    else:
        check_destination(folder.path, overwrite=overwrite, is_ours=folder.exists(), inputs=inputs)
    start = scorer.submit(plan.start).result()
    _check_start(plan, start)
    folder.create(plan.record)
    folder.append(start)
    say(f"The best program so far will be in {folder.best(plan.record.suffix)}.")


def _check_same(plan: ProgramPlan, folder: EvolutionFolder) -> None:
    old, new = folder.record().identity, plan.record.identity
    if changed := [key for key in old | new if old.get(key) != new.get(key)]:
        raise UsageError(
            f"{folder.path} holds another evolution, which differs in {', '.join(changed)}.",
            "Choose another folder with --out, or pass --overwrite to replace it.",
        )


def _check_start(plan: ProgramPlan, start: Program) -> None:
    """Before the model is paid: a fault here is most often in the evaluator or its surroundings."""
    told = [start.metrics.get("error") or "", start.output, *start.artifacts.values()]
    lines = "\n".join(text for text in told if isinstance(text, str)).strip().splitlines()
    words = printable("".join(f"\n  {line:.200}" for line in lines[-LINES_SHOWN:]))
    is_boxed = plan.scoring.sandbox == "bubblewrap"
    boxed = "The sandbox has no network, and hides files outside the evaluator's folder unless "
    hint = f"{boxed}evaluator.read names them. " * is_boxed
    if start.score is None:
        cause = (
            f"starting program has no score: {printable(start.reason or '').rstrip('.')}.{words}"
        )
        if not plan.evolve.allow_failing_start:
            way_on = "To evolve it all the same, set evolve.allow_failing_start=true."
            raise UsageError(f"The {cause}", "\n" * bool(words) + hint + way_on)
        warn(f"the {cause}")
        return
    say(f"The starting program scores {start.score:.10g}.")
    if start.score == 0 and words:
        warn(f"a score of 0 may be a fault that the evaluator caught. {hint}It said:{words}")
    if COMBINED not in start.metrics and len(start.rewards) > 1:
        warn(f"the evaluator gives no {COMBINED}, so a score is the mean of its numbers.")


def _result(plan: ProgramPlan, folder: EvolutionFolder, evolution: Evolution) -> dict[str, Any]:
    programs = list(evolution.programs.values())
    counts = Counter(each.status for each in programs if each.candidate)
    if (best := best_of(programs)) is None:
        fault = commonest_fault(programs) if counts else ""
        raise DivsearchError(f"No program in {folder.path} has a score.", fault)
    if counts["scored"] < counts.total() / 2:
        shares = f"{counts['scored']:,} of {counts.total():,}"
        warn(f"only {shares} candidates have a score. {commonest_fault(programs)}")
    tokens = [reply.tokens for reply in evolution.replies.values()]
    return {
        "format": FORMAT,
        "best": str(folder.best(plan.record.suffix)),
        "score": best.score,
        "metrics": best.metrics,
        "candidate": best.candidate,
        "start": evolution.programs[0].score,
        "candidates": counts.total(),
        "counts": {status: counts[status] for status in STATUSES},
        "tokens": None if None in tokens else sum(filter(None, tokens)),
        "stopped": evolution.stopped,
        "ignored": list(plan.ignored),
        "path": str(folder.path),
        "report": str(folder.path / REPORT),
    }
