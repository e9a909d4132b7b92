"""A seeded stand-in for a model that evolves routes through mazes."""

import random
import re
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
from scipy import stats

import divsearch
from divsearch.clients.chat import ChatClient
from divsearch.core.rollout import Rollout
from tests.support.fixtures import json_lines
from tests.support.program_mutator import edit
from tests.support.servers import chat

MOVES = ["UP", "DOWN", "LEFT", "RIGHT"]


def parents_in(call):
    return re.findall(r"An earlier answer:\n<answer>(.*?)</answer>", call.prompt)


def random_route(call, rng):
    """Wall-blind, as the task's own baseline is."""
    steps = int(re.search(r"You have (\d+) steps", call.prompt)[1])
    sideways = "RIGHT" if "maze.\n\nS" in call.prompt else "LEFT"
    return rng.choices(["DOWN", sideways], k=steps)


def mutator(call):
    """In place of a model: it knows nothing of mazes, and changes its parents at random."""
    rng, routes = random.Random(call.body["seed"]), [text.split() for text in parents_in(call)]
    route = routes[0] if routes else random_route(call, rng)
    if len(routes) == 2:
        cut = rng.randrange(len(route))
        route = route[:cut] + routes[1][cut:]
    elif routes:
        at = rng.randrange(len(route))
        route[at : at + rng.randint(0, 2)] = rng.choices(MOVES, k=rng.randint(1, 4))
    if "<<<<<<< SEARCH" in call.prompt:
        return chat(edit(parents_in(call)[0], " ".join(route)))
    return chat(f"<answer>{' '.join(route)}</answer>")


def gain_over_best(server, split, mazes, k):
    """The 95% interval of evolve@k less best@k. The mutator is called directly, for speed."""

    def complete(_, prompts, *rest):
        calls = (SimpleNamespace(prompt=m[-1].content, body={"seed": seed}) for m, seed in prompts)
        replies = (mutator(call).body["choices"][0]["message"]["content"] for call in calls)
        return [Rollout(text=text) for text in replies]

    sizes = {"task.train_size": 1, f"task.{split}_size": mazes}
    data = divsearch.preprocess("maze", out=f"{split}-{k}", options=sizes)["path"]
    with mock.patch.object(ChatClient, "complete", complete):
        result = divsearch.evaluate(
            base_url=server.url, data=data, split=split, metrics="evolve@k,best@k", k=[k]
        )
    print({name: round(metric["value"], 3) for name, metric in result["metrics"].items()})
    values = [line["values"] for line in json_lines(Path(result["path"], "problems.jsonl"))]
    gains_P = np.array([own[f"evolve@{k}"] - own[f"best@{k}"] for own in values])
    return stats.ttest_1samp(gains_P, 0).confidence_interval()
