"""YAML that cannot lose a key or grow without bound."""

import re
from typing import Any

import yaml

from divsearch.core import limits


class StrictLoader(yaml.SafeLoader):
    """PyYAML lets a repeated key replace the first, and a few nested aliases fill the memory."""

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self._sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        assert node is not None
        if is_alias and node not in self._sizes:
            raise _refusal("an alias lies inside its own anchor", node)
        if not is_alias:
            self._sizes[node] = self._size(node)
        if self._sizes[node] > limits.YAML_BYTES:
            raise _refusal(f"its aliases expand past {limits.YAML_BYTES:,} characters", node)
        return node

    def _size(self, node: yaml.Node) -> int:
        if isinstance(node, yaml.ScalarNode):
            return 1 + len(node.value)
        if isinstance(node, yaml.SequenceNode):
            return 1 + sum(self._sizes[item] for item in node.value)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise _refusal(f"the key '{key.value}' is repeated", key)
            seen.add(str(key.value))
        return 1 + sum(self._sizes[part] for pair in node.value for part in pair)


class SettingsLoader(StrictLoader):
    """For what people type. To PyYAML, which follows YAML 1.1, `5e-2` is text."""


SettingsLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)


def _refusal(problem: str, node: yaml.Node) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
