"""The typed tree that every command works from, and the arguments that it is made of."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from divsearch.config.metrics import strategy_classes
from divsearch.config.options import ClusterOptions, EvalOptions, TrainOptions, WarmupOptions
from divsearch.config.recipe import Recipe
from divsearch.core.embedder import Embedder
from divsearch.core.endpoint_options import JudgeOptions
from divsearch.core.engine import Engine
from divsearch.core.estimator import Estimator
from divsearch.core.plugin import Options, Plugin
from divsearch.core.sampling import Sampling
from divsearch.core.task import Task
from divsearch.registry.plugin_files import gather_plugin_files, stored_plugin_files
from divsearch.registry.registry import Registry
from divsearch.registry.settings import Tree, build_options, check_keys, section

LOCAL = "local"
SCHEMAS: dict[str, type[Options]] = {
    "sampling": Sampling,
    "train": TrainOptions,
    "warmup": WarmupOptions,
    "cluster": ClusterOptions,
    "eval": EvalOptions,
}
PLUGINS: dict[str, type[Plugin]] = {"method": Estimator, "embedder": Embedder, "engine": Engine}
"""Each of these sections holds a plugin's `name`, and its options."""

MakeTask = Callable[[Tree], Task]
"""Lays the `task` section over the options that the problems were made with."""


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """What a command was given. None stands for an argument that was left out."""

    recipe: Recipe = field(default_factory=Recipe)
    flags: Tree = field(default_factory=dict)
    """Those that stand for `--set` keys, by section."""
    options: Tree = field(default_factory=dict)
    """The keys of `--set`."""
    plugins: Sequence[str | Path] = ()
    trust_code: bool = False
    method: str | None = None
    data: Sequence[str | Path] = ()
    model: str | None = None
    backend: str | None = None
    loss: str | None = None
    seed: int | None = None
    label: str | None = None
    engine: str = LOCAL
    ids: Path | None = None
    dry_run: bool = False

    def registry(self, *folders: Path | None) -> Registry:
        """With the files of `--plugin`, and then the copies in these runs and data folders."""
        copies = [file for folder in folders if folder for file in stored_plugin_files(folder)]
        return Registry(gather_plugin_files(self.plugins, copies, trust_code=self.trust_code))


@dataclass(frozen=True, kw_only=True)
class Config:
    """A branch for each section. One that a command does not take holds its defaults."""

    task: Task
    method: Estimator | None
    embedder: Embedder | None
    engine: Engine
    judge: JudgeOptions | None
    sampling: Sampling
    train: TrainOptions
    warmup: WarmupOptions
    cluster: ClusterOptions | None
    eval: EvalOptions
    search: Tree
    """Each strategy takes its own keys of these."""
    verl: Tree
    """veRL's own configuration judges these."""

    @staticmethod
    def of(tree: Tree, registry: Registry, make_task: MakeTask) -> "Config":
        judge = section(tree, "judge")
        branches: dict[str, Any] = {"task": make_task(section(tree, "task"))}
        for name, kind in PLUGINS.items():
            spec = section(tree, name)
            branches[name] = registry.build(kind, spec, name) if spec else None
        for name, schema in SCHEMAS.items():
            branches[name] = build_options(schema, section(tree, name), name)
        return Config(
            judge=build_options(JudgeOptions, judge, "judge") if judge else None,
            search=section(tree, "search"),
            verl=section(tree, "verl"),
            **branches,
        )


def check_sections(tree: Tree, sections: Collection[str], registry: Registry, task: str) -> None:
    """Refuses any key that these sections lack, and suggests the nearest from all of them."""

    def keys(name: str) -> Collection[str]:
        values = section(tree, name)
        if name in SCHEMAS or name == "judge":
            return SCHEMAS.get(name, JudgeOptions).model_fields
        if name == "task" and values.get("name", task) == task:  # The data refuses another name.
            return ["name", *registry.find(Task, task).model_fields]
        if name == "search":
            metrics = build_options(EvalOptions, section(tree, "eval"), "eval").metrics
            return [
                key for kind in strategy_classes(metrics, registry) for key in kind.model_fields
            ]
        if name in PLUGINS and "name" in values:
            return ["name", *registry.find(PLUGINS[name], str(values["name"])).model_fields]
        return values

    check_keys(tree, {name: keys(name) for name in sections})
