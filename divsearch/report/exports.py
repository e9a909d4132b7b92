"""A comparison as a table: for a terminal, Markdown, CSV or LaTeX. Labels stay text in each."""

import csv
import io
import re
from collections.abc import Callable, Mapping
from typing import Any

from rich.console import Group
from rich.text import Text

from divsearch.report.comparison import excludes_zero
from divsearch.report.tables import figure, plain_table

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
}
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def title(comparison: Comparison) -> str:
    data = comparison["data"]
    return f"{comparison['problems']:,} {data['split']} problems of {comparison['task']}"


def rows(comparison: Comparison) -> list[list[str]]:
    """The header, and then a row for each metric and run."""
    table = [["metric", "run", "value", "95% interval", "difference", "95% interval", "tokens"]]
    for metric in comparison["metrics"]:
        all_oracles = all(run["metrics"][metric]["oracle"] for run in comparison["runs"])
        for place, run in enumerate(comparison["runs"]):
            own, gap = run["metrics"][metric], run["differences"].get(metric)
            table.append(
                [
                    "" if place else metric + " (oracle)" * all_oracles,
                    run["label"] + " (oracle)" * (own["oracle"] and not all_oracles),
                    figure(own["value"]),
                    _span(own, ".3f"),
                    f"{gap['value']:+.3f}{'*' if excludes_zero(gap) else ' '}" if gap else "",
                    _span(gap, "+.3f") if gap else "",
                    figure(own["tokens"], ",.0f"),
                ]
            )
    used = [any(row[column] for row in table[1:]) for column in range(len(table[0]))]
    return [[cell for cell, is_used in zip(row, used, strict=True) if is_used] for row in table]


def _span(interval: Mapping[str, Any], form: str) -> str:
    low, high = interval["low"], interval["high"]
    return "" if low is None else f"{low:{form}} to {high:{form}}"


def notes(comparison: Comparison) -> list[str]:
    """Any on what a star means comes first, right under the table."""
    runs, found = comparison["runs"], [note for note in comparison["notes"] if note[0] == "*"]
    if len(runs) > 1:
        found.append(
            f"Differences are from {comparison['reference']}, paired by problem. A star marks one "
            "whose interval leaves out 0, with no allowance for the number of comparisons."
        )
    pooled = ", ".join(f"{run['label']} {run['seeds']}" for run in runs if run["seeds"] > 1)
    found.append(
        f"Intervals cover the problems, and the training seeds where there are several ({pooled})."
        if pooled
        else "Intervals cover the choice of problems, and not of a training seed."
    )
    for crossing in (crossing for run in runs for crossing in run["crossings"]):
        clear = crossing["clear_from"]
        found.append(
            f"{crossing['metric']}: {crossing['ahead']} overtakes {crossing['behind']} at "
            f"k = {crossing['k']}, {f'clearly from {clear}' if clear else 'within the noise'}."
        )
    for run in runs:
        trouble = [
            f"{n:,} {s}" for s, n in run["counts"].items() if n and s not in ("solved", "wrong")
        ]
        if trouble:
            total = sum(run["counts"].values())
            found.append(f"Of {run['label']}'s {total:,} rollouts: {', '.join(trouble)}.")
    return list(dict.fromkeys([*found, *comparison["notes"]]))


def for_terminal(comparison: Comparison) -> Group:
    header, *body = rows(comparison)
    table = plain_table(*header)
    table.columns[1].justify = "left"
    for row in body:
        table.add_row(*map(Text, row))
    below = (Text(note, style="" if note[0] == "*" else "dim") for note in notes(comparison))
    return Group(Text(title(comparison), style="bold"), table, *below)


def as_markdown(comparison: Comparison) -> str:
    def plain(text: str) -> str:
        return MARKDOWN_SPECIAL.sub(r"\\\g<0>", " ".join(text.split()))

    header, *body = (f"| {' | '.join(map(plain, row))} |" for row in rows(comparison))
    rule = "|---|---|" + "--:|" * (len(rows(comparison)[0]) - 2)
    bullets = (f"- {plain(note)}" for note in notes(comparison))
    return "\n".join([f"{plain(title(comparison))}:", "", header, rule, *body, "", *bullets, ""])


def as_latex(comparison: Comparison) -> str:
    """A tabular for the booktabs package, with the notes as comments."""

    def line(row: list[str]) -> str:
        cells = ("".join(LATEX.get(c, c) for c in " ".join(cell.split())) for cell in row)
        return " & ".join(cells) + r" \\"

    header, *body = rows(comparison)
    comments = (f"% {' '.join(text.split())}" for text in (title(comparison), *notes(comparison)))
    opening = rf"\begin{{tabular}}{{ll{'r' * (len(header) - 2)}}}"
    ruled = (("\\midrule\n" if row[0] else "") + line(row) for row in body)
    ending = [r"\bottomrule", r"\end{tabular}", ""]
    return "\n".join([*comments, opening, r"\toprule", line(header), *ruled, *ending])


def as_csv(comparison: Comparison) -> str:
    """Unrounded. Text that a spreadsheet would take for a formula gets an apostrophe."""

    def plain(text: str) -> str:
        return f"'{text}" if text.lstrip(" ").startswith(FORMULA_STARTS) else text

    parts = ("value", "low", "high")
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    gaps = ("difference", "difference_low", "difference_high")
    writer.writerow(["run", "metric", *parts, *gaps, "tokens", "seeds", "oracle"])
    for run in comparison["runs"]:
        for metric, own in run["metrics"].items():
            gap = run["differences"].get(metric, {})
            figures = [*map(own.get, parts), *map(gap.get, parts), own["tokens"], run["seeds"]]
            writer.writerow([plain(run["label"]), plain(metric), *figures, own["oracle"]])
    return file.getvalue()


EXPORTS: dict[str, Callable[[Comparison], str]] = {
    ".md": as_markdown,
    ".csv": as_csv,
    ".tex": as_latex,
}
