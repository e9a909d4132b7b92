"""Everything that a run needs, resolved and checked before any long work."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

from divsearch.config.defaults import LOSSES, fit_overlong, resolve_train
from divsearch.config.identity import input_pins
from divsearch.config.layers import check_recipe_evaluation, training_config
from divsearch.config.options import ClusterOptions, ResolvedTrainOptions
from divsearch.config.recipe import Recipe
from divsearch.config.tree import Arguments, Config
from divsearch.core.console import muted, say, warn
from divsearch.core.environment import TRACKERS
from divsearch.core.episode import EpisodeTask, most_written
from divsearch.core.errors import UsageError, unknown_name
from divsearch.core.estimator import Estimator, Step
from divsearch.core.messages import Message
from divsearch.core.problem import Problem
from divsearch.core.sampling import Sampling
from divsearch.core.task import Task
from divsearch.data.folder import DataFolder
from divsearch.data.parquet_layout import problems_hash
from divsearch.engines.local.engine import LocalEngine
from divsearch.registry.settings import section
from divsearch.runner.collect import Question, check_draws
from divsearch.runner.fitting import Fit, fit_sampling, leave_out_too_long
from divsearch.runner.sameness import Sameness
from divsearch.store.formats import versions
from divsearch.store.model_folder import STARTER
from divsearch.store.model_pins import model_pins
from divsearch.store.run_folder import DataReference, RunConfig, RunFolder, TrainingData
from divsearch.store.snapshots import model_location, starting_model
from divsearch.training.checks import (
    check_draws_on_verl,
    check_images_on_verl,
    check_method_on_verl,
    check_part,
    check_replay,
    check_sampling,
)
from divsearch.training.hardware import BACKENDS, choose_backend, size_cluster
from divsearch.training.meanings import sameness_rules
from divsearch.training.mixture import (
    Part,
    batches_in_an_epoch,
    flag_scarce,
    part_of,
    read_parts,
    shares_of,
)
from divsearch.training.verl.passed import passed_settings

if TYPE_CHECKING:
    from divsearch.models.source import ModelSource

DEFAULT_METHOD, DEFAULT_FOR_EPISODES = "vpo", "group-vpo"
SCORERS = {"task", "mixed_with", "embedder"}


@dataclass(frozen=True, kw_only=True)
class Plan(Config):
    """The config with every default filled in, and the model and problems that it names."""

    method: Estimator
    engine: LocalEngine
    train: ResolvedTrainOptions
    cluster: ClusterOptions | None
    """Present when veRL trains."""
    record: RunConfig
    """The same, as `config.yaml` holds it."""
    source: "ModelSource"
    parts: Sequence[Part]
    """One for each data set. `task` is that of the first."""
    backend_reason: str | None = None
    is_for_another_gpu: bool = False

    @staticmethod
    def on(config: Config, **fields: Any) -> "Plan":
        return Plan(**vars(config) | fields)

    def step(self, index: int) -> Step:
        return Step(index=index, total=self.train.steps, seed=self.record.seed)

    @property
    def shares(self) -> Mapping[str, float]:
        return shares_of(self.parts, self.train.shares)

    def task_of(self, problem: Problem) -> Task:
        return part_of(self.parts, problem).task

    @cached_property
    def comparers(self) -> Mapping[str, Sameness]:
        """Of meanings, by the name of each part, if the method or the validation needs them."""
        rules = sameness_rules(self, self.parts)
        made = {rule: Sameness(self.sameness, rule, self.embedder) for rule in rules.values()}
        return {name: made[rule] for name, rule in rules.items()}

    def first_prompts(self) -> list[tuple[Message, ...]]:
        """Every problem, put as the first step would put it."""
        return [
            ask(self.method, self.source, problem, self.step(0)).messages(part.task)
            for part in self.parts
            for problem in (*part.train, *part.validation)
        ]

    @property
    def longest_reply(self) -> int:
        """The most tokens after a prompt. An environment is taken to say as much as the model."""
        limit = self.sampling.max_tokens or 0
        played = [cast(EpisodeTask, part.task) for part in self.parts if part.task.has_episodes]
        written = [most_written(task, limit) for task in played]
        return min(2 * max(written), self.source.chat.context or sys.maxsize) if played else limit


def ask(estimator: Estimator, source: "ModelSource", problem: Problem, step: Step) -> Question:
    """The problem, put as the estimator wants it and as the model can read it."""
    prompting = estimator.prompting(problem, step)
    return Question(problem, replace(prompting, terse=source.starter is not None))


def make_training_plan(
    arguments: Arguments, stored: RunConfig | None = None, run: RunFolder | None = None
) -> Plan:
    """`stored` stands in for the defaults: the settings of a `run` that goes on, or a sweep's."""
    name, loss, seed = _experiment(arguments, stored)
    folders = list(map(DataFolder.open, arguments.data))
    folders = folders or (DataFolder.of_run(stored) if stored else [DataFolder.pick(None)])
    data = folders[0] = folders[0].as_used_by(stored)
    registry = arguments.registry(*(f.path for f in folders), run=run)
    if name is None:
        has_episodes = any(folder.task(registry, {}).has_episodes for folder in folders)
        name = DEFAULT_FOR_EPISODES if has_episodes else DEFAULT_METHOD
        say(f"Method: {name}. Name another with --method.")
    for each in (name, *arguments.recipe.method_names, *Recipe(arguments.options).method_names):
        registry.find(Estimator, each)
    named_model = arguments.model or arguments.recipe.model
    model = stored.model if stored else STARTER
    if named_model:
        model = model_location(named_model, lasting=not arguments.dry_run)
    config = training_config(
        arguments,
        stored,
        registry,
        partial(data.task_section, registry),
        task=data.task_spec["name"],
        method=name,
        model=model,
    )
    task, method, engine = config.task, config.method, config.engine
    assert method and config.embedder and isinstance(engine, LocalEngine)
    check_sampling(config.sampling)
    check_replay(method, config.train.replay_share)
    evaluation = section(arguments.recipe.fields, "eval") or (stored.eval if stored else {})
    check_recipe_evaluation(evaluation, registry, task.name)
    whole = read_parts(folders, config, stored)
    shares_of(whole, config.train.shares)
    for part in whole:
        check_part(part, method, config.train.replay_share)
        check_draws(config.sampling, engine, part.task)

    # A dry run for a named size of GPU needs none here.
    is_imagined = (
        arguments.dry_run and config.train.gpu_memory and engine.device in ("auto", "cuda")
    )
    device = "cuda" if is_imagined else engine.device
    cluster, reason = _hardware(arguments, stored, config.cluster, device, method)
    if cluster:
        check_draws_on_verl(config.sampling)

    def resolve(parts: Sequence[Part]) -> ResolvedTrainOptions:
        counts = sum(len(part.train) for part in parts), batches_in_an_epoch(parts, config.train)
        return resolve_train(config.train, loss, method, *counts, cluster)

    with muted():  # To find mistakes now. The model settles which problems fit.
        train = resolve(whole)
    for tracker in train.trackers:
        TRACKERS[tracker].require("train.trackers")

    # It imports torch, which the mistakes above need not wait for.
    from divsearch.models.opening import open_model

    if not cluster and not is_imagined:
        engine.check(model, config.sampling)
    warmup = config.warmup.covering(method.answers_per_rollout)
    opened = partial(open_model, data=data, task=task, warmup=warmup, trust_code=config.trust_code)
    # A starter that is made again on another processor has other weights.
    source = opened(
        str(run.starter) if run and model == STARTER and run.starter.is_dir() else model
    )
    if stored and model == stored.model and (own := starting_model(stored)) != model:
        source = opened(own)
    parts, sampling = _fitted(
        whole, source, method, config.sampling, Step(index=0, total=train.steps, seed=seed)
    )
    sources = [
        TrainingData(data=_reference(folder, part, kept), task=part.task.spec())
        for folder, part, kept in zip(folders, whole, parts, strict=True)
    ]
    train = resolve(parts)
    flag_scarce(parts, train)
    if cluster:
        check_images_on_verl(source, [problem for part in parts for problem in part.train])
    train = fit_overlong(train, loss, sampling.max_tokens or 0)

    rules = set(sameness_rules(config, parts).values())
    for rule in rules:
        Sameness(config.sameness, rule, config.embedder)  # It refuses a missing threshold.
    embedder = config.embedder if "embeddings" in method.needs or "embedder" in rules else None
    if "embedder" in arguments.options and not embedder:
        warn(f"embedder.* changes nothing here, because {name} embeds nothing.")
    record = RunConfig(
        label=arguments.label or (stored.label if stored else None),
        model=model,
        model_pins=None if model == STARTER else model_pins(source.name),
        seed=seed,
        backend="verl" if cluster else "local",
        loss=loss,
        data=sources[0].data,
        task=sources[0].task,
        mixed_with=sources[1:] or None,
        method=method.spec(),
        answers=method.answers_per_rollout,
        train=train.model_dump(mode="json"),
        sampling=sampling.model_dump(mode="json"),
        engine=engine.model_dump(mode="json"),
        embedder=embedder.spec() if embedder else None,
        sameness=config.sameness.model_dump(mode="json") if rules else None,
        warmup=warmup.model_dump(mode="json") if model == STARTER else None,
        cluster=cluster.model_dump(mode="json") if cluster else None,
        verl=passed_settings(config) if cluster else None,
        eval=evaluation,
        plugins={file.path.name: file.digest for file in registry.files},
        data_files=registry.data_pins(),
        old_defaults=stored.old_defaults if stored else [],
        versions=versions(*(["verl", "ray", "vllm"] if cluster else [])),
    )
    record.reads = input_pins(registry.files, record.model_dump(include=SCORERS))
    return Plan.on(
        replace(config, embedder=embedder, train=train, sampling=sampling, cluster=cluster),
        record=record,
        source=source,
        parts=parts,
        backend_reason=reason,
        is_for_another_gpu=bool(is_imagined),
    )


def _fitted(
    parts: Sequence[Part], source: "ModelSource", method: Estimator, sampling: Sampling, step: Step
) -> tuple[list[Part], Sampling]:
    """The limit on a reply that suits every part, and the problems that leave room for it."""
    from divsearch.models.opening import check_starter_task

    def fit(part: Part, sampling: Sampling) -> Fit:
        check_starter_task(source, part.task)
        questions = [ask(method, source, p, step) for p in (*part.train, *part.validation)]
        return fit_sampling(source, part.task, questions, sampling)

    fits = [fit(part, sampling) for part in parts]
    sampling = min((each.sampling for each in fits), key=lambda each: each.max_tokens or 0)
    kept = []
    for part, own in zip(parts, fits, strict=True):
        if own.too_long and own.sampling != sampling:  # As it will be when the run is resumed.
            own = fit(part, sampling)
        train = leave_out_too_long(own, source, part.train, "train")
        validation = leave_out_too_long(own, source, part.validation, "validation")
        kept.append(replace(part, train=train, validation=validation).named())
    return kept, sampling


def _reference(folder: DataFolder, whole: Part, kept: Part) -> DataReference:
    problems = [*whole.train, *whole.validation]
    return DataReference(
        path=str(folder.path.resolve()),
        name=whole.name,
        hash=problems_hash(problems),
        held_out_by_id=folder.held_out_by_id,
        too_long=len(problems) - len(kept.train) - len(kept.validation),
    )


def _experiment(arguments: Arguments, stored: RunConfig | None) -> tuple[str | None, str, int]:
    """The method, unless the data is to decide it; the loss and the seed."""
    method = arguments.method or (stored.method["name"] if stored else None)
    if method is None and not arguments.model:
        names = ", ".join(arguments.registry().names(Estimator))
        raise UsageError("No method was named.", f"Give --method one of {names}.")
    loss = arguments.loss or arguments.recipe.loss or (stored.loss if stored else "ppo")
    _check_name("loss", loss, LOSSES)
    _check_name("backend", arguments.backend or "auto", BACKENDS)
    if (arguments.seed or 0) < 0:
        raise UsageError(f"--seed cannot be {arguments.seed}.", "Give a number from 0 up.")
    return (
        method,
        loss,
        arguments.seed if arguments.seed is not None else stored.seed if stored else 0,
    )


def _check_name(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise unknown_name(what, name, known)


def _hardware(
    arguments: Arguments,
    stored: RunConfig | None,
    cluster: ClusterOptions | None,
    device: str,
    method: Estimator,
) -> tuple[ClusterOptions | None, str | None]:
    """What veRL trains on, unless the local backend trains, and why `auto` chose as it did."""
    assert cluster
    asked = arguments.backend or "auto"
    asked = stored.backend if stored and asked == "auto" else asked
    verl_keys = section(arguments.options, "verl")
    local_method = method.name if method.search_blend < 1 else ""
    backend, reason = choose_backend(asked, device, cluster, verl_keys, local_method)
    if backend == "local":
        return None, reason
    check_method_on_verl(method)
    return size_cluster(cluster, device, dry_run=arguments.dry_run), reason
