"""The replies that are waiting to be sampled, and which of them fit in memory together."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from divsearch.core.engine import Rounds
from divsearch.models.token_groups import Continued


@dataclass(frozen=True)
class WantedReply:
    """A reply that has been asked for."""

    place: int
    prompt: Sequence[int]
    seed: int
    excluded: Rounds = ()
    withdrawn: threading.Event | None = None

    @property
    def opening(self) -> Sequence[int]:
        """The part of the prompt that a group shares."""
        return self.prompt.opening if isinstance(self.prompt, Continued) else self.prompt

    @property
    def so_far(self) -> Sequence[int]:
        return self.prompt[len(self.opening) :]

    @property
    def is_later(self) -> bool:
        return len(self.prompt) > len(self.opening)


WantedGroups = list[list[WantedReply]]
"""Each list has one opening."""


class Waiting:
    def __init__(
        self, wanted: Sequence[WantedReply], *, shared: bool, is_kept: Callable[[WantedReply], bool]
    ) -> None:
        """Replies begin together only if one pass can give all of their first logits. Those whose
        cache `is_kept` come first, since they make room."""
        self._shared = shared
        self._kinds = {each.place: (not is_kept(each), each.is_later) for each in wanted}
        groups: dict[tuple[int, object], list[WantedReply]] = {}
        for each in sorted(wanted, key=self._kind):
            groups.setdefault((id(each.opening), self._kind(each)), []).append(each)
        self._groups = deque(groups.values())

    def _kind(self, wanted: WantedReply) -> tuple[bool, bool]:
        return self._kinds[wanted.place]

    def __bool__(self) -> bool:
        return bool(self._groups)

    def take(self, tokens: int, room: int, *, must: bool) -> WantedGroups:
        """The next groups whose padded caches fit in `tokens`, with `room` for each reply.

        If none does and one `must`, it is cut, to as little as one reply.
        """
        batch: WantedGroups = []
        count = opening = later = 0
        while self._groups:
            group = self._groups[0]
            if batch and self._kind(batch[0][0]) != self._kind(group[0]):
                break
            opening = max(opening, len(group[0].opening))
            later = max(later, *(len(each.prompt) - len(each.opening) for each in group))
            per_group = opening if self._shared else 0
            per_reply = opening - per_group + later + room
            fitting = (tokens - (len(batch) + 1) * per_group) // per_reply - count
            if fitting < len(group):
                if must and not batch:
                    batch.append(group[: max(1, fitting)])
                    self._groups[0] = group[max(1, fitting) :]
                    self._groups = deque(filter(None, self._groups))
                break
            batch.append(self._groups.popleft())
            count += len(group)
        return batch
