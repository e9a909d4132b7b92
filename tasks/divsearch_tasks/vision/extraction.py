"""Asking the judge what a reply's answer is. It is shown no gold."""

import json
import re
from collections.abc import Sequence

from divsearch import Judge, NotScored, Problem, Reply
from divsearch_tasks.grading.statements import last_of
from divsearch_tasks.vision.forms import WANTED

FORM = '{"answer": "..."}'
VERDICT = re.compile(r'\{\s*+"answer"\s*+:\s*+("(?:[^"\\]|\\.)*+"|null|-?[\d.]++)\s*+\}')


def extract(judge: Judge, items: Sequence[tuple[Problem, str]]) -> list[str | NotScored | None]:
    """Each reply's final answer, or None if it gives none."""
    return judge.ask([_prompt(problem, reply) for problem, reply in items], _read)


def _prompt(problem: Problem, reply: str) -> str:
    texts = [("question", problem.data["text"]), ("reply", Reply.of(reply))]
    wanted = WANTED[problem.data["form"]].replace("your final answer", "a short value")
    return (
        f"Find the final answer that a reply gives to a question. {Judge.fenced(texts)}\n\n"
        f"Do not solve the question or correct the reply. Write its answer as {wanted}, in this "
        f"JSON: {FORM}. If it gives none, or hedges between several, write null for the answer."
    )


def _read(_: int, reply: str) -> str | None:
    found = last_of(VERDICT.finditer(Reply.of(reply)))
    if found is None:
        raise ValueError(f"it has no JSON of the form {FORM}")
    answer = json.loads(found[1])
    return None if answer is None else str(answer)
