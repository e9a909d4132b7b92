"""Files to start from: `divsearch.examples` and `divsearch.new_plugin`."""

import filecmp
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from divsearch.core.console import say
from divsearch.core.errors import UsageError, unknown_name
from divsearch.registry.hooks import HOOKS, INTERFACE
from divsearch.registry.registry import Registry
from divsearch.store.atomic import building, write_whole
from divsearch.store.folders import check_destination, check_parent

NAME = re.compile(r"[a-z][a-z0-9]*(?:[-_][a-z0-9]+)*")
LONGEST_NAME = 40
EXAMPLES = Path(__file__).with_name("examples")
EPISODE = "episode"
"""A task too, which is written only if it is asked for."""
MODULES = {
    "task": "task",
    "episode": "episode",
    "weight-sampler": "sampler",
    "estimator": "estimator",
    "search-strategy": "search",
    "embedder": "embedder",
    "engine": "engine",
}


def examples(*, out: str | Path | None = None) -> dict[str, Any]:
    """Copies the guides' files into `out`, and returns its `path`. It replaces no file."""
    folder, changed = Path(out or "examples").expanduser(), []
    for file in sorted(filter(Path.is_file, EXAMPLES.glob("*/*"))):
        copy = folder / file.relative_to(EXAMPLES)
        if not copy.exists():
            check_parent(copy)
            write_whole(copy, file.read_text(encoding="utf-8"))
        elif not filecmp.cmp(file, copy, shallow=False):
            changed.append(str(copy))
    kept = f" These differ from ours, and are kept: {', '.join(changed)}." * bool(changed)
    say(f"The examples are in {folder}.{kept}")
    return {"path": str(folder), "changed": changed}


def new_plugin(name: str, *, kinds: Sequence[str] = ()) -> dict[str, Any]:
    """Writes an installable package in `./name`, and returns its `path` and its plugins' `name`."""
    short = re.sub(r"^divsearch[-_]", "", name)
    if not NAME.fullmatch(name) or not NAME.fullmatch(short) or len(name) > LONGEST_NAME:
        raise UsageError(
            f"{name!r:.60} cannot name a package.",
            f"Use up to {LONGEST_NAME} lower-case letters, digits and hyphens, as in my-method.",
        )
    asked = set(map(_kind, kinds)) or MODULES.keys() - {EPISODE}
    wanted = [kind for kind in MODULES if kind in asked]
    module = f"divsearch_{short.replace('-', '_')}"
    entries = Registry().entries
    is_ours = name == "divsearch" or module == "divsearch_tasks"
    if is_ours or any((kind, short) in entries for kind in wanted):
        raise UsageError(f"The name '{short}' is taken.", "Choose another.")
    if (folder := Path(name)).exists():
        raise UsageError(f"{folder} already exists.", "Choose another name, or move it away.")
    check_destination(folder, overwrite=False, is_ours=False)

    hooks = {base.kind: hook for hook, base in HOOKS.items()}
    hooks[EPISODE] = hooks["task"]
    stem = short.title().replace("-", "").replace("_", "")
    parts = [
        {"module": MODULES[kind], "hook": hooks[kind], "class": stem + MODULES[kind].title()}
        for kind in wanted
    ]
    files = {"pyproject.toml": "pyproject.toml", "README.md": "README.md"}
    files |= {"test_contracts.py": "tests/test_contracts.py"}
    files |= {"hooks.py": f"src/{module}/__init__.py"}
    files |= {f"{part['module']}.py": f"src/{module}/{part['module']}.py" for part in parts}
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("divsearch.authoring"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    facts: dict[str, Any] = {"package": name, "name": short, "module": module, "stem": stem}
    facts |= {"parts": parts, "has": [part["module"] for part in parts], "interface": INTERFACE}
    with building(folder) as temporary:
        for template, path in files.items():
            (temporary / path).parent.mkdir(parents=True, exist_ok=True)
            text = templates.get_template(f"{template}.jinja").render(facts)
            (temporary / path).write_text(text, encoding="utf-8")
    say(f"The package is in {folder}. Next: pip install -e ./{folder}, and see its README.md.")
    return {"path": str(folder), "name": short, "kinds": wanted}


def _kind(text: str) -> str:
    for kind, short in MODULES.items():
        if text in (kind, short):
            return kind
    raise unknown_name("kind", text, MODULES)
