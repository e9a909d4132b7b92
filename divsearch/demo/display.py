"""What the demo prints: a table, the curves, and one maze under each model's routes."""

from collections.abc import Mapping
from pathlib import Path

from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.text import Text

from divsearch.config.options import DEFAULT_KS
from divsearch.demo.experiment import KS, METHODS
from divsearch.registry.registry import Registry
from divsearch.report.curves import Curve, plot_curves
from divsearch.report.tables import Result, counts_line, models_table
from divsearch.store.data_folder import DataFolder
from divsearch.store.eval_folder import SAMPLES
from divsearch.store.rows import read_json_lines

STYLES = {"starter": "white", "grpo": "red", "vpo": "green", "mupo": "blue"}
ROUTE_GLYPHS = "[─-╿]"


def demo_display(results: Mapping[str, Result]) -> Group:
    first = results["starter"]
    return Group(
        _heading(f"The best score among k answers, on {first['problems']} test mazes"),
        models_table(
            {_label(name): result for name, result in results.items()},
            [f"best@{k}" for k in DEFAULT_KS],
        ),
        Text(
            f"± is half the 95% interval over mazes. Tokens are for {KS[-1]} answers. The baseline "
            "walks at random towards the exit, blind to walls; the ceiling is the exact optimum.",
            style="dim",
        ),
        *(Text(f"{_label(n)}: {counts_line(r)}", style="dim") for n, r in results.items()),
        _heading("best@k"),
        _curves(results),
        _heading(f"{KS[-1]} answers from each model to the first test maze"),
        _mazes(results),
        Text("S start, E exit, G gold, D diamond, L lava, B bonus, █ wall", style="dim"),
    )


def _label(name: str) -> str:
    return name.upper() if name in METHODS else name


def _heading(text: str) -> Text:
    return Text(f"\n{text}", style="bold")


def _curves(results: Mapping[str, Result]) -> Text:
    def values(name: str) -> list[float]:
        return [results[name]["metrics"][f"best@{k}"]["value"] for k in KS]

    ceiling = results["starter"]["ceiling"]
    curves = {"ceiling": Curve([ceiling] * len(KS), "╌", "dim")}
    for name in ("starter", "mupo", "grpo", "vpo"):
        curves[_label(name)] = Curve(values(name), name[0], STYLES[name])
    return plot_curves(KS, curves, min(values(name)[0] for name in METHODS), ceiling)


def _mazes(results: Mapping[str, Result]) -> RenderableType:
    data = DataFolder.open(results["starter"]["data"]["path"])
    task = data.task(Registry(), {})
    problem = data.problems("test", task)[0]
    panels = []
    for name, result in results.items():
        lines = [line for _, line in read_json_lines(Path(result["path"]) / SAMPLES)]
        own = [line for line in lines if line["id"] == problem.id]
        routes = {answer for line in own for answer in line["answers"] if answer is not None}
        best = max(score for line in own for score in line["scores"])
        picture = Text(task.draw(problem, sorted(routes)) or "")
        picture.highlight_regex(ROUTE_GLYPHS, STYLES[name])
        picture.highlight_regex("[SEGDLB]", "bold")
        title, caption = (
            Text(_label(name), style="bold"),
            f"{len(routes)} distinct\nbest {best:.3f}",
        )
        panels.append(Text("\n").join([title, picture, Text(caption)]))
    return Columns(panels, padding=(1, 3))
