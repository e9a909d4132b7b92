"""Running an adaptive search on every problem at once, a round at a time.

Nothing is saved but the replies. A search depends on them and its seed alone, so running it again
replays it from the sample cache, and then goes on.
"""

from collections.abc import Sequence
from itertools import chain, islice

from divsearch.core.adaptive_search import AdaptiveSearch
from divsearch.core.console import Progress, showing, warn
from divsearch.core.engine import Engine
from divsearch.core.errors import DivsearchError
from divsearch.core.rollout import GIVEN_UP
from divsearch.core.task import Task
from divsearch.evaluation.generation import Generation
from divsearch.evaluation.lineage import Lineage
from divsearch.rollouts.scoring import score_answers


def explore(
    strategy: AdaptiveSearch,
    budget: int,
    task: Task,
    generation: Generation,
    engine: Engine,
    seed: int,
) -> list[Lineage]:
    questions = [own[0] for own in generation.questions]
    if questions[0].prompting.terse:
        warn(f"the starter knows only its task's prompt, and cannot read {strategy.name}'s.")
    lineages = [Lineage(strategy, task, question, budget, seed) for question in questions]
    progress = Progress(f"Searching with {strategy.name}", budget * len(lineages))
    with showing(progress):
        while going := [lineage for lineage in lineages if lineage.is_open]:
            _take_round(going, task, generation, engine)
            progress.update(sum(lineage.made for lineage in lineages))
    if cramped := sum(lineage.cramped for lineage in lineages):
        warn(f"{cramped:,} prompts with parents were too long for the model, and went without.")
    return lineages


def _take_round(
    lineages: Sequence[Lineage], task: Task, generation: Generation, engine: Engine
) -> None:
    requests = [lineage.requests(generation) for lineage in lineages]
    replies = [own[0] for own in engine.generate(list(chain(*requests)), generation.sampling)]
    if lost := next((r.error for r in replies if (r.error or "").startswith(GIVEN_UP)), None):
        raise DivsearchError(
            f"The search cannot go on: {lost}.",
            "Check the server and its log. The same command then goes on from here.",
        )
    in_turn = iter(replies)
    births = [
        lineage.births(list(islice(in_turn, len(own))))
        for lineage, own in zip(lineages, requests, strict=True)
    ]
    candidates = [
        (lineage.question.problem, birth.reply, [birth.answer])
        for lineage, own in zip(lineages, births, strict=True)
        for birth in own
    ]
    rollouts = iter(score_answers(task, candidates))
    for lineage, own in zip(lineages, births, strict=True):
        lineage.settle(own, list(islice(rollouts, len(own))))
