"""One evaluation, resolved and checked before any long work."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from divsearch.config.identity import experiment_hash, input_pins
from divsearch.config.layers import evaluation_config
from divsearch.config.metrics import (
    DIAGNOSE,
    EMBEDDING_DIVERSITY,
    INDEPENDENT,
    Metric,
    TextMetric,
    named_diagnostics,
    resolve_metrics,
    text_metrics,
)
from divsearch.config.options import BLEND, DEFAULT_KS
from divsearch.config.tree import Arguments, Config
from divsearch.core.console import say
from divsearch.core.episode import check_one_answer
from divsearch.core.errors import UsageError
from divsearch.core.problem import Problem, Prompting
from divsearch.core.rollout import Rollout
from divsearch.core.search import VerifiedSearch
from divsearch.core.wording import counted
from divsearch.data.folder import DataFolder
from divsearch.data.parquet_layout import problems_hash
from divsearch.data.splits import first_problems
from divsearch.evaluation.breakdown import check_column
from divsearch.evaluation.checks import beyond_the_pool, check_scores, check_searches
from divsearch.evaluation.generation import (
    Generation,
    describe_prompting,
    plan_generation,
    promptings_of,
)
from divsearch.evaluation.inputs import read_completions, read_ids
from divsearch.evaluation.subjects import Subject
from divsearch.evaluation.verifiers import Verifier
from divsearch.registry.registry import DataPins
from divsearch.runner.collect import Question
from divsearch.runner.sameness import Sameness
from divsearch.runner.scoring import check_rubric
from divsearch.search.best import Best
from divsearch.store.model_pins import model_fingerprint


@dataclass(frozen=True, kw_only=True)
class SearchPlan(Config):
    """What `eval` and `solve` share: the config, a model, its problems and the searches."""

    subject: Subject
    questions: Sequence[Question]
    """Each problem, with the number of answers that a reply holds."""
    metrics: Sequence[Metric]
    text_metrics: Sequence[TextMetric]
    verifier: Verifier | None
    samples: int | None
    """Independent rollouts of each problem. None for every line of a file, or if none is needed."""
    replies: Generation | Mapping[str, Sequence[Rollout]]
    """How to make them, or each problem's own."""

    def work(self) -> object:
        """What makes this the same job, though its grader or its connection has been fixed."""
        ids = [question.problem.id for question in self.questions]
        names = [each.name for each in self.metrics] + [each.name for each in self.text_metrics]
        subject = [self.subject.model, str(self.subject.completions)]
        return [*subject, self.task.name, ids, names, self.samples, self.eval.seed]


@dataclass(frozen=True, kw_only=True)
class EvalPlan(SearchPlan):
    data: DataFolder
    max_tokens_from: str
    """Whose the limit on a reply is: `default`, `run` for a run's or a recipe's, or `set`."""
    diagnostics: Sequence[str]
    comparer: Sameness | None
    """Of meanings, if a metric needs it."""
    data_files: DataPins
    """As they were before any scoring."""
    choice: Mapping[str, Any] | None = None
    """What was tried on validation, if these settings were chosen there."""

    @property
    def varied(self) -> dict[str, Any]:
        """Its value for each key of `eval.vary`. A model that is no run has no blend."""
        keys = (key for key in self.eval.vary if key != BLEND or self.subject.run)
        return {key: attrgetter(key)(self) for key in keys}


def make_eval_plan(arguments: Arguments, subject: Subject, data: DataFolder) -> EvalPlan:
    registry = subject.registry(arguments, data)
    config = evaluation_config(
        arguments,
        subject.config,
        registry,
        partial(data.task_section, registry),
        task=data.task_spec["name"],
        model=subject.model,
    )
    return plan_evaluation(config, subject, data, arguments.ids)


def plan_evaluation(
    config: Config, subject: Subject, data: DataFolder, ids: Path | None = None
) -> EvalPlan:
    data = data.as_used_by(subject.config)
    problems, stored, answers = _problems(config, subject, data, ids)
    if answers:
        config = replace(config, eval=config.eval.model_copy(update={"answers": answers}))
    limit_from = "set" if "sampling.max_tokens" in config.spec.set_keys else "run"
    if config.eval.by:
        check_column(config.eval.by, problems)
    comparer, diagnostics = None, named_diagnostics(config.eval.metrics)
    if any(metric.compares_meanings for metric in text_metrics(config.eval.metrics)):
        comparer = Sameness(config.sameness, config.sameness.rule_for(config.task), config.embedder)
        if not (comparer.embedder or {EMBEDDING_DIVERSITY, DIAGNOSE} & set(diagnostics)):
            config = replace(config, embedder=None)
    check_scores(config)
    return EvalPlan(
        **vars(plan_search(config, subject, problems, stored, data)),
        comparer=comparer,
        data=data,
        data_files=config.registry.data_pins(),
        max_tokens_from=limit_from if config.sampling.max_tokens else "default",
        diagnostics=diagnostics,
    )


def describe_plan(plan: EvalPlan) -> dict[str, Any]:
    """What was evaluated, and how."""
    subject = plan.subject
    config, model = (
        (None, subject.stand_in) if subject.stand_in else (subject.config, subject.model)
    )
    generation = plan.replies if isinstance(plan.replies, Generation) else None
    files = plan.registry.files_of(plan.task)
    return {
        "label": subject.label,
        **({"title": subject.title} if subject.title else {}),
        "model": model,
        "fingerprint": model_fingerprint(generation.location if generation else None),
        "blend": plan.eval.blend if config else 1.0,
        "varied": plan.varied,
        "choice": plan.choice,
        "completions": subject.completions and str(subject.completions),
        "run": config
        and {
            "method": config.method,
            "seed": config.seed,
            "steps": subject.step,
            "experiment": experiment_hash(config),
        },
        "task": plan.task.spec(),
        "scoring_code": sorted(file.digest[:16] for file in files),
        "reads": input_pins(files, {"task": plan.task.spec()}),
        "data": {
            "path": str(plan.data.path),
            "split": plan.eval.split,
            "hash": problems_hash([question.problem for question in plan.questions]),
        },
        "embedder": plan.embedder and plan.embedder.spec(),
        **({"sameness": plan.comparer.spec()} if plan.comparer else {}),
        "answers": plan.questions[0].prompting.answers,
        "prompting": describe_prompting(plan.method),
        "n": plan.samples,
        "seed": generation and plan.eval.seed,
        "sampling": generation and generation.sampling.model_dump(mode="json"),
        "max_tokens_from": generation and plan.max_tokens_from,
        "engine": generation and generation.record(),
        "search": {metric.name: metric.strategy.spec() for metric in plan.metrics},
    }


def plan_search(
    config: Config,
    subject: Subject,
    problems: Sequence[Problem],
    stored: Mapping[str, Sequence[Rollout]],
    data: DataFolder | None,
) -> SearchPlan:
    task, options, registry = config.task, config.eval, config.registry
    answers = options.answers or (subject.config.answers if subject.config else 1)
    check_rubric(task, problems)
    check_one_answer(task, answers)

    fewest = min(map(len, stored.values())) if stored else options.n
    pool_size = fewest * answers if fewest else None
    metrics = resolve_metrics(options, config.search, registry, pool_size)
    of_text = text_metrics(options.metrics, options.k, pool_size)
    if of_text and task.has_scores and "best@1" not in (metric.name for metric in metrics):
        metrics.insert(0, Metric(Best(), 1))  # Nonsense is very diverse.
    check_searches(config, metrics, problems, is_stored=bool(stored))
    pooled = [metric.k for metric in metrics if metric.source == INDEPENDENT]
    largest = max([0, *pooled, *(metric.k for metric in of_text)])
    if pool_size and largest > pool_size:
        raise beyond_the_pool(largest, answers, pool_size, stored)
    if not largest and named_diagnostics(options.metrics):
        largest = max(options.k or DEFAULT_KS)
    samples = options.n if stored else options.n or math.ceil(largest / answers) or None

    verifier = None
    if verified := [m.strategy for m in metrics if isinstance(m.strategy, VerifiedSearch)]:
        verifier = Verifier(verified[0], task, config.judge, registry)
        verifier.check(problems, has_log_probs=not stored and config.engine.gives_log_probs)

    replies: Generation | Mapping[str, Sequence[Rollout]] = stored
    if subject.model is not None:
        ask = partial(promptings_of, answers=answers, samples=samples or 1, seed=options.seed)
        questions = [[Question(p, each) for each in ask(config.method, p)] for p in problems]
        replies = plan_generation(config, subject, data, questions)
        subject = replies.subject
    return SearchPlan(
        **vars(config),
        subject=subject,
        questions=[Question(problem, Prompting(answers=answers)) for problem in problems],
        metrics=metrics,
        text_metrics=of_text,
        verifier=verifier,
        samples=samples,
        replies=replies,
    )


def _problems(
    config: Config, subject: Subject, data: DataFolder, ids: Path | None
) -> tuple[list[Problem], dict[str, list[Rollout]], int | None]:
    """The problems to evaluate, with any completions from a file, and the m that it records."""
    task, options = config.task, config.eval
    problems = list(map(task.for_evaluation, data.problems(options.split, task)))
    known, where = (
        dict.fromkeys(p.id for p in problems),
        f"the {options.split} split of {data.path}",
    )
    if ids:
        wanted = read_ids(ids, known, where)
        problems = [problem for problem in problems if problem.id in wanted]
    if subject.completions is None:
        return first_problems(problems, options.limit), {}, None

    stored, answers = read_completions(subject.completions, known, where)
    if answers and "eval.answers" in config.spec.set_keys and options.answers != answers:
        raise UsageError(
            f"--answers is {options.answers}, and each reply in {subject.completions} was asked "
            f"for {answers}.",
            "Leave --answers out.",
        )
    problems = first_problems([p for p in problems if p.id in stored], options.limit)
    if not problems:
        raise UsageError(f"{subject.completions} has none of the problems of --ids.", "Check both.")
    for problem in problems:
        if options.n and len(stored[problem.id]) < options.n:
            raise UsageError(
                f"--n is {options.n}, and {subject.completions} has {len(stored[problem.id])} "
                f"lines for problem '{problem.id}'.",
                "Lower --n, or leave it out to use every line.",
            )
    say(f"Scoring {len(problems)} of the {counted(len(known), 'problem')} in {where}.")
    return problems, {problem.id: stored[problem.id][: options.n] for problem in problems}, answers
