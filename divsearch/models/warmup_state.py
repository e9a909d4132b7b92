"""A warm-up's progress on disk, so that the same command goes on from where it stopped."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from divsearch.core.console import say
from divsearch.store.drafts import flush

SECONDS_BETWEEN_SAVES = 120


class WarmupState:
    """`path` must be another for any other model, data or settings."""

    def __init__(self, path: Path, model: Any, optimisers: Sequence[torch.optim.Optimizer]) -> None:
        self._path, self._optimisers = path, optimisers
        self._weights = dict(model.named_parameters())
        self._saved_at = time.monotonic()

    def restore(self) -> int:
        """The steps already taken."""
        if not self._path.exists():
            return 0
        state = torch.load(self._path, map_location="cpu", weights_only=True)
        with torch.no_grad():
            for name, weight in self._weights.items():
                weight.copy_(state["weights"][name])
        for optimiser, own in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(own)
        say(f"Resuming the warm-up after step {state['step']}.")
        return state["step"]

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES

    def save(self, step: int) -> None:
        state = {
            "step": step,
            "weights": {name: weight.detach() for name, weight in self._weights.items()},
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
        }
        draft = self._path.with_name(f"{self._path.name}.partial")
        try:
            torch.save(state, draft)
            flush(draft)
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)
        self._saved_at = time.monotonic()
