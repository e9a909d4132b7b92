"""The docs' option tables. `python -m tests.docs.option_tables` renews them."""

import json
import re
from pathlib import Path

from divsearch.config.options import ClusterOptions, TrainOptions, WarmupOptions
from divsearch.core.sampling import Sampling
from divsearch.engines.local.engine import LocalEngine
from divsearch.registry.registry import describe_options
from divsearch.search.evolve import Evolve
from divsearch.search.expected_best import ExpectedBest

DOCS = Path(__file__).parents[2] / "docs"
TABLES = {
    DOCS / "configuration.md": {
        "## `train.*`": TrainOptions,
        "## `sampling.*`": Sampling,
        "## `engine.*`": LocalEngine,
        "## `warmup.*`": WarmupOptions,
        "## `cluster.*`": ClusterOptions,
    },
    DOCS / "search.md": {"Option of `expected-best`": ExpectedBest, "Option of `evolve`": Evolve},
}


def current_page(path):
    page = path.read_text(encoding="utf-8")
    for heading, options in TABLES[path].items():
        rows = [
            f"| `{name}` | `{json.dumps(option['default'])}` | {option['description']} |\n"
            for name, option in describe_options(options).items()
        ]
        table = re.compile(r"(^\| `.*\n)+", re.MULTILINE).search(page, page.index(heading))
        page = page[: table.start()] + "".join(rows) + page[table.end() :]
    return page


if __name__ == "__main__":
    for path in TABLES:
        path.write_text(current_page(path), encoding="utf-8")
