"""What every engine offers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from divsearch.core.messages import Message
from divsearch.core.rollout import Rollout
from divsearch.core.sampling import Sampling


@dataclass(frozen=True)
class Request:
    messages: Sequence[Message]
    seeds: Sequence[int]
    """One for each reply. A reply depends on its own seed, and not on what is sampled beside it."""


OnReply = Callable[[int, Rollout], None]
"""Hears each reply as it ends, with its place among all the requests' seeds."""


class Engine(Protocol):
    def generate(
        self,
        requests: Sequence[Request],
        sampling: Sampling,
        on_reply: OnReply | None = None,
    ) -> list[list[Rollout]]:
        """Each request's replies."""
