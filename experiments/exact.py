"""A model's pass@k on Countdown, from the probabilities of a puzzle's answers.

Sampling 16 replies for each of 200 puzzles tells two candidates apart only to about .04, which is
the size of the gaps between them. This has no such noise, and is quicker. It knows only the
spellings that the warm-up taught, so it is an estimate, and is used only to choose.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from divsearch import Message, Problem, Prompting
from divsearch.core.arrays import Floats
from divsearch.core.sampling import Sampling
from divsearch.evaluation.subjects import Subject
from divsearch.models.chat import Chat
from divsearch.models.devices import Placement
from divsearch.models.head import score_tokens
from divsearch.models.policy import Policy
from divsearch.models.shared_prompt.forward import shared_reply_logits
from divsearch.models.source import ModelSource
from divsearch.models.token_groups import TokenGroup
from divsearch_tasks.countdown import CountdownTask, random_expression, value_of

ORDERS = 300
"""Of drawing a puzzle's answers without replacement, over which pass@k is averaged."""


@torch.inference_mode()
def exact_pass(
    model: str | Path,
    blend: float,
    temperatures: Sequence[float],
    problems: Sequence[Problem],
    ks: Sequence[int],
    draws: str = "independent",
) -> Mapping[float, Mapping[str, float]]:
    """By temperature, and then by metric."""
    subject = Subject.named(str(model))
    source = ModelSource.open(str(subject.model))
    source = source.blended(subject.run, blend) if subject.run else source
    policy = Policy.of(source.load(torch.float32), Placement.choose("cpu", "float32"))
    assert policy.head
    found: dict[float, list[Floats]] = {temperature: [] for temperature in temperatures}
    for problem in problems:
        written = sorted({form.format(*problem.data["numbers"]) for form in _forms()})
        if draws == "independent":
            written = [each for each in written if value_of(each) == problem.data["target"]]
        whole = source.chat.encode_replies(written)
        replies = whole if draws == "independent" else _until_told_apart(whole)
        with policy.head.bypassed():
            group = TokenGroup(_prompt(source.chat, problem), replies)
            states_UH, rows_T = shared_reply_logits(policy.model, [group], policy.placement.device)
        targets_T, lengths = np.array(list(chain(*replies))), list(map(len, replies))
        for temperature, passes in found.items():
            own_T, _ = score_tokens(policy.head, states_UH, rows_T, targets_T, temperature, False)
            chances_N = np.exp([each.sum().item() for each in own_T.split(lengths)])
            if draws == "independent":
                passes.append(1 - (1 - chances_N.sum()) ** np.array(ks))
            else:
                passes.append(_distinct_pass(problem, written, chances_N, ks))
    return {
        temperature: {f"pass@{k}": float(own) for k, own in zip(ks, np.mean(rows, 0), strict=True)}
        for temperature, rows in found.items()
    }


def _prompt(chat: Chat, problem: Problem) -> Sequence[int]:
    asked = Message("user", CountdownTask().prompt(problem, Prompting()))
    return chat.encode_prompts([[asked]], Sampling())[0]


def _until_told_apart(replies: Sequence[Sequence[int]]) -> list[Sequence[int]]:
    """The rest of each is all but certain, and would be most of the work."""
    shared = Counter(tuple(reply[:end]) for reply in replies for end in range(len(reply) + 1))
    return [
        reply[: next(end for end in range(len(reply) + 1) if shared[tuple(reply[:end])] == 1)]
        for reply in replies
    ]


def _distinct_pass(
    problem: Problem, written: Sequence[str], chances_N: Floats, ks: Sequence[int]
) -> Floats:
    """Sorting by log-probability plus Gumbel noise draws without replacement."""
    parsed = [CountdownTask().canonical(problem, each) or "" for each in written]
    answers_A, places_N = np.unique(parsed, return_inverse=True)
    is_right_A = np.array([value_of(each) == problem.data["target"] for each in answers_A])
    noise_OA = np.random.default_rng(0).gumbel(size=(ORDERS, len(answers_A)))
    orders_OA = np.argsort(-np.log(np.bincount(places_N, chances_N)) - noise_OA, axis=1)
    return np.array([is_right_A[orders_OA[:, :k]].any(axis=1).mean() for k in ks])


@cache
def _forms() -> set[str]:
    """The 168 ways in which the warm-up writes three numbers."""
    rng, places = np.random.default_rng(0), {ord(str(n)): f"{{{n}}}" for n in range(3)}
    return {random_expression(range(3), rng).translate(places) for _ in range(5000)}
