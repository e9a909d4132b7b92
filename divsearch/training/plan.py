"""Everything that a run needs, resolved and checked before any long work."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from divsearch.core.console import muted, say, warn
from divsearch.core.embedder import Embedder
from divsearch.core.errors import UsageError, unknown_name
from divsearch.core.estimator import Estimator, Step
from divsearch.core.extras import TRACKERS
from divsearch.core.problem import Problem
from divsearch.core.sampling import Sampling
from divsearch.core.task import Task
from divsearch.evaluation.settings import check_recipe_evaluation
from divsearch.models.options import EngineOptions, WarmupOptions
from divsearch.models.starter.card import STARTER
from divsearch.registry.options import build_options
from divsearch.registry.plugin_files import PluginFile, gather_plugin_files, stored_plugin_files
from divsearch.registry.registry import Registry
from divsearch.registry.settings import Tree, given, section
from divsearch.rollouts.collect import Question
from divsearch.store.data_folder import DataFolder
from divsearch.store.formats import versions
from divsearch.store.parquet_layout import problems_hash
from divsearch.store.run_folder import DataReference, RunConfig, RunFolder, model_location
from divsearch.training.choosing import BACKENDS, choose_backend
from divsearch.training.losses import LOSSES
from divsearch.training.options import ResolvedTrainOptions
from divsearch.training.request import TrainRequest
from divsearch.training.resolving import fit_overlong, resolve_train
from divsearch.training.settings import training_settings
from divsearch.training.verl.options import ClusterOptions
from divsearch.training.verl.passed import passed_settings
from divsearch.training.verl.sizing import check_division, size_cluster

if TYPE_CHECKING:
    from divsearch.models.source import ModelSource

DEFAULT_METHOD = "vpo"
CPU_RANK_DEFAULTS = {"micro_batch_tokens": 2048}
GPU_RANK_DEFAULTS = {"micro_batch_tokens": 8192, "gradient_checkpointing": True}


@dataclass(frozen=True, kw_only=True)
class Plan:
    config: RunConfig
    plugin_files: Sequence[PluginFile]
    trust_code: bool
    task: Task
    estimator: Estimator
    embedder: Embedder | None
    source: "ModelSource"
    train_problems: Sequence[Problem]
    validation_problems: Sequence[Problem]
    train: ResolvedTrainOptions
    sampling: Sampling
    engine: EngineOptions
    cluster: ClusterOptions | None
    """Present when veRL trains."""
    backend_reason: str | None = None

    def step(self, index: int) -> Step:
        return Step(index=index, total=self.train.steps, seed=self.config.seed)

    def first_questions(self) -> list[Question]:
        """Every problem, put as the first step would put it."""
        problems = (*self.train_problems, *self.validation_problems)
        return [ask(self.estimator, self.source, problem, self.step(0)) for problem in problems]


def ask(estimator: Estimator, source: "ModelSource", problem: Problem, step: Step) -> Question:
    """The problem, put as the estimator wants it and as the model can read it."""
    prompting = estimator.prompting(problem, step)
    return Question(problem, replace(prompting, terse=source.starter is not None))


def make_plan(request: TrainRequest, resumed: RunFolder | None = None) -> Plan:
    stored = resumed.config() if resumed else None
    method, loss, seed = _experiment(request, stored)
    data = DataFolder.pick(request.data or (stored.data.existing_path() if stored else None))
    data = data.as_used_by(stored)
    copies = [
        *(stored_plugin_files(resumed.path) if resumed else ()),
        *stored_plugin_files(data.path),
    ]
    registry = Registry(gather_plugin_files(request.plugins, copies, trust_code=request.trust_code))
    for name in (method, *request.recipe.method_names):
        registry.find(Estimator, name)
    named_model = request.model or request.recipe.model
    model = model_location(named_model) if named_model else stored.model if stored else STARTER
    settings = training_settings(
        request, stored, registry, task=data.task_spec["name"], method=method, model=model
    )

    task = data.task(registry, section(settings, "task"))
    estimator = registry.build(Estimator, settings["method"], "method")
    embedder = registry.build(Embedder, settings["embedder"], "embedder")
    sampling = _sampling(section(settings, "sampling"))
    engine = build_options(EngineOptions, section(settings, "engine"), "engine")
    warmup = build_options(WarmupOptions, section(settings, "warmup"), "warmup")
    warmup = warmup.covering(estimator.answers_per_rollout)
    evaluation = request.recipe.evaluation() or (stored.eval if stored else {})
    check_recipe_evaluation(evaluation, registry)
    train_problems, validation_problems = data.training_problems(task)
    problems = [*train_problems, *validation_problems]
    for problem in problems:
        estimator.check_problem(problem)

    cluster, reason = _hardware(request, stored, settings, engine)
    train_values = section(settings, "train")
    if cluster:
        defaults = GPU_RANK_DEFAULTS if cluster.gpus else CPU_RANK_DEFAULTS
        train_values = defaults | given(**train_values)
    with muted():  # To find mistakes now. The model settles the rate, and which problems fit.
        train = resolve_train(train_values, loss, estimator, len(train_problems), size=lambda: 1)
    for tracker in train.trackers:
        TRACKERS[tracker].require("train.trackers")
    if cluster:
        check_division(cluster, train)

    # These import torch, which the mistakes above need not wait for.
    from divsearch.models.devices import Placement
    from divsearch.models.opening import open_model
    from divsearch.rollouts.fitting import fit_sampling, leave_out_too_long

    if not cluster:
        Placement.choose(engine)
    source = open_model(model, data, task, warmup, trust_code=request.trust_code)
    first_step = Step(index=0, total=train.steps, seed=seed)
    questions = [ask(estimator, source, problem, first_step) for problem in problems]
    fit = fit_sampling(source, task, questions, sampling)
    sampling = fit.sampling
    train_problems = leave_out_too_long(fit, source, train_problems, "train")
    validation_problems = leave_out_too_long(fit, source, validation_problems, "validation")
    train = resolve_train(train_values, loss, estimator, len(train_problems), source.size)
    if cluster:
        check_division(cluster, train)
        _check_pictures_on_verl(source, train_problems)
    train = fit_overlong(train, loss, sampling.max_tokens or 0)

    embeds = "embeddings" in estimator.needs
    if "embedder" in request.options and not embeds:
        warn(f"embedder.* changes nothing here, because {method} embeds nothing.")
    config = RunConfig(
        model=model,
        seed=seed,
        backend="verl" if cluster else "local",
        loss=loss,
        data=DataReference(
            path=str(data.path.resolve()),
            hash=problems_hash(problems),
            held_out_by_id=data.held_out_by_id,
            too_long=len(fit.too_long),
        ),
        task=task.spec(),
        method=estimator.spec(),
        answers=estimator.answers_per_rollout,
        train=train.model_dump(mode="json"),
        sampling=sampling.model_dump(mode="json"),
        engine=engine.model_dump(mode="json"),
        embedder=embedder.spec() if embeds else None,
        warmup=warmup.model_dump(mode="json") if model == STARTER else None,
        cluster=cluster.model_dump(mode="json") if cluster else None,
        verl=passed_settings(section(settings, "verl"), request) if cluster else None,
        eval=evaluation,
        plugins={file.path.name: file.digest for file in registry.files},
        versions=versions(*(["verl", "ray", "vllm"] if cluster else [])),
    )
    return Plan(
        config=config,
        plugin_files=registry.files,
        trust_code=request.trust_code,
        task=task,
        estimator=estimator,
        embedder=embedder if embeds else None,
        source=source,
        train_problems=train_problems,
        validation_problems=validation_problems,
        train=train,
        sampling=sampling,
        engine=engine,
        cluster=cluster,
        backend_reason=reason,
    )


def _check_pictures_on_verl(source: "ModelSource", problems: Sequence[Problem]) -> None:
    """A micro-batch with no picture crashes veRL's Qwen2-VL code, and hangs SmolVLM's ranks."""
    vision, plain = source.chat.vision, [problem for problem in problems if not problem.images]
    if vision and plain and vision.model_type != "qwen3_vl":
        raise UsageError(
            f"Problem '{plain[0].id}' has no picture, and veRL cannot train {source.name} on such "
            "a one.",
            "Give every problem a picture, use Qwen3-VL, or train with --backend local.",
        )


def _experiment(request: TrainRequest, stored: RunConfig | None) -> tuple[str, str, int]:
    """The method, the loss and the seed."""
    method = request.method or (stored.method["name"] if stored else None)
    if method is None and request.model:
        method = DEFAULT_METHOD
        say(f"Method: {method}. Name another with --method.")
    if method is None:
        names = ", ".join(Registry(gather_plugin_files(request.plugins)).names(Estimator))
        raise UsageError("No method was named.", f"Give --method one of {names}.")
    loss = request.loss or request.recipe.loss or (stored.loss if stored else "ppo")
    _check_name("loss", loss, LOSSES)
    _check_name("backend", request.backend or "auto", BACKENDS)
    if (request.seed or 0) < 0:
        raise UsageError(f"--seed cannot be {request.seed}.", "Give a number from 0 up.")
    return method, loss, request.seed if request.seed is not None else stored.seed if stored else 0


def _check_name(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise unknown_name(what, name, known)


def _sampling(values: Tree) -> Sampling:
    sampling = build_options(Sampling, values, "sampling")
    if sampling.temperature == 0:
        raise UsageError(
            "At temperature 0 a group's rollouts are all the same, so there is nothing to learn.",
            "Set sampling.temperature above 0.",
        )
    return sampling


def _hardware(
    request: TrainRequest, stored: RunConfig | None, settings: Tree, engine: EngineOptions
) -> tuple[ClusterOptions | None, str | None]:
    """What veRL trains on, unless the local backend trains, and why `auto` chose as it did."""
    cluster = build_options(ClusterOptions, section(settings, "cluster"), "cluster")
    asked = request.backend or "auto"
    asked = stored.backend if stored and asked == "auto" else asked
    backend, reason = choose_backend(
        asked, engine.device, cluster, section(request.options, "verl")
    )
    if backend == "local":
        return None, reason
    return size_cluster(cluster, engine.device, dry_run=request.dry_run), reason
