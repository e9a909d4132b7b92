"""`divsearch.sweep`: training a product of settings, evaluating each run, and comparing them."""

import itertools
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from divsearch.config.identity import differences
from divsearch.config.options import SweepOptions
from divsearch.config.recipe import Recipe
from divsearch.config.tree import Arguments
from divsearch.core.console import muted, say
from divsearch.core.errors import DivsearchError, UsageError
from divsearch.core.estimator import Estimator
from divsearch.core.seeds import content_hash
from divsearch.data.folder import DataFolder
from divsearch.evaluation.evaluate import check_evaluation, evaluate
from divsearch.evaluation.failures import too_many_failed
from divsearch.registry.settings import Tree, as_tree, build_options, flatten, given, merge, section
from divsearch.report.compare import compare
from divsearch.report.conditions import as_setting
from divsearch.report.page import write_report
from divsearch.store.atomic import claimed, write_whole
from divsearch.store.eval_folder import RESULT
from divsearch.store.folders import check_destination, check_file, home
from divsearch.store.formats import Record, holds_record
from divsearch.store.model_folder import STARTER, weights_fingerprint
from divsearch.store.run_folder import RunConfig, RunFolder
from divsearch.store.snapshots import crc32
from divsearch.studies.jobs import Job, divide, run_all
from divsearch.studies.worker import Slot
from divsearch.training.train import train

RECORD = "sweep.json"
REPORT, FIGURES = "report.html", "figures"
TABLES = ("table.md", "table.tex", "table.csv")
FLAGS = ("model", "loss")
"""Those of `train` that can be varied too."""
ONLY_IN_EVALUATION = ("eval", "search")
FOR_THE_UNTRAINED = ("task", "sampling", "engine", "judge", "warmup")

Place = str | Path


class SweepRecord(Record):
    runs: list[str]


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One run, or an untrained model, with its evaluation."""

    title: str
    config: RunConfig
    run: RunFolder | None
    training: Mapping[str, Any]
    """The arguments of `train`."""
    evaluating: Mapping[str, Any]
    """Those of `evaluate`."""
    folder: Path
    """The evaluation's."""
    anew: bool = False

    def result(self) -> dict[str, Any] | None:
        """If it has figures, and they are of the weights that are there now."""
        if not (self.folder / RESULT).is_file() or (self.run and not self.run.model.is_dir()):
            return None
        result = json.loads((self.folder / RESULT).read_bytes())
        model = self.run.model if self.run else self.config.model
        is_current = result["fingerprint"] == weights_fingerprint(model)
        is_whole = not any(
            too_many_failed(own["counts"]) for own in (result, *result["searches"].values())
        )
        return result if is_current and is_whole else None

    def carry_out(self) -> None:
        if self.run:
            train(**self.training, out=self.run.path, resume=not self.anew, overwrite=self.anew)
        if self.anew or not self.result():
            model = self.run.path if self.run else self.config.model
            evaluate(model, **self.evaluating, out=self.folder, overwrite=True)


def sweep(
    *,
    methods: str | Sequence[str] = (),
    seeds: int | Sequence[int] = (),
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeded: Sequence[str] = (),
    jobs: int | None = None,
    metrics: str | Sequence[str] | None = None,
    engine: str | None = None,
    data: Place | None = None,
    model: Place | None = None,
    backend: str | None = None,
    loss: str | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    gpus: int | None = None,
    nodes: int | None = None,
    ray_address: str | None = None,
    recipe: Place | None = None,
    out: Place | None = None,
    dry_run: bool = False,
    options: Mapping[str, Any] | None = None,
    plugins: Sequence[Place] = (),
    trust_code: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Trains and evaluates every combination, and returns the `runs`, `comparison` and `report`.

    The arguments are the command's flags; `options` holds the keys of `--set`. Only what is missing
    is done. If any job fails the rest go on, and then it raises.
    """
    asked = {
        "methods": [methods] if isinstance(methods, str) else methods,
        "seeds": [seeds] if isinstance(seeds, int) else seeds,
        "vary": vary,
        "seeded": seeded,
    }
    of_recipe = section(Recipe.load(recipe).fields, "sweep")
    of_recipe["vary"] = flatten(section(of_recipe, "vary"))
    axes = build_options(SweepOptions, of_recipe | {k: v for k, v in asked.items() if v}, "sweep")
    common = {
        "data": DataFolder.pick(data).path,
        "recipe": recipe,
        "plugins": plugins,
        "trust_code": trust_code,
    }
    training = common | {
        "model": model,
        "backend": backend,
        "loss": loss,
        "steps": steps,
        "epochs": epochs,
    }
    training |= {"gpus": gpus, "nodes": nodes, "ray_address": ray_address}
    settings = merge(as_tree(given(**{"eval.metrics": metrics})), as_tree(options))
    runs = _plan_runs(
        axes, training, common | {"engine": engine}, settings, Path(out) if out else home()
    )
    name = f"{runs[0].config.task['name']}-{content_hash([str(run.folder) for run in runs])[:8]}"
    folder = Path(out) if out else home() / "sweeps" / name
    cells = [*_plan_untrained(runs, folder), *runs]
    slots = _slots(runs[0].config, jobs, gpus)
    if dry_run:
        return _summary(folder, cells, {})

    with claimed(folder):
        if not holds_record(folder / RECORD, SweepRecord):  # Such files are then the user's own.
            for file in (*TABLES, REPORT, RECORD):
                check_file(folder / file, overwrite=False)
            check_destination(folder / FIGURES, overwrite=False, is_ours=False)
        missing = [replace(c, anew=overwrite) for c in cells if overwrite or not c.result()]
        record = SweepRecord(runs=[str(cell.run.path) for cell in runs if cell.run])
        write_whole(folder / RECORD, record.model_dump_json(indent=2))
        say(
            f"Sweep: {folder}, {len(runs)} runs. "
            f"{len(missing)} of {len(cells)} jobs are left, {len(slots)} at a time."
        )
        failures = _carry_out(missing, slots, folder)
        summary = _summary(folder, cells, failures)
        # Each seed may have a starter of its own, and the table needs only one.
        firsts: dict[str, Path] = {}
        for cell in filter(Cell.result, cells):
            firsts.setdefault(cell.title, cell.folder)
        if done := list(firsts.values()):
            with muted():
                tables = [folder / table for table in TABLES]
                summary["comparison"] = compare(*done, out=tables, overwrite=True)
                page = write_report(
                    *done, out=folder / REPORT, plots=folder / FIGURES, overwrite=True
                )
            summary["report"] = page["path"]
            say(f"The tables, the figures and report.html are in {folder}.")
    if failures:
        causes = "".join(f"\n  {title}: {cause}" for title, cause in failures.items())
        raise DivsearchError(
            f"{len(failures)} of {len(cells)} jobs failed. The tables leave out:{causes}\n",
            "Run the same command again to go on with those.",
        )
    return summary


def _plan_runs(
    axes: SweepOptions, training: Tree, common: Tree, settings: Tree, root: Path
) -> list[Cell]:
    """Every run is checked before any starts. A method that lacks a varied option runs once."""
    registry = Arguments(plugins=common["plugins"], trust_code=common["trust_code"]).registry(
        common["data"]
    )
    options = {method: registry.find(Estimator, method).model_fields for method in axes.methods}

    def applies(key: str, method: str) -> bool:
        return not key.startswith("method.") or key.split(".")[1] in options[method]

    for key in axes.vary:
        if key in ("method", "seed"):
            raise UsageError(f"--vary does not take {key}.", f"Repeat --{key}.")
        if key in flatten(settings) or training.get(key) is not None:
            raise UsageError(f"{key} is both varied and set.", "Do one or the other.")
    fixed = section(settings, "method")
    for key in (*axes.vary, *(f"method.{key}" for key in fixed)):
        if not any(applies(key, method) for method in axes.methods):
            raise UsageError(f"None of these methods takes {key}.", "See `divsearch plugins list`.")
    cells: dict[Path, Cell] = {}
    for method in axes.methods:
        keys = [key for key in axes.vary if applies(key, method)]
        taken = {key: value for key, value in fixed.items() if key in options[method]}
        shared = settings | {"method": taken} if fixed else settings
        for *values, seed in itertools.product(*(axes.vary[key] for key in keys), axes.seeds):
            varied = dict(zip(keys, values, strict=True))
            flags = {key: str(varied[key]) for key in FLAGS if key in varied}
            own = {key: varied[key] for key in keys if key not in FLAGS}
            tree = merge(as_tree(dict.fromkeys(axes.seeded, seed)), shared, as_tree(own))
            title = " ".join(
                [method, *(as_setting(*pair) for pair in varied.items()), f"seed {seed}"]
            )
            arguments = training | flags | {"method": method, "seed": seed}
            cell = _plan_run(title, arguments, common | {"seed": seed}, tree, root)
            assert cell.run
            if twin := cells.get(cell.run.path):
                raise UsageError(
                    f"{twin.title} and {title} are one experiment.",
                    "Vary only settings that change training, and give each value once.",
                )
            cells[cell.run.path] = cell
    return list(cells.values())


def _plan_run(title: str, training: Tree, evaluating: Tree, tree: Tree, root: Path) -> Cell:
    training = training | {
        "options": {k: v for k, v in tree.items() if k not in ONLY_IN_EVALUATION}
    }
    # A run brings its own settings to an evaluation, except for the keys that it hides.
    kept = (*ONLY_IN_EVALUATION, "judge", "engine")
    evaluating = evaluating | {"options": {k: v for k, v in tree.items() if k in kept}}
    try:
        with muted():
            planned = train(**training, dry_run=True)
    except UsageError as error:
        raise UsageError(f"{title}: {error.cause}", error.fix) from error
    config = RunConfig.model_validate(planned["config"])
    run = RunFolder(root / "runs" / Path(planned["path"]).name)
    if not run.exists():  # The first release gave the same experiment another hash.
        stem = run.path.name.rpartition("-")[0]
        akin = (own for own in RunFolder.all(root) if own.path.name.startswith(f"{stem}-"))
        run = next((own for own in akin if not differences(own.config(), config)), run)
    if run.exists() and (changed := differences(run.config(), config)):
        key, (old, new) = next(iter(changed.items()))
        raise UsageError(
            f"{run.path} has {key} {old!r}, where this sweep has {new!r}.",
            "Move that run, or choose another folder with --out.",
        )
    folder = run.evals / f"sweep-{_evaluation_hash(config, evaluating)}"
    return Cell(
        title=title, config=config, run=run, training=training, evaluating=evaluating, folder=folder
    )


def _plan_untrained(runs: Sequence[Cell], folder: Path) -> list[Cell]:
    """Each model that a run begins from, under the settings of the first such run."""
    cells: dict[str, Cell] = {}
    for cell in runs:
        config, asked = cell.config, cell.training["options"]
        starter = config.warmup and {k: v for k, v in config.warmup.items() if k != "answers"}
        if (model := content_hash([config.model, starter])) not in cells:
            shared = {key: asked[key] for key in FOR_THE_UNTRAINED if key in asked}
            evaluating = {**cell.evaluating, "options": shared | cell.evaluating["options"]}
            with muted():
                check_evaluation(config.model, **evaluating)
            name = f"untrained-{model[:8]}-{_evaluation_hash(config, evaluating)}"
            title = f"untrained {Path(config.model).name}"
            cells[model] = replace(
                cell, title=title, run=None, evaluating=evaluating, folder=folder / "evals" / name
            )
    return list(cells.values())


def _evaluation_hash(config: RunConfig, evaluating: Mapping[str, Any]) -> str:
    test = [crc32(file) for file in Path(evaluating["data"]).glob("test.parquet")]
    asked = json.loads(json.dumps(evaluating["options"], default=str))
    own = [evaluating["seed"], evaluating["engine"]]
    return content_hash([asked, config.eval, config.plugins, config.data.hash, test, *own])[:8]


def _slots(config: RunConfig, jobs: int | None, gpus_each: int | None) -> list[Slot]:
    if config.cluster and config.cluster["ray_address"]:  # Ray gives out the devices.
        return divide(jobs or 1, [], 1, is_small=False)
    gpus: list[str] = []
    if config.engine["device"] in ("auto", "cuda"):
        import torch

        named = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = named.split(",") if named else list(map(str, range(torch.cuda.device_count())))
        gpus = gpus[: torch.cuda.device_count()]
    shared = len(gpus) // (jobs or 1) if config.cluster else 1
    is_small = config.model == STARTER or config.engine["threads"] == 1
    return divide(jobs, gpus, max(1, gpus_each or shared), is_small)


def _carry_out(cells: Sequence[Cell], slots: Sequence[Slot], folder: Path) -> dict[str, str]:
    """The cause of each failure. The longest runs start first, so that no slot waits at the end."""

    def cost(cell: Cell) -> int:
        train = cell.config.train
        return bool(cell.run) * train["steps"] * train["group_size"] * cell.config.answers

    jobs = [
        Job(
            cell.title,
            partial(Cell.carry_out, cell),
            folder / ".jobs" / f"{content_hash(str(cell.folder))[:16]}.lock",
            cell.run,
            cell.config.train["steps"] if cell.run else 1,
        )
        for cell in sorted(cells, key=cost, reverse=True)
    ]
    run_all(jobs, slots)
    return {job.title: job.failure for job in jobs if job.failure}


def _summary(folder: Path, cells: Sequence[Cell], failures: Mapping[str, str]) -> dict[str, Any]:
    def row(cell: Cell) -> dict[str, Any]:
        is_begun = cell.run and cell.run.exists()
        state = "done" if cell.result() else "begun" if is_begun else "new"
        return {
            "title": cell.title,
            "path": cell.run and str(cell.run.path),
            "method": cell.run and cell.config.method["name"],
            "seed": cell.config.seed,
            "state": "failed" if cell.title in failures else state,
            "evaluation": str(cell.folder),
        }

    return {
        "path": str(folder),
        "runs": [row(cell) for cell in cells if cell.run],
        "untrained": [row(cell) for cell in cells if not cell.run],
        "comparison": None,
        "report": None,
    }
