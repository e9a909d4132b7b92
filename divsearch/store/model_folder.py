"""What a model's folder tells without torch: whether it is a starter."""

import json
from pathlib import Path

from divsearch.store.formats import Record, as_record
from divsearch.store.snapshots import base_of, weights_folder

STARTER = "starter"
CARD_KEY = "divsearch_starter"
"""The card is a field of config.json, so it follows the weights through any trainer."""


class StarterCard(Record):
    task: str
    answers: list[int]
    """The values of m that the warm-up taught."""
    tokens_per_answer: int
    """The default limit on a reply, for each answer in it."""


def read_card(model: str) -> StarterCard | None:
    if earlier := weights_folder(model):
        return read_card(base_of(earlier[0]))
    path = Path(model) / "config.json"
    try:
        fields = json.loads(path.read_text(encoding="utf-8"))[CARD_KEY]
    except (OSError, ValueError, KeyError, TypeError):  # Loading the model reports any damage.
        return None
    return as_record(fields, StarterCard, path)


def is_starter(model: str) -> bool:
    return model == STARTER or read_card(model) is not None
