"""A plan as plain data, from which another process rebuilds it."""

from collections.abc import Sequence
from dataclasses import dataclass

from divsearch.config.options import ResolvedTrainOptions
from divsearch.config.tree import LOCAL, Config
from divsearch.core.problem import Problem
from divsearch.core.task import Task
from divsearch.models.source import ModelSource
from divsearch.registry.plugin_files import PluginFile
from divsearch.registry.registry import Registry
from divsearch.store.run_folder import RunConfig
from divsearch.training.plan import Plan


@dataclass(frozen=True)
class Job:
    record: RunConfig
    plugin_files: Sequence[PluginFile]
    trust_code: bool
    model_location: str
    train_problems: Sequence[Problem]
    validation_problems: Sequence[Problem]

    @staticmethod
    def of(plan: Plan) -> "Job":
        """Warms the starter up, if that is the model and it is not cached."""
        return Job(
            plan.record,
            [PluginFile(file.path.resolve(), file.source) for file in plan.plugin_files],
            plan.trust_code,
            plan.source.locate(),
            plan.train_problems,
            plan.validation_problems,
        )

    def plan(self) -> Plan:
        registry = Registry(self.plugin_files)
        tree = self.record.model_dump(exclude={"eval"})
        tree["engine"]["name"] = LOCAL
        return Plan.on(
            Config.of(tree, registry, lambda spec: registry.build(Task, spec, "task")),
            train=ResolvedTrainOptions.model_validate(self.record.train),
            record=self.record,
            plugin_files=self.plugin_files,
            trust_code=self.trust_code,
            source=ModelSource.open(self.model_location, trust_code=self.trust_code),
            train_problems=self.train_problems,
            validation_problems=self.validation_problems,
        )
