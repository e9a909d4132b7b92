from typing import Any

import numpy as np

from divsearch.authoring.checks.contract import Contract, Make, loaded, require
from divsearch.core.arrays import Floats
from divsearch.core.embedder import Embedder
from divsearch.core.estimator import unit_rows

TEXTS = ["Add the two sides, then halve: 21.", "", "Ünïcode 文字 🙂", "Guess and check. " * 50]


def _vectors(embedder: Embedder, texts: list[str]) -> Floats:
    return np.asarray(loaded(embedder).embed(texts), dtype=float)


def behaviour(embedder: Embedder) -> Any:
    return _vectors(embedder, TEXTS).round(4).tolist()


def shapes(make: Make) -> None:
    shape = _vectors(make(), TEXTS).shape
    require(
        len(shape) == 2 and shape[0] == len(TEXTS),
        f"For {len(TEXTS)} texts it gave the shape {shape}. Return a row for each.",
    )


def finite_values(make: Make) -> None:
    vectors_NE = _vectors(make(), TEXTS)
    for text, vector_E in zip(TEXTS, vectors_NE, strict=False):
        require(np.isfinite(vector_E).all(), f"{text!r:.30} is not finite. Guard each division.")


def depends_on_its_text(make: Make) -> None:
    embedder = make()
    together_NE = unit_rows(_vectors(embedder, TEXTS))
    alone_E = unit_rows(_vectors(embedder, TEXTS[:1]))[0]
    require(
        alone_E.shape == together_NE[0].shape and np.allclose(alone_E, together_NE[0], atol=1e-3),
        "A text's vector changes with the others in its batch. Fit nothing to the batch.",
    )
    require(
        not np.allclose(together_NE[0], together_NE[-1]),
        "Different texts point the same way, and only a vector's direction counts.",
    )


CONTRACT = Contract(
    Embedder,
    "embedder",
    behaviour,
    "a fixed seed",
    {"shapes": shapes, "finite values": finite_values, "a text's own vector": depends_on_its_text},
)
