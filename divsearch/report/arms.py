"""One side of a comparison: the evaluations that differ only in their seeds."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from divsearch.core.arrays import Floats
from divsearch.core.errors import UsageError
from divsearch.core.seeds import content_hash
from divsearch.evaluation.scales import Scales
from divsearch.report.conditions import as_setting, differences
from divsearch.report.evaluations import Evaluation
from divsearch.report.labels import data_apart, model_names, run_labels
from divsearch.search.intervals import TAIL, Interval, Scale, pooled_interval
from divsearch.store.model_pins import as_one_word, model_pins


@dataclass(frozen=True)
class Arm:
    label: str
    by_seed: Sequence[Sequence[Evaluation]]
    """For each training seed, an evaluation for each sampling seed."""

    @property
    def evaluations(self) -> list[Evaluation]:
        return [evaluation for own in self.by_seed for evaluation in own]

    @property
    def first(self) -> Evaluation:
        return self.by_seed[0][0]

    @cached_property
    def at_best(self) -> "Arm":
        return replace(self, by_seed=[[each.at_best for each in own] for own in self.by_seed])

    @property
    def pool_size(self) -> int:
        return min(evaluation.pool_size for evaluation in self.evaluations)

    @property
    def families(self) -> list[int]:
        return self.first.families

    @property
    def curves(self) -> list[str]:
        return min((evaluation.curves for evaluation in self.evaluations), key=len)

    def stacked(self, read: Callable[[Evaluation], Floats | None]) -> Floats | None:
        """A row for each training seed, in which the sampling seeds are averaged."""
        rows = [[read(evaluation) for evaluation in own] for own in self.by_seed]
        if any(values is None for own in rows for values in own):
            return None
        return np.array([np.array(own).mean(axis=0) for own in rows])

    def curve(self, name: str, ks: Sequence[int]) -> Floats:
        """Of shape (extremes, seeds, problems, ks)."""
        values_XSPK = self.extremes(lambda evaluation: evaluation.curve(name, ks))
        assert values_XSPK is not None
        return values_XSPK

    def extremes(self, read: Callable[[Evaluation], Floats | None]) -> Floats | None:
        """`stacked` with failed rollouts at their worst and, if there are any, at their best."""
        sides = [self, self.at_best][: 1 + any(each.has_failures for each in self.evaluations)]
        found = [side.stacked(read) for side in sides]
        return None if found[0] is None else np.array(found)

    def mean(self, read: Callable[[Evaluation], float | None]) -> float | None:
        values = [read(evaluation) for evaluation in self.evaluations]
        return None if None in values else float(np.array(values).mean())

    def unsolved(self) -> set[str]:
        """The problems that no stored sample solves."""
        if "pass" not in self.curves:
            raise UsageError(
                f"For {self.label}, nothing says what solves a problem, so none is unsolved.",
                "Define it, as with --set task.solved_at=SCORE, and evaluate again.",
            )
        solved = {
            name
            for evaluation in self.evaluations
            for name, samples in evaluation.samples().items()
            if any(any(sample["solved"] or ()) for sample in samples)
        }
        return {problem["id"] for problem in self.first.problems} - solved


def interval_of(
    own_XSP: Floats,
    families: Sequence[Hashable],
    scale: Scale,
    *,
    less: Floats | None = None,
    tail: float = TAIL,
) -> Interval:
    """Of a mean or a paired difference, covering whatever the failed rollouts would have scored."""
    others = [[]] if less is None else [[-other_SP] for other_SP in less]
    cases = ([own_SP, *other] for own_SP in own_XSP for other in others)
    worst, *rest = (pooled_interval(terms, families, scale, tail) for terms in cases)
    return worst.covering(*rest)


def scales_of(arms: Sequence[Arm]) -> Scales:
    """What any arm's answers earned is possible for all."""
    return Scales.of(own for arm in arms for each in arm.evaluations for own in each.rewards)


def references(arms: Sequence[Arm]) -> list[int]:
    """The arm that each is compared with, which is the first.

    But where that is an untrained model, a run is compared with the one that it began from, under
    the run's own settings, if that is in the table too.
    """
    untrained = [index for index, arm in enumerate(arms) if not arm.first.result["run"]]

    def of(evaluation: Evaluation) -> int:
        if not (0 in untrained and untrained[1:] and (run := evaluation.run)):
            return 0
        pins = model_pins(run.starter) or run.config().model_pins
        own = (i for i in untrained if arms[i].first.result["fingerprint"] == as_one_word(pins))
        alike = [i for i in own if not differences(arms[i].first, evaluation)]
        return max(alike, key=lambda i: _wording(arms[i].first) == _wording(evaluation), default=0)

    return [of(arm.first) for arm in arms]


def arms_of(evaluations: Sequence[Evaluation]) -> list[Arm]:
    groups: dict[str, dict[int | None, dict[int | None, Evaluation]]] = {}
    for evaluation in evaluations:
        result = evaluation.result
        seeds = groups.setdefault(_identity(evaluation, evaluations), {})
        own = seeds.setdefault(result["run"] and result["run"]["seed"], {})
        if (twin := own.setdefault(result["seed"], evaluation)) is not evaluation:
            raise UsageError(
                f"{twin.path} and {evaluation.path} have one model, sampling and seed, so their "
                "samples would count twice.",
                "Name one of them, or evaluate again with another --seed.",
            )
    members = [[list(own.values()) for own in seeds.values()] for seeds in groups.values()]
    labels = _labels([[own[0] for own in by_seed] for by_seed in members])
    return [Arm(label, by_seed) for label, by_seed in zip(labels, members, strict=True)]


def _wording(evaluation: Evaluation) -> list[str | None]:
    return [evaluation.result["task"].get(key) for key in ("system_prompt", "answer_tag")]


def _identity(evaluation: Evaluation, everything: Sequence[Evaluation]) -> str:
    result = evaluation.result
    # One file's name says nothing of what it held.
    if result["completions"] or _served_another_model(evaluation, everything):
        return str(evaluation.path.resolve())
    engine = result["engine"]
    model: list[object] = [
        evaluation.experiment if result["run"] else result["fingerprint"] or result["model"]
    ]
    if evaluation.config:
        model.append(data_apart(evaluation.config, [e.config for e in everything if e.config]))
    if evaluation.tag or (evaluation.superseded and evaluation.is_of_its_run):
        model.append(evaluation.tag or str(result["run"]["steps"]))
    elif evaluation.superseded or not result["run"]:
        model += [evaluation.superseded, result["fingerprint"]]
    # Evaluations of one search under different options are there to be told apart.
    search = {spec["name"]: spec for spec in result["search"].values() if len(spec) > 1}
    how = [result[key] for key in ("answers", "prompting", "samples")]
    how += [evaluation.sampling, evaluation.varied]
    how += [*_wording(evaluation), result["title"]]
    how += [engine.get("base_url"), engine.get("adapter"), _settings_apart(evaluation, everything)]
    return content_hash([model, search, *how])


def _served_another_model(evaluation: Evaluation, everything: Sequence[Evaluation]) -> bool:
    """Other results from one served name and seed are the only sign of other weights."""
    result, keys = evaluation.result, ("model", "seed", "sampling", "engine")
    return result["engine"]["name"] == "openai" and any(
        other is not evaluation
        and all(other.result[key] == result[key] for key in keys)
        and other.samples() != evaluation.samples()
        for other in everything
    )


def _settings_apart(evaluation: Evaluation, everything: Sequence[Evaluation]) -> list[str]:
    """Its own value of each setting in which it differs from any other."""
    found = (differences(evaluation, other) for other in everything)
    own = {key: pair[0] for each in found for key, pair in each.items()} | evaluation.departures
    return [as_setting(key, own[key]) for key in sorted(own)]


def _labels(arms: Sequence[Sequence[Evaluation]]) -> list[str]:
    """The first that is its alone: what sets its run apart, its name, and its evaluation's.

    It adds the step of an earlier model of the run, and any settings that are not shared.
    """
    firsts = [seeds[0] for seeds in arms]
    configs = {
        index: next((config for config in own if config.label), own[0])
        for index, seeds in enumerate(arms)
        if (own := [each.config for each in seeds if each.config])
    }
    apart = dict(zip(configs, run_labels(list(configs.values())), strict=True))
    names, spare, models = [], [], model_names([first.result["model"] or "" for first in firsts])
    for index, first in enumerate(firsts):
        run, settings = first.result["run"], _settings_apart(first, firsts)
        step = first.tag or (run["steps"] if first.superseded else None)
        if first.superseded and first.run and not first.is_of_its_run:
            settings.insert(0, "since replaced")
        method = apart.get(index) or (run and run["method"]["name"])
        told = (method or "").split(", ")[1:]
        settings = [
            each for each in settings if not any(f".{each}".endswith(f".{t}") for t in told)
        ]
        ending = f"@{step}" * (step is not None) + f" ({', '.join(settings)})" * bool(settings)
        name = first.result["label"].removesuffix(f"@{run['steps']}" if run else "")
        model = None if run else models[index]
        usual = [each + ending for each in (method, name, model, first.path.name) if each]
        title = first.result["title"]
        names.append([title, title + ending, *usual] if title else usual)
        spare.append(f"{first.path}{ending}")
    counts = Counter(name for own in names for name in set(own))
    return [
        next((name for name in own if counts[name] == 1), path)
        for own, path in zip(names, spare, strict=True)
    ]


def is_across_seeds(*pair: Arm) -> bool:
    """A model that is no run's, such as the untrained one, has no other seed to try."""
    has_several = [len(arm.by_seed) > 1 for arm in pair]
    return any(has_several) and all(
        own or not arm.first.result["run"] for own, arm in zip(has_several, pair, strict=True)
    )
