"""Drawing groups from a blend of the trained weights with those that RL began from."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor


class BlendedSearch:
    """It blends in place, because the sampler's graphs hold the weights' addresses."""

    def __init__(self, parameters: Mapping[str, Tensor], share: float) -> None:
        self.share = share
        self._weights = {name: own.detach() for name, own in parameters.items() if share < 1}
        self._starts = {name: own.clone() for name, own in self._weights.items()}
        self._trained: dict[str, Tensor] = {}

    @property
    def bytes(self) -> int:
        return 2 * sum(start.nbytes for start in self._starts.values())

    def start_from(self, file: Path) -> None:
        if self._starts:
            for name, start in load_file(file).items():
                self._starts[name].copy_(start)

    @contextmanager
    def blending(self) -> Iterator[None]:
        self._trained = {name: own.clone() for name, own in self._weights.items()}
        try:
            for name, own in self._weights.items():
                own.lerp_(self._starts[name], 1 - self.share)
            yield
        finally:
            self.restore()

    def restore(self) -> None:
        """From a copy, since undoing the blend would round. If interrupted, it may be repeated."""
        for name, trained in self._trained.items():
            self._weights[name].copy_(trained)
        self._trained = {}
