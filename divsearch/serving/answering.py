"""One question's searched answer, from the code that `solve` runs."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from divsearch.config.layers import evaluation_config
from divsearch.config.metrics import DISTINCT, INDEPENDENT, Metric, resolve_metrics, text_metrics
from divsearch.config.tree import Config
from divsearch.core.engine import Engine
from divsearch.core.errors import DivsearchError, UsageError
from divsearch.core.group import Pool
from divsearch.core.messages import Message
from divsearch.core.plugin import FileFunction
from divsearch.core.problem import Problem, Prompting
from divsearch.core.sameness import SamenessOptions
from divsearch.core.search import AdaptiveSearch, VerifiedSearch
from divsearch.core.task import Task
from divsearch.embedders.ngram import Ngram
from divsearch.evaluation.checks import check_searches
from divsearch.evaluation.generation import Generation, open_generation, promptings_of
from divsearch.evaluation.plan import SearchPlan
from divsearch.evaluation.solve import choice_line, only_metric, reads_rewards, searched
from divsearch.evaluation.subjects import Subject, pick_subjects, sampling_arguments
from divsearch.evaluation.verifiers import Verifier
from divsearch.registry.settings import Tree, as_tree, merge
from divsearch.runner.collect import Attempts, Question
from divsearch.runner.sameness import NO_CLASS, ComparedReplies, Sameness
from divsearch.search.adaptive_votes import AdaptiveMajority
from divsearch.search.votes import Majority
from divsearch.serving.questions import LaterQuestion, Reader

Place = str | Path

USUAL_ANSWERS, USUAL_REPLIES = 8, 4
"""The default budget for a model that gives one answer in a reply, and for one that gives more."""
WHY = {
    "rerank": "the reward can be computed without a right answer",
    "maj": "the task parses answers, so they can vote",
    DISTINCT: "nothing here can tell a better answer from a worse one",
}
BY_WORDING = Sameness(SamenessOptions(), "embedder", Ngram())
"""It needs no download, and agrees with NoveltyBench's classes as well as a small model does."""


class TooLong(UsageError):
    """The question leaves the model no room for its reply."""


class NoReply(DivsearchError):
    """The engine gave none."""


@dataclass(frozen=True, kw_only=True)
class Asked:
    """A conversation, whose last turn is the question, and how it departs from the defaults."""

    turns: Sequence[Message]
    search: str | None = None
    sampling: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    fewest: int = 1
    """The answers that a default search must draw at least."""


@dataclass(frozen=True)
class Prepared:
    plan: SearchPlan
    name: str
    """Of the search."""
    budget: int
    why: str | None
    """If the user named none."""


class Answerer:
    """Holds a model, its task and its verifier. Its methods belong on the main thread."""

    def __init__(
        self,
        model: Place | None,
        *,
        search: str | None,
        reward: str | Sequence[str] | None,
        engine: str | None,
        base_url: str | None,
        options: Mapping[str, Any] | None,
        plugins: Sequence[Place],
        trust_code: bool,
        most_answers: int | None = None,
    ) -> None:
        """With `most_answers`, the questions come from others, and may hold no code."""
        if "eval" in as_tree(options):
            raise UsageError("eval.* belongs to `eval`.", "Use --search and --seed.")
        rewards = [reward] if isinstance(reward, str) else list(reward or ())
        arguments, remote = sampling_arguments(
            engine,
            base_url,
            as_tree(options),
            flags={"eval": {"metrics": [_pooled(search) or "rerank@1"], "n": None, "k": None}},
            plugins=[*plugins, *(FileFunction.split(each)[0] for each in rewards)],
            trust_code=trust_code,
        )
        (subject,) = pick_subjects([str(model)] if model else [], None, remote)
        spec, registry = _task_spec(subject, rewards), subject.registry(arguments, None)
        self.config: Config = evaluation_config(
            arguments,
            subject.config,
            registry,
            partial(_over, spec, {"weights"} if rewards else set()),
            task=spec["name"],
            model=subject.model,
        )
        self.search, self.answers = search, subject.config.answers if subject.config else 1
        self.most_answers = most_answers and max(most_answers, _budget(search))
        self.generation: Generation = open_generation(self.config, subject, None, self.answers)
        self.label = self.generation.subject.label
        self.names = {self.label, str(model)}

        task = self.config.task
        takes_rows = bool(subject.config) and not (most_answers and task.rows_hold_code)
        self._reader = self._voter = Reader(task, subject.config, takes_rows, bool(rewards))
        if not (subject.config or rewards):  # A vote needs short answers, and so asks for them.
            voting = registry.build(Task, task.spec() | {"grading": "exact"}, "task")
            self._voter = Reader(voting, None, takes_rows=False)
        self._verifiers: dict[str, Verifier] = {}
        self._is_scorer_loaded = False
        if search:
            self._metric(search, [])

    def load(self) -> Engine:
        engine = self.generation.engine
        engine.load(self.generation.model, self.generation.sampling)
        return engine

    def usual_search(self) -> str | None:
        """With the reason for it. It is tried on a question, so that one which could never work
        is refused at the start."""
        for text in ("What is 2 + 2?", *islice(self._reader.test_problems, 1)):
            try:
                self._reader.problem(text)
            except UsageError:
                continue
            with suppress(TooLong):
                prepared = self.prepare(Asked(turns=[Message("user", text)]))
                return f"{prepared.name}, since {prepared.why}" if prepared.why else prepared.name
        return self.search

    def prepare(self, asked: Asked) -> Prepared:
        *earlier, last = asked.turns
        search, why = asked.search or self.search, None
        is_vote = bool(_pooled(search)) and isinstance(self._metric(search, []).strategy, Majority)
        reader = self._voter if is_vote else self._reader
        problem, task = reader.problem(last.text), reader.task
        if earlier and task.has_episodes:
            raise UsageError("This run plays each question as a new episode.", "Ask one by itself.")
        if not search:
            kind = _usual_search(task, problem)
            usual = USUAL_ANSWERS if self.answers == 1 else USUAL_REPLIES * self.answers
            search, why = f"{kind}@{max(usual, asked.fewest)}", WHY[kind]
        metric = self._metric(search, [problem])
        if self.most_answers and metric.k > self.most_answers:
            raise UsageError(
                f"{search} is over this server's limit of {self.most_answers} answers.",
                "Ask for fewer.",
            )
        budget, sampling = metric.k, self.generation.sampling.model_copy(update=asked.sampling)
        if not sampling.temperature and not isinstance(metric.strategy, AdaptiveSearch):
            metric = replace(metric, k=min(metric.k, self.answers))  # Every reply would be alike.
        if isinstance(metric.strategy, AdaptiveSearch | AdaptiveMajority):
            sampling = sampling.model_copy(update={"draws": "independent"})
        config = replace(
            self.config,
            task=task,
            sampling=sampling,
            eval=self.config.eval.model_copy(update={"seed": asked.seed}),
        )
        check_searches(config, [metric], [problem], is_stored=False)
        samples = math.ceil(metric.k / self.answers)
        ways = promptings_of(
            config.method, problem, answers=self.answers, samples=samples, seed=asked.seed
        )
        terse = self.generation.is_terse
        questions = [LaterQuestion(problem, replace(own, terse=terse), earlier) for own in ways]
        generation = replace(self.generation, sampling=sampling, questions=[questions])
        plan = SearchPlan(
            **vars(config),
            subject=generation.subject,
            questions=[Question(problem, Prompting(answers=self.answers))],
            metrics=[metric],
            text_metrics=(),
            verifier=self._verifier(metric, task, problem),
            samples=samples if metric.source == INDEPENDENT else None,
            replies=_fitted(generation, task, is_set="max_tokens" in asked.sampling),
        )
        if reads_rewards(metric) and not self._is_scorer_loaded:
            task.load(trust_code=config.trust_code)
            self._is_scorer_loaded = True
        name = metric.name if _pooled(search) else f"{DISTINCT}@{metric.k}"
        return Prepared(plan, name, budget, why)

    def _metric(self, search: str | None, problems: Sequence[Problem]) -> Metric:
        """`distinct` is a vote among classes of replies."""
        text = _pooled(search) or f"maj@{_budget(search)}"
        options = self.config.eval.model_copy(update={"metrics": (text,), "k": None})
        metrics = resolve_metrics(options, self.config.search, self.config.registry, None)
        return only_metric(search or text, metrics, problems)

    def _verifier(self, metric: Metric, task: Task, problem: Problem) -> Verifier | None:
        if not isinstance(strategy := metric.strategy, VerifiedSearch):
            return None
        config, key = self.config, f"{strategy.verifier} {id(task)}"
        verifier = self._verifiers.get(key) or Verifier(
            strategy, task, config.judge, config.registry
        )
        verifier.check([problem], has_log_probs=config.engine.gives_log_probs)
        verifier.load(trust_code=config.trust_code)
        return self._verifiers.setdefault(key, verifier)


def answer(prepared: Prepared, engine: Engine) -> dict[str, Any]:
    """As a line of `solve`, with each answer's whole `reply`, and the tokens of the search."""
    plan, (metric,) = prepared.plan, prepared.plan.metrics
    batch = searched(plan, lambda _: nullcontext(engine))
    (attempts,), (pool,) = batch.attempts, batch.pools
    if lost := next((rollout.error for rollout in attempts.rollouts if rollout.error), None):
        raise NoReply(f"The model's server gave no reply ({lost}).", "Check it, and ask again.")
    if batch.too_long:
        raise TooLong("The question is too long for the model.", "Shorten it.")
    if not len(pool):
        failure = next(rollout.failure for rollout in attempts.rollouts)
        raise DivsearchError(f"No answer could be scored ({failure}).", "Check the reward.")
    if prepared.name.startswith(f"{DISTINCT}@"):
        pool = _by_class(plan.task, attempts, pool)
    # A reward that fails on one answer rules out that answer, and not the search.
    usable = replace(metric, k=min(metric.k, pool.solved_GM.size))
    line = choice_line(usable, attempts, pool, graded=reads_rewards(metric), with_replies=True)
    if line["answer"] is None:
        first = next(rollout for rollout in attempts.rollouts if not rollout.failed)
        line |= {"reply": str(first.reply), "truncated": first.truncated}
        if all(rollout.truncated for rollout in attempts.rollouts):
            line["error"] = "every reply reached the token limit"
    del line["id"]
    read = [len(attempts.rollouts[0].prompt)] if attempts.rollouts[0].prompt else []
    return line | {
        "search": prepared.name,
        "failed": sum(rollout.failed for rollout in attempts.rollouts),
        "cut_off": sum(rollout.truncated for rollout in attempts.rollouts),
        "tokens": batch.tokens,
        "prompt_tokens": batch.prompt_tokens or sum(read) or None,
    }


def _by_class(task: Task, attempts: Attempts, pool: Pool) -> Pool:
    """Each answer votes for the first of its class."""
    sameness = BY_WORDING if task.has_free_text else Sameness(SamenessOptions(), "answers", None)
    texts = sameness.texts(task, [rollout for rollout in attempts.rollouts if not rollout.failed])
    labels = sameness.classes([ComparedReplies("", texts)])[0].labels_N.tolist()
    forms, width = [form for own in pool.answers for form in own], pool.prompting.answers
    votes = [None if label == NO_CLASS else forms[labels.index(label)] for label in labels]
    return replace(pool, answers=[votes[at : at + width] for at in range(0, len(votes), width)])


def _usual_search(task: Task, problem: Problem) -> str:
    if problem.visible_weights_D.any() and task.has_scores:
        return "rerank"
    return DISTINCT if task.has_free_text else "maj"


def _pooled(search: str | None) -> str | None:
    """The search, unless it is `distinct@K`, which is no strategy of the registry's."""
    return None if not search or search.strip().lower().startswith(f"{DISTINCT}@") else search


def _budget(search: str | None) -> int:
    if search and not _pooled(search):
        return text_metrics([search], [USUAL_ANSWERS])[0].k
    budget = (search or "").partition("@")[2].strip()
    return int(budget) if budget.isdecimal() else 0


def _fitted(generation: Generation, task: Task, *, is_set: bool) -> Generation:
    """A default limit on a reply gives way to what the prompt leaves of the context."""
    wanted = generation.sampling.max_tokens or 0
    if task.has_episodes:
        return generation
    room = min(generation.room(each.messages(task)) for each, _ in groupby(generation.questions[0]))
    if room < (wanted if is_set else 1):
        raise TooLong(
            f"The question leaves the model room for {max(0, int(room)):,} tokens, and a reply may "
            f"have {wanted:,}.",
            "Shorten it, or lower the limit on a reply.",
        )
    limited = generation.sampling.model_copy(update={"max_tokens": int(min(wanted, room))})
    return replace(generation, sampling=limited)


def _over(spec: Tree, without: set[str], asked: Tree) -> Tree:
    return {key: value for key, value in merge(spec, asked).items() if key not in without}


def _task_spec(subject: Subject, rewards: Sequence[str]) -> Tree:
    """The run's own. Any other model is asked the question as it is."""
    spec = dict(subject.config.task) if subject.config else {"name": "qa", "grading": "none"}
    if not rewards:
        return spec
    if spec["name"] != "qa":
        raise UsageError(
            f"This run's task, '{spec['name']}', has its own reward, and takes no --reward.",
            "Leave it out.",
        )
    grading = "none" if spec.get("grading") == "none" else None
    own = {"reward": list(rewards), "grading": grading, "components": None, "visible": ()}
    return spec | own | {"tolerance": 0, "decimal_comma": None, "family": None}
