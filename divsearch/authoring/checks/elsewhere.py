"""Rebuilding plugins from their JSON options in another process, as a Ray worker does."""

import json
import os
import pkgutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from divsearch.authoring.checks import embedders, engines, estimators, samplers, searches, tasks
from divsearch.authoring.checks.contract import Skipped
from divsearch.core.errors import describe
from divsearch.core.plugin import Plugin
from divsearch.core.seeds import content_hash
from divsearch.registry.plugin_files import PluginFile
from divsearch.registry.registry import Registry

CONTRACTS = {
    module.CONTRACT.kind.kind: module.CONTRACT
    for module in (tasks, samplers, estimators, searches, embedders, engines)
}


def signature(plugin: Plugin) -> list[str | None]:
    """Hashes of its options and, unless that cannot be tried here, of what it does."""
    done = None
    with suppress(Skipped):
        done = content_hash(CONTRACTS[plugin.kind].behaviour(plugin))
    return [content_hash(plugin.spec()), done]


def signatures_elsewhere(plugins: Sequence[Plugin], registry: Registry) -> list[Any]:
    """For each, its `signature` there, or the text of an error."""
    order = {
        "files": [str(file.path) for file in registry.files],
        "plugins": [
            [p.kind, p.spec(), f"{type(p).__module__}:{type(p).__qualname__}"] for p in plugins
        ],
    }
    # Another hash seed shows a plugin that depends on `hash`, or on the order of a set.
    variables = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONHASHSEED": "random"}
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        done = subprocess.run(
            [sys.executable, "-m", __name__, str(results)],
            input=json.dumps(order),
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        if done.returncode or not results.exists():
            return [f"the process ended with {done.stderr.strip()[-200:]!r}"] * len(plugins)
        return json.loads(results.read_text(encoding="utf-8"))


def _rebuilt(registry: Registry, kind: str, spec: dict[str, Any], place: str) -> Any:
    try:
        if (kind, spec["name"]) not in registry.entries:
            registry.include(pkgutil.resolve_name(place))
        return signature(registry.build(CONTRACTS[kind].kind, spec, CONTRACTS[kind].prefix))
    except Exception as error:
        return describe(error)


if __name__ == "__main__":
    asked = json.load(sys.stdin)
    installed = Registry([PluginFile.read(Path(path)) for path in asked["files"]])
    found = [_rebuilt(installed, *each) for each in asked["plugins"]]
    Path(sys.argv[1]).write_text(json.dumps(found), encoding="utf-8")
