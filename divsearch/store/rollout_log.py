"""A run's `rollouts.jsonl`: a line for each stored group, in the order of the steps."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from divsearch.core.errors import UsageError

STEP = re.compile(rb'\{"step":(\d+),')
"""Each line begins so, and can be passed over without being parsed."""
SAMPLE_GROUPS, SAMPLE_BYTES = 2, 40_000
"""The most that the default keeps of a step."""
SHORTEST = 40

StoredGroup = dict[str, Any]


@dataclass(frozen=True)
class RolloutLog:
    path: Path

    def add(self, groups: Iterable[StoredGroup]) -> None:
        with self.path.open("ab") as file:
            file.writelines(map(_line, groups))

    def add_sample(self, groups: Iterable[StoredGroup]) -> None:
        """The first groups that fit whole. If none does, the first, with its texts shortened."""
        kept, room = list[StoredGroup](), SAMPLE_BYTES
        for _, group in zip(range(SAMPLE_GROUPS), groups, strict=False):
            if (size := len(_line(group))) <= room or not kept:
                kept.append(shortened(group, room))
                room -= size
        self.add(kept)

    def rewind(self, step: int) -> None:
        """Forgets the steps after a checkpoint, and a line that a kill cut short."""
        if self.path.exists():
            ends = (end for own, _, end in self._lines(0) if own <= step)
            os.truncate(self.path, max(ends, default=0))

    def steps(self) -> list[int]:
        return list(dict.fromkeys(step for step, _, _ in self._lines(0)))

    def groups(self, steps: Iterable[int] | None = None) -> Iterator[StoredGroup]:
        wanted = None if steps is None else set(steps)
        for step, line, _ in self._lines(0):
            if wanted is None or step in wanted:
                yield self._read(line)

    def first_groups(self, steps: Iterable[int]) -> Iterator[StoredGroup]:
        wanted = set(steps)
        for step, line, _ in self._lines(0):
            if step in wanted:
                wanted.remove(step)
                yield self._read(line)

    def first_group_after(self, place: int, step: int) -> tuple[StoredGroup | None, int]:
        """With the place to go on from, so that following a run reads each line once."""
        for own, line, end in self._lines(place):
            if own >= step:
                return (self._read(line), end) if own == step else (None, place)
            place = end
        return None, place

    def _lines(self, place: int) -> Iterator[tuple[int, bytes, int]]:
        """(step, line, where it ends), without a last one that is still being written."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(place)
            for line in file:
                place += len(line)
                if line.endswith(b"\n") and (found := STEP.match(line)):
                    yield int(found[1]), line, place

    def _read(self, line: bytes) -> StoredGroup:
        try:
            return json.loads(line)
        except (ValueError, RecursionError) as error:
            raise UsageError(
                f"{self.path} is damaged: {line!r:.40} is not a group.",
                "Restore it, or delete it. Training does not need it.",
            ) from error


def as_rollouts(group: StoredGroup) -> list[dict[str, Any]]:
    """Each with its group's fields, and with its rewards by name, as in an evaluation's samples."""
    shared, weights = {k: v for k, v in group.items() if k != "rollouts"}, group["weights"]
    rollouts = []
    for sample, rollout in enumerate(group["rollouts"]):
        rewards = rollout["rewards"] and [
            dict(zip(weights, r, strict=True)) for r in rollout["rewards"]
        ]
        scores = rewards and [sum(weights[name] * own[name] for name in own) for own in rewards]
        rollouts.append(
            shared | {"sample": sample} | rollout | {"rewards": rewards, "scores": scores}
        )
    return rollouts


def shortened(group: StoredGroup, most_bytes: int) -> StoredGroup:
    """With only the two ends of its longest texts, if that is what it takes to fit."""
    fitted, limit = group, most_bytes
    while len(_line(fitted)) > most_bytes and limit > SHORTEST:
        limit = max(SHORTEST, int(0.7 * limit))
        fitted = group | {
            "prompt": two_ends(group["prompt"], 2 * limit),
            "rollouts": [_cut(rollout, limit) for rollout in group["rollouts"]],
            "shortened": True,
        }
    return fitted


def two_ends(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n[…]\n{text[-limit // 2 :]}"


def _cut(rollout: Mapping[str, Any], limit: int) -> dict[str, Any]:
    answers = [answer and two_ends(answer, limit // 4) for answer in rollout["answers"]]
    texts = {key: rollout.get(key) for key in ("completion", "error")}
    return {**rollout, "answers": answers} | {k: two_ends(v, limit) for k, v in texts.items() if v}


def _line(group: StoredGroup) -> bytes:
    return json.dumps(group, allow_nan=False, separators=(",", ":")).encode() + b"\n"
