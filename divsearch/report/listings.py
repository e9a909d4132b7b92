"""What `doctor` and `plugins` print."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

from divsearch.core.task import Finding


def findings_table(findings: Sequence[Finding]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for finding in findings:
        table.add_row(Text(finding.subject), Text(finding.found))
        if finding.fix:
            table.add_row("", Text(finding.fix, style="yellow"))
    return table


def plugins_table(plugins: Sequence[Mapping[str, Any]]) -> Table:
    table = Table(
        Column("plugin", no_wrap=True),
        Column("summary and options", overflow="fold"),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        leading=1,
    )
    for plugin in plugins:
        origin = f"{plugin['package']} {plugin['version'] or ''}"
        options = (f"{key}={_as_typed(o['default'])}" for key, o in plugin["options"].items())
        table.add_row(
            Text.assemble(
                (plugin["name"], "bold"), f"\n{plugin['kind'] or 'package'}\n", (origin, "dim")
            ),
            Text(f"Set aside: {plugin['error']}", style="red")
            if "error" in plugin
            else Text.assemble(f"{plugin['summary']}\n", ("  ".join(options), "cyan")),
        )
    return table


def checks_table(rows: Sequence[Mapping[str, Any]]) -> Table:
    """A row for each plugin, with every failure, and each reason for skipping once."""
    table = Table("plugin", "checks", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.columns[1].overflow = "fold"
    for (kind, name), grouped in groupby(rows, key=itemgetter("kind", "name")):
        own = list(grouped)
        counts = Counter(row["status"] for row in own)
        text = Text(", ".join(f"{count} {status}" for status, count in counts.items()))
        for reason in dict.fromkeys(row["detail"] for row in own if row["status"] == "skipped"):
            text.append(f"\nSkipped: {reason}.", style="dim")
        for row in (row for row in own if row["status"] == "failed"):
            text.append(f"\n{row['check']}: {row['detail']}", style="red")
        table.add_row(Text.assemble((name, "bold"), f" {kind or ''}"), text)
    return table


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
