import hashlib
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import NonNegativeFloat, PositiveInt

from divsearch.core.arrays import Floats
from divsearch.core.embedder import Embedder
from divsearch.core.environment import loading_model

# What Python spends on an entry beyond its numbers: the key, the array's header and the links.
ENTRY_BYTES = 300


class VectorCache:
    """Holds at most `megabytes`, and forgets the text that was used longest ago."""

    def __init__(self, encode: Callable[[list[str]], ArrayLike], megabytes: float) -> None:
        self._encode = encode
        self._most_bytes = megabytes * 2**20
        self._vectors: OrderedDict[bytes, NDArray[np.float32]] = OrderedDict()

    def embed(self, texts: Sequence[str]) -> Floats:
        """Encodes the texts that are not held, once each and in one call."""
        if not texts:
            return np.zeros((0, 0))
        # A digest, so that a long text costs no more than a short one.
        keys = [hashlib.sha256(text.encode(errors="surrogatepass")).digest() for text in texts]
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in self._vectors}
        if new:
            encoded_NE = np.asarray(self._encode(list(new.values())), dtype=np.float32)
            for key, vector_E in zip(new, encoded_NE, strict=True):
                self._vectors[key] = vector_E.copy()  # A view would keep its whole batch alive.
        for key in keys:
            self._vectors.move_to_end(key)
        vectors_NE = np.array([self._vectors[key] for key in keys], dtype=np.float64)
        room = self._most_bytes // (self._vectors[keys[0]].nbytes + ENTRY_BYTES)
        while len(self._vectors) > room:
            self._vectors.popitem(last=False)
        return vectors_NE


class SentenceTransformers(Embedder):
    """Any sentence-transformers model, with its own pooling."""

    name = "sentence-transformers"

    model: str = "Qwen/Qwen3-Embedding-0.6B"
    """A hub id or a folder."""
    batch_size: PositiveInt = 32
    """Texts in one forward pass. Those of similar length go together."""
    max_tokens: PositiveInt | None = None
    """Text beyond this many tokens is ignored, as is text beyond the model's own limit."""
    cache_mb: NonNegativeFloat = 256
    """The most memory, in megabytes, for the vectors of recent texts. 0 keeps none."""
    device: str | None = None
    """A torch device. By default the best one present."""

    _cache: VectorCache | None = None

    @property
    def outside_need(self) -> str | None:
        return f"the model {self.model}"

    def load(self, *, trust_code: bool = False) -> None:
        self._cache = self._open(trust_code)

    def embed(self, texts: Sequence[str]) -> Floats:
        self._cache = self._cache or self._open(trust_code=False)
        return self._cache.embed(texts)

    def _open(self, trust_code: bool) -> VectorCache:
        with loading_model(self.model, "embedder.model"):
            from sentence_transformers import SentenceTransformer

            encoder = SentenceTransformer(
                self.model, device=self.device, trust_remote_code=trust_code
            )
        if self.max_tokens:
            encoder.max_seq_length = min(self.max_tokens, encoder.max_seq_length or self.max_tokens)
        encode = partial(encoder.encode, batch_size=self.batch_size, show_progress_bar=False)
        return VectorCache(encode, self.cache_mb)
