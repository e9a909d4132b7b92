"""Opening prepared data as a later command would."""

from pathlib import Path

from divsearch.data.folder import DataFolder
from divsearch.registry.plugin_files import gather_plugin_files
from divsearch.registry.registry import Registry


def problems_in(path, split="test"):
    data = DataFolder.open(path)
    registry = Registry(gather_plugin_files([], [Path(path)]))
    return data.problems(split, data.task(registry, {}))
