"""One seed of an arm: train it, choose among its candidates on validation, and test the choice."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import divsearch
from divsearch.data.folder import DataFolder
from divsearch.evaluation.subjects import Subject
from divsearch.store.run_folder import RunFolder
from divsearch_tasks.countdown import CountdownTask
from experiments.arms import DATA, Arm, Tuning
from experiments.exact import exact_pass
from experiments.stored import Stored, keep

CHOOSING_PUZZLES = {"independent": 200, "distinct": 100}


def data_folder(name: str) -> Path:
    if not (data := Path("data", name)).exists():
        divsearch.preprocess(**{"task": name, "out": data, **DATA.get(name, {})})
    return data


def make(name: str, arm: Arm, seed: int, data: Path, start: str | Path | None) -> None:
    model = trained(arm, seed, data, start) if arm.method else Path(str(start))
    flags: dict[str, Any] = {"data": data, "seed": seed, "recipe": arm.recipe}
    options = {"sampling.draws": arm.draws}
    if unseen := arm.unseen:
        ids = Path(f"{unseen.data}-ids.txt")
        ids.write_text("".join(f"{number}\n" for number in unseen.ids))
        flags |= {"data": data_folder(unseen.data), "split": unseen.split, "ids": ids}

    def tested(choice: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
        settings = dict(choice["chosen"])
        chosen = f"{model}@{step}" if (step := settings.pop("step", None)) else model
        found = divsearch.evaluate(chosen, options={**options, **settings, **more}, **flags)
        return {**found, "choice": choice}

    if not (tuning := arm.tuning):
        result = divsearch.evaluate(model, options=options, **flags)
        if arm.method and Subject.named(str(model)).before_rl():
            alone = divsearch.evaluate(f"{model}@0", options=options, **flags)
            keep(f"{name}-warm-up", seed, alone, [])
    elif arm.task == "countdown":
        is_first = (name, seed) == (arm.chosen_by, 0)
        if arm.chosen_by and not is_first:
            result = tested(Stored.of(arm.chosen_by, (0,)).results[0]["choice"], {})
        else:
            result = tested(_countdown_choice(model, arm, tuning, data), {})
    else:
        vary = {"temperature": tuning.temperatures}
        vary |= {"blend": tuning.blends} if arm.method else {}
        early = [f"{model}@{step}" for step in tuning.early_steps if arm.method]
        result = divsearch.evaluate(*early, model, vary=vary, choose=tuning.metric, **flags)
    history = RunFolder(model).history()[: result["run"]["steps"]] if arm.method else []
    for suffix, settings in arm.also_measured.items():
        keep(f"{name}-{suffix}", seed, tested(result["choice"], settings), history)
    keep(name, seed, result, history)


def trained(arm: Arm, seed: int, data: Path, start: str | Path | None) -> Path:
    """Arms that differ only in how they are tuned or tested share a run."""
    own = "".join(f"-{key}={Path(str(value)).name}" for key, value in arm.options.items())
    setting = "-".join(dict.fromkeys([arm.task, Path(arm.recipe or arm.task).stem]))
    out, options = Path("runs", f"{setting}-{arm.method}{own}-s{seed}"), dict(arm.options)
    if not start:
        options |= {"warmup.seed": seed, "train.validate_every": 0, "train.snapshot_every": 20}
    flags: dict[str, Any] = {"data": data, "model": start, "recipe": arm.recipe, "seed": seed}
    if not RunFolder(out).model.exists():
        divsearch.train(arm.method, options=options, out=out, resume=out.exists(), **flags)
    return out


def exact_validation(
    model: str | Path,
    data: Path,
    blend: float = 1,
    temperatures: Sequence[float] = (1,),
    draws: str = "independent",
) -> Mapping[float, Mapping[str, float]]:
    """On Countdown: by temperature, and then by metric."""
    problems = DataFolder.open(data).problems("validation", CountdownTask())
    problems = problems[: CHOOSING_PUZZLES[draws]]
    return exact_pass(model, blend, temperatures, problems, (1, 16), draws)


def _countdown_choice(model: Path, arm: Arm, tuning: Tuning, data: Path) -> dict[str, Any]:
    """In the form of a result's `choice`."""
    is_run = bool(arm.method)
    last = len(RunFolder(model).history()) if is_run else None
    tried: list[dict[str, Any]] = []
    for step in (*tuning.early_steps, last) if is_run else (None,):
        for blend in tuning.blends if is_run else (1,):
            named = f"{model}@{step}" if step else model
            of_run = {"step": step, "eval.blend": blend} if is_run else {}
            found = exact_validation(named, data, blend, tuning.temperatures, arm.draws)
            tried += [
                {"settings": of_run | {"sampling.temperature": temperature}, "metrics": metrics}
                for temperature, metrics in found.items()
            ]
    best = max(tried, key=lambda each: each["metrics"][tuning.metric])
    return {"metric": tuning.metric, "chosen": best["settings"], "tried": tried}
