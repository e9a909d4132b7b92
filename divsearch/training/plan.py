"""Everything that a run needs, resolved and checked before any long work."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from divsearch.config.defaults import LOSSES, fit_overlong, resolve_train
from divsearch.config.layers import check_recipe_evaluation, training_config
from divsearch.config.options import ClusterOptions, ResolvedTrainOptions
from divsearch.config.tree import Arguments, Config
from divsearch.core.console import muted, say, warn
from divsearch.core.environment import TRACKERS
from divsearch.core.episode import EpisodeTask, check_one_answer
from divsearch.core.errors import UsageError, unknown_name
from divsearch.core.estimator import Estimator, Step
from divsearch.core.messages import Message
from divsearch.core.problem import Problem
from divsearch.core.task import Task
from divsearch.data.parquet_layout import problems_hash
from divsearch.engines.local.engine import LocalEngine
from divsearch.registry.plugin_files import PluginFile
from divsearch.registry.settings import merge, section
from divsearch.runner.collect import Question
from divsearch.store.formats import versions
from divsearch.store.model_folder import STARTER
from divsearch.store.run_folder import DataReference, RunConfig, RunFolder, Source
from divsearch.store.snapshots import model_location
from divsearch.training.hardware import BACKENDS, choose_backend, size_cluster
from divsearch.training.mixture import Part, data_folders, part_of, read_parts, shares_of
from divsearch.training.verl.passed import passed_settings

if TYPE_CHECKING:
    from divsearch.models.source import ModelSource

DEFAULT_METHOD, DEFAULT_FOR_EPISODES = "vpo", "group-vpo"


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
    plugin_files: Sequence[PluginFile]
    trust_code: bool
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
        written = [min(t.max_turns * limit, t.max_episode_tokens + limit) for t in played]
        return min(2 * max(written), self.source.chat.context or sys.maxsize) if played else limit


def ask(estimator: Estimator, source: "ModelSource", problem: Problem, step: Step) -> Question:
    """The problem, put as the estimator wants it and as the model can read it."""
    prompting = estimator.prompting(problem, step)
    return Question(problem, replace(prompting, terse=source.starter is not None))


def make_plan(arguments: Arguments, resumed: RunFolder | None = None) -> Plan:
    stored = resumed.config() if resumed else None
    name, loss, seed = _experiment(arguments, stored)
    folders = data_folders(arguments.data, stored)
    data = folders[0]
    registry = arguments.registry(resumed.path if resumed else None, *(f.path for f in folders))
    if name is None:
        has_episodes = any(folder.task(registry, {}).has_episodes for folder in folders)
        name = DEFAULT_FOR_EPISODES if has_episodes else DEFAULT_METHOD
        say(f"Method: {name}. Name another with --method.")
    for each in (name, *arguments.recipe.method_names):
        registry.find(Estimator, each)
    named_model = arguments.model or arguments.recipe.model
    model = stored.model if stored else STARTER
    if named_model:
        model = model_location(named_model, lasting=not arguments.dry_run)
    config = training_config(
        arguments,
        stored,
        registry,
        partial(data.task, registry),
        task=data.task_spec["name"],
        method=name,
        model=model,
    )
    task, method, engine = config.task, config.method, config.engine
    assert method and config.embedder and isinstance(engine, LocalEngine)
    if config.sampling.temperature == 0:
        raise UsageError(
            "At temperature 0 a group's rollouts are all the same, so there is nothing to learn.",
            "Set sampling.temperature above 0.",
        )
    evaluation = arguments.recipe.evaluation() or (stored.eval if stored else {})
    check_recipe_evaluation(evaluation, registry, task.name)
    asked = section(merge(arguments.recipe.training(name), arguments.options), "task")
    whole = read_parts(folders, task, asked, stored, registry)
    shares_of(whole, config.train.shares)
    for part in whole:
        _check_part(part, method, config.train.replay_share)

    # A dry run for a named size of GPU needs none here.
    is_imagined = (
        arguments.dry_run and config.train.gpu_memory and engine.device in ("auto", "cuda")
    )
    device = "cuda" if is_imagined else engine.device
    cluster, reason = _hardware(arguments, stored, config.cluster, device)
    resolve = partial(resolve_train, config.train, loss, method, cluster=cluster)
    with muted():  # To find mistakes now. The model settles the rate, and which problems fit.
        train = resolve(sum(len(part.train) for part in whole), size=lambda: 1)
    for tracker in train.trackers:
        TRACKERS[tracker].require("train.trackers")

    # These import torch, which the mistakes above need not wait for.
    from divsearch.models.opening import check_starter_task, open_model
    from divsearch.runner.fitting import fit_sampling, leave_out_too_long

    if not cluster and not is_imagined:
        engine.check(model, config.sampling)
    warmup = config.warmup.covering(method.answers_per_rollout)
    source = open_model(model, data, task, warmup, trust_code=arguments.trust_code)
    first_step = Step(index=0, total=train.steps, seed=seed)
    parts, sources, samplings = [], [], []
    for folder, part in zip(folders, whole, strict=True):
        check_starter_task(source, part.task)
        problems = [*part.train, *part.validation]
        questions = [ask(method, source, problem, first_step) for problem in problems]
        fit = fit_sampling(source, part.task, questions, config.sampling)
        kept = replace(
            part,
            train=leave_out_too_long(fit, source, part.train, "train"),
            validation=leave_out_too_long(fit, source, part.validation, "validation"),
        )
        parts.append(kept.named() if len(whole) > 1 else kept)
        reference = DataReference(
            path=str(folder.path.resolve()),
            hash=problems_hash(problems),
            held_out_by_id=folder.held_out_by_id,
            too_long=len(fit.too_long),
        )
        sources.append(Source(data=reference, task=part.task.spec()))
        samplings.append(fit.sampling)
    sampling = min(samplings, key=lambda each: each.max_tokens or 0)
    train = resolve(sum(len(part.train) for part in parts), source.size)
    if cluster:
        _check_images_on_verl(source, [problem for part in parts for problem in part.train])
    train = fit_overlong(train, loss, sampling.max_tokens or 0)

    embedder = config.embedder if "embeddings" in method.needs else None
    if "embedder" in arguments.options and not embedder:
        warn(f"embedder.* changes nothing here, because {name} embeds nothing.")
    record = RunConfig(
        label=arguments.label or (stored.label if stored else None),
        model=model,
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
        warmup=warmup.model_dump(mode="json") if model == STARTER else None,
        cluster=cluster.model_dump(mode="json") if cluster else None,
        verl=passed_settings(config.verl, arguments) if cluster else None,
        eval=evaluation,
        plugins={file.path.name: file.digest for file in registry.files},
        versions=versions(*(["verl", "ray", "vllm"] if cluster else [])),
    )
    return Plan.on(
        replace(config, embedder=embedder, train=train, sampling=sampling, cluster=cluster),
        record=record,
        plugin_files=registry.files,
        trust_code=arguments.trust_code,
        source=source,
        parts=parts,
        backend_reason=reason,
        is_for_another_gpu=bool(is_imagined),
    )


def _check_part(part: Part, method: Estimator, replay_share: float) -> None:
    check_one_answer(part.task, method.answers_per_rollout)
    if part.task.has_episodes and replay_share:
        raise UsageError(
            f"An episode of '{part.task.name}' cannot be scored again without its environment.",
            "Leave train.replay_share at 0.",
        )
    for problem in (*part.train, *part.validation):
        method.check_problem(problem)


def _check_images_on_verl(source: "ModelSource", problems: Sequence[Problem]) -> None:
    """A micro-batch with no image crashes veRL's Qwen2-VL code, and hangs SmolVLM's ranks."""
    vision, plain = source.chat.vision, [problem for problem in problems if not problem.images]
    if vision and plain and vision.model_type != "qwen3_vl":
        raise UsageError(
            f"Problem '{plain[0].id}' has no image, and veRL cannot train {source.name} on such "
            "a one.",
            "Give every problem an image, use Qwen3-VL, or train with --backend local.",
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
    arguments: Arguments, stored: RunConfig | None, cluster: ClusterOptions | None, device: str
) -> tuple[ClusterOptions | None, str | None]:
    """What veRL trains on, unless the local backend trains, and why `auto` chose as it did."""
    assert cluster
    asked = arguments.backend or "auto"
    asked = stored.backend if stored and asked == "auto" else asked
    backend, reason = choose_backend(asked, device, cluster, section(arguments.options, "verl"))
    if backend == "local":
        return None, reason
    return size_cluster(cluster, device, dry_run=arguments.dry_run), reason
