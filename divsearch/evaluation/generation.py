"""How a model's replies will be made: by which engine, from which weights, to which prompts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from divsearch.config.tree import Config
from divsearch.core.engine import Engine, Model
from divsearch.core.episode import EpisodeTask
from divsearch.core.errors import UsageError
from divsearch.core.estimator import Estimator
from divsearch.core.messages import Message
from divsearch.core.problem import Problem, Prompting
from divsearch.core.sampling import Sampling
from divsearch.core.seeds import derive_rng
from divsearch.data.folder import DataFolder
from divsearch.evaluation.served import served_model
from divsearch.evaluation.subjects import Subject
from divsearch.runner.collect import Question
from divsearch.runner.fitting import check_images, default_max_tokens, fit_sampling
from divsearch.store.model_folder import STARTER, is_starter, read_card
from divsearch.store.model_pins import model_fingerprint

if TYPE_CHECKING:
    from divsearch.models.source import ModelSource

UNMERGED_ADAPTER = "lora_adapter"
"""veRL's merger leaves a LoRA in this subfolder, beside the untrained weights."""


@dataclass(frozen=True, kw_only=True)
class Generation:
    subject: Subject
    engine: Engine
    model: Model
    questions: Sequence[Sequence[Question]]
    """For each problem, one for each rollout."""
    sampling: Sampling
    """With its reply limit settled."""

    @property
    def _source(self) -> "ModelSource | None":
        return None if self.engine.is_remote else cast("ModelSource", self.model)

    @property
    def location(self) -> str | None:
        """Of the weights that the results belong to. For the starter that may take a warm-up."""
        if self._source and self.subject.model == STARTER:
            return self._source.locate()
        return self.subject.stand_in or self.subject.model

    def record(self) -> dict[str, Any]:
        """The engine's name and options, as results hold them."""
        served = {"model": self.model.name} if self.engine.is_remote else {}
        version = {"version": self.engine.version} if self.engine.version else {}
        return self.engine.spec() | served | version

    def fingerprint(self) -> object:
        """JSON that differs whenever the same request might get another reply."""
        if self._source:
            return [self.engine.fingerprint(), *self._source.fingerprints()]
        # A server's weights cannot be seen, unless the run or its name leads to their folder.
        folders = map(model_fingerprint, (self.subject.model, self.model.name))
        return [self.engine.fingerprint(), self.model.name, *folders]

    @property
    def is_terse(self) -> bool:
        """The model is a starter, which reads only its task's terse wording."""
        return bool(self._source.starter) if self._source else is_starter(self.subject.model or "")

    def room(self, messages: Sequence[Message]) -> float:
        """The tokens that a prompt leaves of the model's context, as far as that is known."""
        if not (source := self._source):
            return math.inf
        return (source.chat.context or math.inf) - len(source.encode(messages, self.sampling))

    def has_room(self, messages: Sequence[Message]) -> bool:
        return self.room(messages) >= (self.sampling.max_tokens or 0)


def open_generation(
    config: Config, subject: Subject, data: DataFolder | None, answers: int
) -> Generation:
    """With no questions yet. It does no long work: an engine loads only once a reply is needed."""
    engine, sampling, name = config.engine, config.sampling, subject.model
    assert name is not None
    if engine.is_remote and config.eval.blend < 1:
        raise UsageError(
            "A server's weights cannot be blended here.",
            "Serve what `divsearch export RUN --blend SHARE` writes.",
        )
    if engine.is_remote:
        model, subject = served_model(engine, subject)
        card = read_card(name)
    else:
        engine.check(name, sampling)
        from divsearch.models.opening import open_model

        if not engine.spec().get("adapter") and (unmerged := Path(name, UNMERGED_ADAPTER)).is_dir():
            raise UsageError(
                f"{name} holds the untrained weights, and what was learned is in {unmerged}.",
                "Name that folder as the model.",
            )
        warmup = config.warmup.covering(answers)
        source = open_model(name, data, config.task, warmup, trust_code=config.trust_code)
        model = source = source.blended(subject.run, config.eval.blend) if subject.run else source
        card = source.starter
    limit = sampling.max_tokens or default_max_tokens(answers, card)
    sampling = sampling.model_copy(update={"max_tokens": limit})
    if engine.is_remote:
        engine.check(model.name, sampling)
    return Generation(subject=subject, engine=engine, model=model, questions=(), sampling=sampling)


def plan_generation(
    config: Config,
    subject: Subject,
    data: DataFolder | None,
    questions: Sequence[Sequence[Question]],
) -> Generation:
    task, first = config.task, questions[0][0]
    if config.engine.is_remote:
        check_images([own[0].problem for own in questions])
    opened = open_generation(config, subject, data, first.prompting.answers)
    questions, sampling = _worded(questions, terse=opened.is_terse), opened.sampling
    if source := opened._source:
        distinct = [question for own in questions for question, _ in groupby(own)]
        sampling = fit_sampling(source, task, distinct, config.sampling).sampling
    elif isinstance(task, EpisodeTask) and (tools := task.tool_schemas(first.problem)):
        opened.engine.check_tools(tools, sampling)
    return replace(opened, questions=questions, sampling=sampling)


def plan_for_prompt(
    engine: Engine,
    subject: Subject,
    sampling: Sampling,
    prompt: Sequence[Message],
    *,
    usual_tokens: int,
    trust_code: bool,
) -> Generation:
    """For prompts that belong to no task. By default a reply may take half of what `prompt` leaves
    of the context, up to `usual_tokens`, since later prompts will be longer."""
    if sampling.draws != "independent":
        raise UsageError(
            "Each of these replies has a prompt of its own.", "Leave out sampling.draws."
        )
    name, room = subject.model, math.inf
    assert name is not None
    limited = sampling.model_copy(update={"max_tokens": sampling.max_tokens or usual_tokens})
    if engine.is_remote:
        model, subject = served_model(engine, subject)
        engine.check(model.name, limited)
    else:
        engine.check(name, limited)
        from divsearch.models.source import ModelSource

        model = source = ModelSource.open(name, trust_code=trust_code)
        room = (source.chat.context or math.inf) - len(source.encode(prompt, limited))
        if not sampling.max_tokens:
            limited = sampling.model_copy(update={"max_tokens": int(min(usual_tokens, room / 2))})
    if not 0 < (limited.max_tokens or 0) <= room:
        raise UsageError(
            f"The prompt leaves {name} too little room for a reply: {max(0, room):,} tokens.",
            "Lower sampling.max_tokens, or use a model with a longer context.",
        )
    return Generation(subject=subject, engine=engine, model=model, questions=(), sampling=limited)


def _worded(questions: Sequence[Sequence[Question]], *, terse: bool) -> list[list[Question]]:
    return [
        [Question(each.problem, replace(each.prompting, terse=terse)) for each in own]
        for own in questions
    ]


def promptings_of(
    method: Estimator | None, problem: Problem, *, answers: int, samples: int, seed: int
) -> Sequence[Prompting]:
    """One for each rollout. A larger `samples` leaves the first ones as they were."""
    if method is None:
        return [Prompting(answers=answers)] * samples
    rng = derive_rng(seed, problem.id, "prompting")
    return [method.evaluation_prompting(problem, answers, rng) for _ in range(samples)]


def describe_prompting(method: Estimator | None) -> Mapping[str, Any] | None:
    """None where the method has no say in it."""
    if method is None or type(method).evaluation_prompting is Estimator.evaluation_prompting:
        return None
    return {k: v for k, v in method.spec().items() if k in ("name", *method.evaluation_options)}
