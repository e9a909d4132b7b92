"""The report's figures, which are also the ones exported for papers."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, cast

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from divsearch.core.arrays import Floats
from divsearch.evaluation.scales import Scales
from divsearch.report.arms import Arm, interval_of, scales_of
from divsearch.report.crossings import budgets
from divsearch.report.evaluations import CURVES
from divsearch.report.evolution import records_of
from divsearch.store.evolution_folder import Program
from divsearch.store.run_folder import RunFolder

# Okabe and Ito's but for black, which most colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#997700")
DASHES = ("-", "--", "-.")
GREY = "#666666"
TRAINING = {"diversity": "reward diversity", "reward": "mean reward", "entropy": "entropy (nats)"}
PACE = {"lr": "learning rate", "step_kl": "KL of a step (nats a token)"}
MOST_POINTS, LEGEND_CHARACTERS = 60, 70
STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 10,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "divsearch",
    "text.parse_math": False,
}


@dataclass(frozen=True)
class Plot:
    name: str
    section: str
    choice: str
    """Its name among those of its section."""
    figure: Figure
    curves: Mapping[str, Floats] | None = None
    """For each label, rows of x and y, which the page shows to a pointer."""

    def pointable(self) -> dict[str, Any] | None:
        """After it has been saved, since that lays it out."""
        if not self.curves:
            return None
        (axes,) = self.figure.axes
        box = axes.get_position()
        curves = [[label, *own.round(8).tolist()] for label, own in self.curves.items()]
        return {"box": [box.x0, box.x1], "steps": list(axes.get_xlim()), "curves": curves}

    def saved(self, kind: str) -> bytes:
        file = io.BytesIO()
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type")) if kind == "svg" else None
        with styled():
            self.figure.savefig(file, format=kind, dpi=300, metadata=blank)
        return file.getvalue()


def styled() -> AbstractContextManager[None]:
    return matplotlib.rc_context(STYLE)  # type: ignore[arg-type]


def colour_of(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def new_axes(x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.2, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.grid(alpha=0.25, linewidth=0.5)
    return figure, axes


def add_legend(axes: Axes, lines: Mapping[str, Any], spacing: float = 0.5) -> None:
    # Given in full, since matplotlib would hide a label that starts with an underscore.
    labels = [f" {label}" if len(label) < 40 else f" …{label[-38:]}" for label in lines]
    # Below the axes, where no line can strike through it.
    across = max(1, min(4, LEGEND_CHARACTERS // (7 + max(map(len, labels)))))
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2), "ncols": across}
    axes.legend(list(lines.values()), labels, fontsize=9, labelspacing=spacing, **place)
    figure = cast(Figure, axes.figure)
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(labels) / across))


def _line(axes: Axes, index: int, x: Any, y: Any, **style: Any) -> Any:
    dash = DASHES[index // len(COLOURS) % len(DASHES)]
    marker = "o" if len(x) == 1 else None
    style.setdefault("ls", dash)
    return axes.plot(x, y, color=colour_of(index), marker=marker, **style)[0]


def _log_scale(axes: Axes) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def search_curves(arms: Sequence[Arm]) -> Iterator[Plot]:
    """best@k and pass@k with their 95% bands, by answers and by tokens."""
    scales_seen = scales_of(arms)
    for name in CURVES:
        drawn = {i: arm for i, arm in enumerate(arms) if arm.pool_size and name in arm.curves}
        ks = {index: budgets(arm.pool_size, 16) for index, arm in drawn.items()}
        costs = {i: c for i, arm in drawn.items() if (c := arm.mean(lambda e: e.tokens_per_answer))}
        units = {"answers": dict.fromkeys(drawn, 1.0), "tokens": costs}
        bands = {index: _band(arm, name, ks[index], scales_seen) for index, arm in drawn.items()}
        oracle = " (oracle)" * any(p["hidden"] for p in arms[0].first.problems)
        for unit, scales in units.items():
            if not scales:
                continue
            x = "answers, k" if unit == "answers" else "tokens generated for a problem"
            figure, axes = new_axes(x, f"{name}@k{oracle}")
            result, lines = arms[0].first.result, {}
            ceiling = result["ceiling"] if name == "best" else None
            low, high = axes.set_ylim(_range([bands[i] for i in scales], ceiling))
            for index, scale in scales.items():
                along, (value_K, low_K, high_K) = scale * np.array(ks[index]), bands[index]
                axes.fill_between(along, low_K, high_K, color=colour_of(index), alpha=0.15, lw=0)
                lines[drawn[index].label] = _line(axes, index, along, value_K)
            if ceiling is not None:
                line = axes.axhline(ceiling, color=GREY, ls="--", lw=1)
                lines["ceiling" + _out_of_sight([ceiling], low, high)] = line
            if unit == "answers" and (points := _baseline(result, name)):
                line = axes.plot(list(points), list(points.values()), ":", color=GREY)[0]
                lines["no model" + _out_of_sight(list(points.values()), low, high)] = line
            _log_scale(axes)
            add_legend(axes, lines)
            yield Plot(f"{name}-at-k-by-{unit}", "search", f"{name}@k by {unit}", figure)


def _band(arm: Arm, name: str, ks: Sequence[int], scales: Scales) -> Floats:
    values_XSPK, families = arm.curve(name, ks), arm.families
    scale = scales.of_metric(name, values_XSPK, is_share=name == "pass")
    intervals = (interval_of(values_XSPK[..., at], families, scale) for at in range(len(ks)))
    return np.array([(each.value, each.low, each.high) for each in intervals], dtype=float).T


def _range(bands: Sequence[Floats], ceiling: float | None) -> tuple[float, float]:
    """Every model is in it. A ceiling far above them would only squeeze them."""
    low = min(float(np.nanmin(band)) for band in bands)
    high = max(float(np.nanmax(band)) for band in bands)
    if ceiling is not None and ceiling - high < (high - low) / 2:
        high = max(high, ceiling)
    margin = 0.05 * (high - low) or 0.05
    return low - margin, high + margin


def _out_of_sight(values: Floats | Sequence[float], low: float, high: float) -> str:
    """For the legend, if the whole line is off the plot."""
    if max(values) < low:
        return f" (below, ≤ {max(values):.2f})"
    return f" (above, {min(values):.2f})" if min(values) > high else ""


def _baseline(result: Mapping[str, Any], name: str) -> dict[int, float]:
    known = ((key.partition("@"), y) for key, y in (result["baseline"] or {}).items())
    return dict(sorted((int(k), y) for (kind, _, k), y in known if kind == name))


def training_curves(runs: Mapping[str, tuple[int, Sequence[RunFolder]]]) -> Iterator[Plot]:
    """`runs` gives each label its colour's index and its seeds, whose mean and range are drawn."""
    # A step's rollouts come from the weights that it began with.
    sampled = {
        label: [[line | {"step": line["step"] - 1} for line in run.history()] for run in own]
        for label, (_, own) in runs.items()
    }
    validated = {label: [run.validations() for run in own] for label, (_, own) in runs.items()}
    checks = (key for own in validated.values() for lines in own for line in lines for key in line)
    validation = {
        key: key.replace("/", " ") for key in checks if "@" in key and key.count("/") == 1
    }
    for key, meaning in (TRAINING | PACE | validation).items():
        figure, axes = new_axes("training step", meaning)
        lines, curves = {}, {}
        for label, seeds in (validated if key in validation else sampled).items():
            if (found := over_seeds(seeds, key)) is not None:
                (steps, mean, low, high), index = found, runs[label][0]
                axes.fill_between(steps, low, high, color=colour_of(index), alpha=0.15, lw=0)
                lines[label] = _line(axes, index, steps, mean, lw=1.4)
                curves[label] = found[:2]
        if lines:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
            if key == "diversity" or key in PACE:
                axes.set_ylim(bottom=0)
            add_legend(axes, lines)
            name = "training-" + "".join(c if c.isalnum() else "-" for c in key)
            yield Plot(name, "training", meaning, figure, curves)


def over_seeds(seeds: Sequence[Sequence[Mapping[str, Any]]], key: str) -> Floats | None:
    """Rows of steps, means, lows and highs, over the steps that every seed has taken.

    The first step stands alone, and a long run's others are averaged in bins.
    """
    found = [
        {line["step"]: line[key] for line in own if line.get(key) is not None} for own in seeds
    ]
    found = [own for own in found if own]
    if not found or not (steps := sorted(set.intersection(*map(set, found)))):
        return None
    table = np.array([steps, *([own[step] for step in steps] for own in found)], dtype=float)
    bins = [table[:, :1]]
    if len(steps) > 1:
        bins += np.array_split(table[:, 1:], min(len(steps) - 1, MOST_POINTS), axis=1)
    at, *values = np.array([part.mean(axis=1) for part in bins]).T
    return np.array([at, np.mean(values, axis=0), np.min(values, axis=0), np.max(values, axis=0)])


def evolution_curves(arms: Sequence[Arm]) -> Iterator[Plot]:
    """The best candidate so far, beside as many independent answers."""
    views = (
        ("score", "best", "candidates"),
        ("solved", "pass", "candidates"),
        ("score", "best", "tokens"),
    )
    for field, rival, unit in views:
        figure, axes = new_axes(unit, f"{field}, of the best so far")
        lines = {}
        for index, arm in enumerate(arms):
            for name, curves in _adaptive_curves(arm).items() if rival in arm.curves else ():
                values_K = np.mean([curve[field] for curve in curves], axis=0)
                spent = np.array([curve["tokens"] for curve in curves], dtype=float).mean(axis=0)
                along = spent if unit == "tokens" else np.arange(1, len(values_K) + 1)
                if np.isnan(along).any():
                    continue
                oracle = " (oracle)" * arm.first.result["metrics"][f"{name}@{len(along)}"]["oracle"]
                lines[f"{arm.label}, {name}{oracle}"] = _line(axes, index, along, values_K)
                cost = arm.mean(lambda e: e.tokens_per_answer) if unit == "tokens" else 1
                if (ks := budgets(min(arm.pool_size, len(along)), 16)) and cost:
                    oracle = " (oracle)" * any(p["hidden"] for p in arm.first.problems)
                    values_K = arm.curve(rival, ks)[0].mean(axis=(0, 1))
                    line = _line(axes, index, cost * np.array(ks), values_K, ls=":")
                    lines[f"{arm.label}, {rival}@k{oracle}"] = line
        if lines:
            add_legend(axes, lines)
            yield Plot(f"evolution-{field}-by-{unit}", "evolution", f"{field} by {unit}", figure)


def program_curve(programs: Sequence[Program]) -> Plot:
    """Of `divsearch evolve`."""
    figure, axes = new_axes("candidates", "score, of the best so far")
    if records := records_of(programs):
        numbers = [each.candidate for each in [*records, programs[-1]]]
        scores = [each.score for each in [*records, records[-1]]]
        _line(axes, 0, numbers, scores, drawstyle="steps-post")
    return Plot("evolution-score-by-candidates", "evolution", "score by candidates", figure)


def _adaptive_curves(arm: Arm) -> dict[str, list[dict[str, Any]]]:
    """For each search, the curves of the evaluations that took it as far as the first did."""
    found = {}
    for name, own in arm.first.result["searches"].items():
        if "curve" in own:
            curves = (e.result["searches"].get(name, {}).get("curve") for e in arm.evaluations)
            found[name] = [c for c in curves if c and len(c["score"]) == len(own["curve"]["score"])]
    return found
