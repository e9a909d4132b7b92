"""From what the user called a model to a source that suits the data."""

from divsearch.config.options import WarmupOptions
from divsearch.core.errors import UsageError
from divsearch.core.task import Task
from divsearch.data.folder import DataFolder
from divsearch.models.source import ModelSource
from divsearch.models.starter.build import starter_source
from divsearch.store.model_folder import STARTER


def open_model(
    name: str, data: DataFolder | None, task: Task, warmup: WarmupOptions, *, trust_code: bool
) -> ModelSource:
    """Does no long work: the starter warms up, and weights download, only when they load."""
    if name == STARTER:
        data = data or DataFolder.pick(None)
        if data.has_images:
            raise UsageError(
                f"The starter reads text alone, and {data.path} has images.",
                "Name a vision-language model, such as HuggingFaceTB/SmolVLM-256M-Instruct.",
            )
        return starter_source(task, data.problems("train", task), warmup)
    source = ModelSource.open(name, trust_code=trust_code)
    check_starter_task(source, task)
    return source


def check_starter_task(source: ModelSource, task: Task) -> None:
    if source.starter and source.starter.task != task.name:
        raise UsageError(
            f"{source.name} was built for the task '{source.starter.task}', and these problems are "
            f"of '{task.name}'.",
            "Name that task's data with --data, or another model.",
        )
