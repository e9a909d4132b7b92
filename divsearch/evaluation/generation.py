"""For each engine: what is checked when an evaluation is planned, and how the engine starts.

Imports are local, so that no engine waits for another's libraries.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from divsearch.core.console import say, warn
from divsearch.core.errors import DivsearchError, UsageError
from divsearch.core.extras import VLLM, installed_version
from divsearch.core.messages import Message
from divsearch.core.options import Options
from divsearch.core.problem import Problem, Prompting
from divsearch.core.sampling import Sampling
from divsearch.core.task import Task
from divsearch.engines.engine import Engine
from divsearch.engines.options import OpenAIOptions, VllmOptions
from divsearch.evaluation.identity import is_named_after, weights_fingerprint
from divsearch.evaluation.subjects import Subject
from divsearch.models.fingerprints import folder_fingerprint
from divsearch.models.options import EngineOptions, WarmupOptions
from divsearch.models.starter.card import is_starter, read_card
from divsearch.rollouts.collect import Question
from divsearch.rollouts.fitting import check_pictures, default_max_tokens, fit_sampling
from divsearch.store.data_folder import DataFolder

if TYPE_CHECKING:
    from divsearch.models.source import ModelSource

UNMERGED_ADAPTER = "lora_adapter"
"""veRL's merger leaves a LoRA in this subfolder, beside the untrained weights."""


@dataclass(frozen=True, kw_only=True)
class Workload:
    """What a model is to be asked."""

    subject: Subject
    model: str
    data: DataFolder | None
    """The starter is made from it."""
    task: Task
    problems: Sequence[Problem]
    promptings: Sequence[Sequence[Prompting]]
    """For each problem, one for each rollout."""
    answers: int
    sampling: Sampling
    warmup: WarmupOptions
    trust_code: bool

    def questions(self, *, terse: bool) -> list[list[Question]]:
        return [
            [Question(problem, replace(prompting, terse=terse)) for prompting in promptings]
            for problem, promptings in zip(self.problems, self.promptings, strict=True)
        ]


@dataclass(frozen=True, kw_only=True)
class Generation:
    questions: Sequence[Sequence[Question]]
    """For each problem, one for each rollout."""
    sampling: Sampling
    """With its reply limit settled."""
    engine: dict[str, Any]
    """The engine's name and options, as results record them."""
    start: Callable[[], AbstractContextManager[Engine]]
    """The engine holds its weights until the block ends."""
    fingerprint: Callable[[], object]
    """JSON that differs whenever the same request might get another reply."""
    has_room: Callable[[Sequence[Message]], bool]
    """Whether a prompt and a reply fit the model's context, as far as that is known."""
    stand_in: str | None = None
    """The server's model, if a run was named and this is not seen to be its model."""


def plan_generation(work: Workload, options: Options) -> Generation:
    """`options` are those of one of `ENGINES`."""
    if isinstance(options, OpenAIOptions):
        return _on_server(work, options)
    if isinstance(options, VllmOptions):
        return _on_vllm(work, options)
    assert isinstance(options, EngineOptions)
    return _in_process(work, options)


def _in_process(work: Workload, options: EngineOptions) -> Generation:
    from divsearch.engines.local.engine import LocalEngine
    from divsearch.models.devices import Placement, cpu_threads
    from divsearch.models.policy import Policy

    placement = Placement.choose(options)
    source, questions, sampling = _open(work, has_adapter=False)

    @contextmanager
    def start() -> Iterator[Engine]:
        model = source.load(placement.dtype)
        policy = Policy.of(model, placement, share_prompt=options.share_prompt)
        say(f"Device: {policy}.")
        with cpu_threads(options.threads):
            yield LocalEngine(policy, source.chat, options.batch_tokens, options.cuda_graphs)

    arithmetic = ["local", placement.device.type, str(placement.dtype)]
    return Generation(
        questions=questions,
        sampling=sampling,
        engine=_spec("local", options),
        start=start,
        fingerprint=lambda: [*arithmetic, *source.fingerprints()],
        has_room=partial(_has_room, source, sampling),
    )


def _on_vllm(work: Workload, options: VllmOptions) -> Generation:
    from divsearch.engines.vllm import requirements
    from divsearch.engines.vllm.adapter import Adapter
    from divsearch.engines.vllm.arguments import engine_arguments
    from divsearch.engines.vllm.lifetime import running_vllm

    adapter = Adapter.open(options.adapter) if options.adapter else None
    arguments = engine_arguments(
        work.model, options, work.sampling, adapter, trust_code=work.trust_code
    )
    requirements.check_temperature(work.sampling)
    VLLM.require("--engine vllm")
    requirements.check_gpus(options)
    source, questions, sampling = _open(work, has_adapter=adapter is not None)

    @contextmanager
    def start() -> Iterator[Engine]:
        from divsearch.engines.vllm.engine import VllmEngine

        location = source.locate()
        say(f"Starting vLLM on {options.tensor_parallel_size} GPU(s). This can take minutes.")
        with running_vllm(arguments | {"model": location}) as llm_engine:
            yield VllmEngine(llm_engine, source.chat, adapter)

    spec = _spec("vllm", options) | {"version": installed_version("vllm")}
    arithmetic = [spec[key] for key in ("name", "version", "precision", "extra_args")]
    lora = folder_fingerprint(adapter.folder if adapter else None)
    return Generation(
        questions=questions,
        sampling=sampling,
        engine=spec,
        start=start,
        fingerprint=lambda: [*arithmetic, lora, *source.fingerprints()],
        has_room=partial(_has_room, source, sampling),
    )


def _on_server(work: Workload, options: OpenAIOptions) -> Generation:
    from divsearch.clients.chat import ChatClient
    from divsearch.engines.openai import OpenAIEngine

    check_pictures(work.problems)
    default = default_max_tokens(work.answers, read_card(work.model))
    sampling = work.sampling.model_copy(update={"max_tokens": work.sampling.max_tokens or default})
    name, is_asked_for = _served_name(work, options)
    client = ChatClient(options, name).in_servers_dialect(sampling)
    say(f"Server: {options.base_url}, with the model '{client.model}'.")
    return Generation(
        questions=work.questions(terse=is_starter(work.model)),
        sampling=sampling,
        engine=_spec("openai", options) | {"model": client.model},
        start=lambda: nullcontext(OpenAIEngine(client)),
        # The server's weights cannot be seen, unless the run or its name leads to their folder.
        fingerprint=lambda: [
            *(options.base_url, client.model, client.dialect, options.extra_body),
            *map(folder_fingerprint, (work.model, client.model)),
        ],
        has_room=lambda _: True,
        stand_in=None if is_asked_for else name,
    )


def _served_name(work: Workload, options: OpenAIOptions) -> tuple[str, bool]:
    """The server's model, and whether its results belong to what the user named."""
    from divsearch.clients.endpoint import Endpoint

    subject, endpoint = work.subject, Endpoint(options)
    if subject.run is None:
        return options.model or work.model, True
    roots: dict[str, str | None] = {}
    with suppress(DivsearchError):  # With engine.model, a server need not list its models.
        roots = endpoint.listed_models()
    own = weights_fingerprint(work.model)

    def is_the_run(name: str) -> bool:
        """By its weights, if the server gives a folder that is here. Otherwise by its name."""
        places = [place for place in (roots.get(name), name) if place]
        if seen := next(filter(None, map(weights_fingerprint, places)), None):
            return seen == own
        return any(is_named_after(place, subject.label) for place in places)

    name = endpoint.pick_model(list(filter(is_the_run, roots)))
    if not (is_seen := is_the_run(name)):
        warn(
            f"the server's model '{name}' is not seen to be the run {subject.label}, so the "
            "result goes under its own name. To have it count as the run's, serve "
            f"{work.model} with the name {subject.label}."
        )
    return name, is_seen


def _open(
    work: Workload, *, has_adapter: bool
) -> tuple["ModelSource", list[list[Question]], Sampling]:
    from divsearch.models.opening import open_model

    if not has_adapter and (unmerged := Path(work.model, UNMERGED_ADAPTER)).is_dir():
        raise UsageError(
            f"{work.model} holds the untrained weights, and what was learned is in {unmerged}.",
            "Name that folder as the model.",
        )
    warmup = work.warmup.covering(work.answers)
    source = open_model(work.model, work.data, work.task, warmup, trust_code=work.trust_code)
    questions = work.questions(terse=source.starter is not None)
    distinct = [question for of_problem in questions for question, _ in groupby(of_problem)]
    return source, questions, fit_sampling(source, work.task, distinct, work.sampling).sampling


def _has_room(source: "ModelSource", sampling: Sampling, messages: Sequence[Message]) -> bool:
    (prompt,) = source.chat.encode_prompts([messages], sampling)
    return len(prompt) + (sampling.max_tokens or 0) <= (source.chat.context or math.inf)


def _spec(name: str, options: Options) -> dict[str, Any]:
    return {"name": name, **options.model_dump(mode="json")}
