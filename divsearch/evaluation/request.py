"""What a command asks for, laid over what the run trained with."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from divsearch.core.embedder import DEFAULT_EMBEDDER, Embedder
from divsearch.core.errors import UsageError
from divsearch.core.judge_options import JudgeOptions
from divsearch.core.task import Task
from divsearch.engines.options import ENGINES, OpenAIOptions
from divsearch.evaluation.metrics import DIAGNOSE, EMBEDDING_DIVERSITY
from divsearch.evaluation.options import EvalOptions
from divsearch.evaluation.settings import (
    choose_engine,
    evaluation_keys,
    for_engine,
    split_recipe_evaluation,
)
from divsearch.evaluation.subjects import Subject, pick_subjects
from divsearch.models.options import WarmupOptions
from divsearch.models.starter.card import STARTER, is_starter
from divsearch.registry.options import build_options, check_keys
from divsearch.registry.plugin_files import gather_plugin_files, stored_plugin_files
from divsearch.registry.registry import Registry
from divsearch.registry.settings import Tree, as_tree, given, merge, section
from divsearch.rollouts.judge_settings import settle_judge
from divsearch.store.data_folder import DataFolder
from divsearch.store.recipes import Recipe

SHARED_WITH_TRAINING = ("task", "sampling", "engine", "judge", "warmup")
WITHOUT_A_DOWNLOAD = "ngram"


@dataclass(frozen=True, kw_only=True)
class EvalRequest:
    """What every evaluation of one command shares."""

    engine: str
    flags: Tree
    options: Tree
    recipe: Recipe
    ids: Path | None = None
    plugins: Sequence[str | Path]
    trust_code: bool

    @staticmethod
    def of(
        engine: str | None, base_url: str | None, options: Mapping[str, Any] | None, **rest: Any
    ) -> "EvalRequest":
        settings = merge(as_tree(given(**{"engine.base_url": base_url})), as_tree(options))
        return EvalRequest(engine=choose_engine(engine, settings), options=settings, **rest)

    def subjects(self, names: Sequence[str]) -> list[Subject]:
        """With a server and no name, its model. The latest run is unlikely to be what it serves."""
        if self.engine != "openai":
            return pick_subjects(names, self.recipe.model)
        from_recipe = for_engine(split_recipe_evaluation(self.recipe.evaluation())[1], "openai")
        values = section(merge(from_recipe, self.options), "engine")
        if not values.get("base_url"):
            raise UsageError(
                "--engine openai has no default server.",
                "Name one, as in --base-url http://localhost:8000/v1.",
            )
        if names:
            return [Subject.served(name) for name in names]
        from divsearch.clients.endpoint import Endpoint

        name = Endpoint(build_options(OpenAIOptions, values, "engine")).pick_model()
        return [Subject(Path(name).name or name, name)]

    def registry(self, subject: Subject, data: DataFolder | None) -> Registry:
        folders = [owner.path for owner in (subject.run, data) if owner]
        copies = [file for folder in folders for file in stored_plugin_files(folder)]
        return Registry(gather_plugin_files(self.plugins, copies, trust_code=self.trust_code))


@dataclass(frozen=True)
class Settings:
    options: EvalOptions
    sections: Tree
    judge: JudgeOptions | None


def resolve_settings(
    request: EvalRequest, subject: Subject, task_name: str, registry: Registry
) -> Settings:
    """What the run trained with, under the recipe, the flags and then `--set`."""
    config, recipe, task = subject.config, request.recipe, registry.find(Task, task_name)
    inherited: Tree = {}
    if subject.model and is_starter(subject.model):
        inherited = {name: Recipe.load(STARTER).fields[name] for name in ("warmup", "engine")}
    run_flags, run_sections = split_recipe_evaluation(config.eval if config else {})
    recipe_flags, recipe_sections = split_recipe_evaluation(recipe.evaluation())
    options = build_options(EvalOptions, merge(run_flags, recipe_flags, request.flags), "eval")
    if config:
        inherited["sampling"] = dict(config.sampling)
        if options.answers not in (None, config.answers):  # Its limit was for another format.
            inherited["sampling"]["max_tokens"] = None
        if config.task["name"] == task_name:
            inherited["task"] = {k: v for k, v in config.task.items() if k not in task.data_options}
        elif prompt := config.task.get("system_prompt"):
            inherited["task"] = {"system_prompt": prompt}
    trained = recipe.training(config.method["name"] if config else "")
    shared: Tree = {name: trained[name] for name in SHARED_WITH_TRAINING if name in trained}
    # These engine settings are the trainer's, or come from a run's folder, which must not be able
    # to choose a server or the key that it is sent.
    below = for_engine(merge(inherited, run_sections, shared), "local")
    if request.engine != "local":
        below.pop("engine", None)
    below = merge(below, for_engine(recipe_sections, request.engine))
    keys = evaluation_keys(options.metrics, registry)
    # A recipe's search options are for its own metrics, which a flag may have replaced.
    if "metrics" in request.flags:
        below["search"] = {k: v for k, v in section(below, "search").items() if k in keys["search"]}
    sections = merge(below, request.options)
    if isinstance(sections.get("embedder"), str):
        sections["embedder"] = {"name": sections["embedder"]}
    keys["engine"] = ENGINES[request.engine].model_fields
    keys["task"] = ["name", *task.model_fields]
    keys["embedder"] = section(sections, "embedder")  # `pick_embedder` judges these.
    if subject.model is not None:
        keys["method"] = section(sections, "method")  # And `pick_method` these.
    check_keys(sections, keys | {"warmup": WarmupOptions.model_fields})

    of_run = merge(section(inherited, "task"), run_sections)
    judge = settle_judge(of_run, merge(shared, recipe_sections, request.options), check=True)
    # A judge with no rubric is there to verify, and leaves the task's own rewards alone.
    is_verifier = section(sections, "search").get("verifier") == "judge"
    only_verifies = is_verifier and not (task.calls_judge or task.consults_judge)
    scorer = None if judge and only_verifies and not judge["rubric"] else judge
    sections["task"] = section(sections, "task") | {"judge": scorer}
    return Settings(options, sections, JudgeOptions(**judge) if judge else None)


def pick_embedder(
    settings: Settings, subject: Subject, diagnostics: Collection[str], registry: Registry
) -> Embedder | None:
    """`diagnose` alone, and the starter, download nothing unless asked to."""
    asked = section(settings.sections, "embedder")
    if not {EMBEDDING_DIVERSITY, DIAGNOSE} & set(diagnostics):
        if asked:
            raise UsageError(
                "embedder.* is set, and no metric embeds anything.",
                f"Add --metric {EMBEDDING_DIVERSITY}, or leave it out.",
            )
        return None
    is_light = EMBEDDING_DIVERSITY not in diagnostics or is_starter(subject.model or "")
    name = WITHOUT_A_DOWNLOAD if is_light and "model" not in asked else DEFAULT_EMBEDDER
    return registry.build(Embedder, {"name": name} | asked, "embedder")
