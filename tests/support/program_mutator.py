"""A seeded stand-in for a model that edits programs. It nudges numbers, and understands nothing."""

import random
import re

from tests.support.servers import chat

BLOCK = re.compile(r"EVOLVE-BLOCK-START\n(.*?)# EVOLVE-BLOCK-END", re.DOTALL)
DECIMAL = re.compile(r"(?<![\w.])-?\d+\.\d+")


def edit(old, new):
    return f"<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"


def parent_in(call):
    """The marked block of the prompt's last program, which is the one to change."""
    return BLOCK.findall(call.prompt)[-1]


def nudged(block, rng):
    """An edit that moves one decimal number by a normal step, of a size from 0.003 to 0.3."""
    lines = block.split("\n")
    places = [(n, found) for n, line in enumerate(lines) for found in DECIMAL.finditer(line)]
    n, found = rng.choice(places)
    value = float(found[0]) + rng.gauss(0, 0.3 * 10 ** -rng.uniform(0, 2))
    return edit(lines[n], f"{lines[n][: found.start()]}{value:.6f}{lines[n][found.end() :]}")


def nudging(call):
    return chat(nudged(parent_in(call), random.Random(call.body["seed"])))
