import math
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from divsearch.core.arrays import Floats
from divsearch.core.embedder import Embedder
from divsearch.core.estimator import unit_rows


class Ensemble(Embedder):
    """Several embedders at once: the distance between two texts is the mean of theirs.

    The members' unit vectors are joined end to end, so the cosine of two joined vectors is the
    mean of the members' cosines, and clustering needs no change.
    """

    name = "ensemble"

    members: tuple[Embedder, ...] = Field(min_length=1)
    """Each a name, or a name with options, as in ["ngram", {"name": "ngram", "length": 4}]."""

    @property
    def outside_need(self) -> str | None:
        return next(filter(None, (member.outside_need for member in self.members)), None)

    def load(self, *, trust_code: bool = False) -> None:
        for member in self.members:
            member.load(trust_code=trust_code)

    def embed(self, texts: Sequence[str]) -> Floats:
        parts = [np.asarray(member.embed(texts), dtype=np.float64) for member in self.members]
        return np.hstack([unit_rows(part_NE) for part_NE in parts]) / math.sqrt(len(parts))
