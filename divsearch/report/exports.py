"""A comparison as a table: for a terminal, Markdown, CSV or LaTeX. Labels stay text in each."""

import csv
import io
import re
import shutil
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from divsearch.config.metrics import lower_is_better
from divsearch.core.wording import counted
from divsearch.report.comparison import headline_metrics
from divsearch.report.crossings import LEVEL
from divsearch.report.tables import MOST_COLUMNS, figure, plain_table, span, trouble_in

Comparison = Mapping[str, Any]

MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$]")
LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
}
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
LEAST_LABEL = 12


def title(comparison: Comparison) -> str:
    data = comparison["data"]
    return f"{counted(comparison['problems'], data['split'], 'problem')} of {comparison['task']}"


def silent_metrics(comparison: Comparison) -> dict[str, int]:
    """Those that are 0 for every run, or a pass@k of 1 for each of several, with that value."""
    runs, found = comparison["runs"], {}
    for metric in comparison["metrics"]:
        values = {round(run["metrics"][metric]["value"], 9) for run in runs}
        if values == {0} or (values == {1} and len(runs) > 1 and metric.startswith("pass@")):
            found[metric] = int(values.pop())
    return found if len(found) < len(comparison["metrics"]) else {}


def telling_metrics(comparison: Comparison) -> list[str]:
    silent = silent_metrics(comparison)
    return [metric for metric in comparison["metrics"] if metric not in silent]


def wide_rows(comparison: Comparison, only: Sequence[str] = ()) -> list[list[str]]:
    """The header, and then a row for each run, with a column for each metric."""
    metrics, runs = only or telling_metrics(comparison), comparison["runs"]

    def cell(run: Mapping[str, Any], metric: str) -> str:
        own, gap = run["metrics"][metric], run["differences"].get(metric)
        margin = "" if own["low"] is None else f" ± {(own['high'] - own['low']) / 2:.3f}"
        return figure(own["value"]) + margin + "*" * bool(gap and gap["significant"])

    oracles = {m: " (oracle)" * any(run["metrics"][m]["oracle"] for run in runs) for m in metrics}
    body = [[run["label"], *(cell(run, metric) for metric in metrics)] for run in runs]
    return [["run", *(metric + oracles[metric] for metric in metrics)], *body]


def cited_metrics(comparison: Comparison) -> list[str]:
    versus = comparison["against_grpo"]
    return list(versus["gaps"]) if versus else headline_metrics(telling_metrics(comparison))


def finding(comparison: Comparison) -> str:
    """The diversity methods against GRPO. Without both, who leads at the two ends of the search."""
    runs, cited = {run["label"]: run for run in comparison["runs"]}, cited_metrics(comparison)
    smallest, metric = cited[0], cited[-1]
    if versus := comparison["against_grpo"]:
        return _against_grpo(versus, runs[versus["rival"]]["metrics"])
    if len(runs) == 1:
        ((label, run),) = runs.items()
        return f"{label} has a {metric} of {run['metrics'][metric]['value']:.3f}."
    lead, early = comparison["leads"][metric], comparison["leads"][smallest]
    leader = runs[lead["ahead"]]["metrics"]
    end = "lowest" if lower_is_better(metric) else "highest"
    text = f"{lead['ahead']} has the {end} {metric}, {leader[metric]['value']:.3f}: "
    if abs(lead["value"]) < LEVEL:
        text += f"the same as {lead['behind']}'s"
    else:
        text += f"{_gap(lead['value'])} {lead['behind']}'s, which is {_certainty(lead)}"
    if runs[early["ahead"]]["metrics"][smallest]["value"] > leader[smallest]["value"] + LEVEL:
        text += f"; at {smallest}, {early['ahead']} leads {early['behind']}"
        text += ", within the noise" * (not early["significant"])
    return f"{text}."


def _gap(value: float) -> str:
    size = f"{abs(value):.3f}" if round(value, 3) else "less than 0.001"
    return f"{size} {'above' if value > 0 else 'below'}"


def _against_grpo(versus: Mapping[str, Any], rivals: Mapping[str, Any]) -> str:
    def said(label: str, gap: Mapping[str, Any]) -> str:
        if abs(gap["value"]) < LEVEL:
            return f"{label} is level"
        certainty = "clear" if gap["significant"] else "within the noise"
        return f"{label} is {_gap(gap['value'])} ({certainty})"

    sentences = [
        f"At {metric}, where {versus['rival']} has {rivals[metric]['value']:.3f}, "
        f"{', '.join(said(*pair) for pair in gaps.items())}."
        for metric, gaps in reversed(versus["gaps"].items())
    ]
    is_any_clear = any(
        gap["significant"] for own in versus["gaps"].values() for gap in own.values()
    )
    if is_any_clear and not versus["across_seeds"]:
        sentences.append("A clear gap is between two models. To compare methods, train more seeds.")
    return " ".join(sentences)


def _certainty(lead: dict[str, Any]) -> str:
    if not lead["significant"]:
        return "within the noise"
    if lead["across_seeds"]:
        return "clear across seeds"
    return "clear for these two models, though not yet for their methods"


def rows(comparison: Comparison, *, in_full: bool = False) -> list[list[str]]:
    """The header, and a row for each metric and run. `in_full` names the metric in every row."""
    table = [["metric", "run", "value", "95% interval", "difference", "95% interval", "tokens"]]
    for metric in telling_metrics(comparison):
        all_oracles = all(run["metrics"][metric]["oracle"] for run in comparison["runs"])
        for place, run in enumerate(comparison["runs"]):
            own, gap = run["metrics"][metric], run["differences"].get(metric)
            table.append(
                [
                    "" if place and not in_full else metric + " (oracle)" * all_oracles,
                    run["label"] + " (oracle)" * (own["oracle"] and not all_oracles),
                    figure(own["value"]),
                    span(own, ".3f"),
                    f"{gap['value']:+.3f}{'*' if gap['significant'] else ' '}" if gap else "",
                    span(gap, "+.3f") if gap else "",
                    figure(own["tokens"], ",.0f"),
                ]
            )
    used = [any(row[column] for row in table[1:]) for column in range(len(table[0]))]
    return [[cell for cell, is_used in zip(row, used, strict=True) if is_used] for row in table]


def notes(comparison: Comparison) -> list[str]:
    """Any on what a star means comes first, right under the table."""
    runs, found = comparison["runs"], [note for note in comparison["notes"] if note[0] == "*"]
    if count := (len(runs) - 1) * len(telling_metrics(comparison)):
        meaning = (
            f"Stars allow for the {count} comparisons, so that luck alone puts one in about 1 "
            "table of 20. An interval may leave out 0 and still earn no star."
            if count > 1
            else "A star marks one whose interval leaves out 0."
        )
        reference = comparison["reference"]
        found.append(f"Differences are from {reference}, paired by problem. {meaning}")
        apart = [run for run in runs if run["against"] not in (None, reference)]
        found.append(" ".join(f"Those of {r['label']} are from {r['against']}." for r in apart))
    pooled = "; ".join(
        f"{run['seeds']} seeds of {run['label']}" for run in runs if run["seeds"] > 1
    )
    found.append(
        f"Intervals cover the problems, and the seeds where a row has several ({pooled})."
        if pooled
        else "Intervals cover the choice of problems, and not of a training seed."
    )
    found += crossing_notes(comparison)
    counts = []
    for run in runs:
        if trouble := trouble_in(run["counts"]):
            total = sum(run["counts"].values())
            counts.append(f"Of {run['label']}'s {counted(total, 'rollout')}: {trouble}.")
    found.append(" ".join(counts))
    for value in (0, 1):
        if silent := [m for m, own in silent_metrics(comparison).items() if own == value]:
            found.append(f"Left out, as {value} for every run: {', '.join(silent)}.")
    return list(dict.fromkeys(filter(None, [*found, *comparison["notes"]])))


def crossing_notes(comparison: Comparison) -> list[str]:
    found = []
    for crossing in (crossing for run in comparison["runs"] for crossing in run["crossings"]):
        clear = crossing["clear_from"]
        found.append(
            f"{crossing['metric']}: {crossing['ahead']} overtakes {crossing['behind']} at "
            f"k = {crossing['k']}, {f'clearly from {clear}' if clear else 'within the noise'}."
        )
    return found


def for_terminal(comparison: Comparison) -> Group:
    """A metric's name has a line of its own, so that long labels fit in 80 characters."""
    (_, _, *header), *body = rows(comparison)
    table = plain_table("", *header)
    for column in table.columns[1:]:
        column.no_wrap = True
    widths = (
        max(map(len, cells)) + 2 for cells in zip(header, *(row[2:] for row in body), strict=True)
    )
    room = max(LEAST_LABEL, shutil.get_terminal_size().columns - sum(widths))
    for metric, label, *figures in body:
        if metric:
            table.add_row(Text(metric, style="bold"))
        # The table would break a model's name anywhere, and this breaks it at a hyphen.
        lines = textwrap.fill(label, room, initial_indent=" ", subsequent_indent="  ")
        table.add_row(Text(lines), *map(Text, figures))
    below = (Text(note, style="" if note[0] == "*" else "dim") for note in notes(comparison))
    return Group(Text(title(comparison), style="bold"), table, *below)


def wide_notes(comparison: Comparison) -> list[str]:
    """Without the crossings, which go with the paired differences."""
    crossings = crossing_notes(comparison)
    kept = (note for note in notes(comparison) if note not in crossings)
    return [*kept, "± is half the width of the 95% interval."]


def terminal_tables(cells: list[list[str]]) -> list[RenderableType]:
    """In parts of a few columns, since the whole would not fit in 80 characters."""
    header, *body = cells
    parts: list[RenderableType] = []
    for start in range(1, len(header), MOST_COLUMNS):
        shown = slice(start, start + MOST_COLUMNS)
        table = plain_table(header[0], *header[shown])
        for column in table.columns[1:]:
            column.justify, column.no_wrap = "left", True
        for row in body:
            table.add_row(*map(Text, [row[0], *row[shown]]))
        parts += [table, ""]
    return parts


def wide_for_terminal(comparison: Comparison) -> Group:
    parts = terminal_tables(wide_rows(comparison))
    below = (Text(note, style="" if note[0] == "*" else "dim") for note in wide_notes(comparison))
    return Group(Text(title(comparison), style="bold"), *parts, Text(finding(comparison)), *below)


def _markdown(text: str) -> str:
    return MARKDOWN_SPECIAL.sub(r"\\\g<0>", " ".join(text.split()))


def markdown_table(cells: list[list[str]], labels: int) -> str:
    header, *body = (f"| {' | '.join(map(_markdown, row))} |" for row in cells)
    return "\n".join([header, "|" + "---|" * labels + "--:|" * (len(cells[0]) - labels), *body])


def as_markdown(comparison: Comparison) -> str:
    def bullets(texts: list[str]) -> str:
        return "\n".join(f"- {_markdown(text)}" for text in texts)

    parts = [f"{_markdown(title(comparison))}:", markdown_table(wide_rows(comparison), 1)]
    parts += [_markdown(finding(comparison))] if comparison["against_grpo"] else []
    parts += [bullets(wide_notes(comparison)), "In full:", markdown_table(rows(comparison), 2)]
    return "\n\n".join(filter(None, [*parts, bullets(crossing_notes(comparison))])) + "\n"


def _latex_row(row: list[str]) -> str:
    cells = ("".join(LATEX.get(c, c) for c in " ".join(cell.split())) for cell in row)
    return " & ".join(cells) + r" \\"


def latex_table(cells: list[list[str]]) -> list[str]:
    """The lines of a tabular, for the booktabs package."""
    header, *body = map(_latex_row, cells)
    opening = rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}"
    return [opening, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]


def as_latex(comparison: Comparison) -> str:
    """With the notes and the full table as comments."""
    comments = (
        f"% {' '.join(text.split())}" for text in (title(comparison), *wide_notes(comparison))
    )
    in_full = (f"% {_latex_row(row)}" for row in rows(comparison))
    return "\n".join([*comments, *latex_table(wide_rows(comparison)), *in_full, ""])


def csv_rows(comparison: Comparison) -> list[list[Any]]:
    """Unrounded."""
    parts, gaps = ("value", "low", "high"), ("difference", "difference_low", "difference_high")
    table: list[list[Any]] = [
        ["run", "metric", *parts, *gaps, "tokens", "seeds", "oracle", "significant"]
    ]
    for run in comparison["runs"]:
        for metric, own in run["metrics"].items():
            gap = run["differences"].get(metric, {})
            figures = [*map(own.get, parts), *map(gap.get, parts), own["tokens"], run["seeds"]]
            table.append([run["label"], metric, *figures, own["oracle"], gap.get("significant")])
    return table


def csv_text(cells: list[list[Any]]) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe."""

    def plain(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS)
        return f"'{cell}" if is_formula else cell

    csv.writer(file := io.StringIO(), lineterminator="\n").writerows(map(plain, r) for r in cells)
    return file.getvalue()


def as_csv(comparison: Comparison) -> str:
    return csv_text(csv_rows(comparison))


EXPORTS: dict[str, Callable[[Comparison], str]] = {
    ".md": as_markdown,
    ".csv": as_csv,
    ".tex": as_latex,
}
