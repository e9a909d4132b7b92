"""The KV caches that are kept from one call of the sampler to the next.

An episode's next turn goes on from its last, and a round of distinct draws from the same prompts.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from divsearch.engines.local.waiting import WantedReply
from divsearch.models.shared_prompt.cache import ReplyCache
from divsearch.models.shared_prompt.decoder import Cohort, Logits
from divsearch.models.token_groups import Continued
from divsearch.models.vision.prompts import ImagePrompt

Tokens = tuple[int, ...]
ByOpening = dict[Tokens, dict[Tokens, ReplyCache]]
"""And then by the tokens that followed it."""
Keeping = Literal["turns", "prompts"] | None


class KeptCaches:
    """A reply whose cache did not fit reads everything again."""

    def __init__(self) -> None:
        self._earlier: ByOpening = {}
        self._kept: ByOpening = {}
        self._keeping: Keeping = None
        self._most = self.tokens = 0

    def begin_call(
        self, wanted: Sequence[WantedReply], keeping: Keeping = None, most_tokens: int = 0
    ) -> None:
        """Drops what no wanted reply goes on from. New caches are kept up to `most_tokens`."""
        kept, self._kept, self._earlier = self._kept, {}, {}
        self._keeping, self._most = keeping, most_tokens
        for opening, known in map(_name, wanted) if kept else ():
            if known in kept.get(opening, ()):
                self._earlier.setdefault(opening, {})[known] = kept[opening][known]
        self._count()

    def has(self, wanted: WantedReply) -> bool:
        if not self._earlier:
            return False
        opening, known = _name(wanted)
        return known in self._earlier.get(opening, ())

    def take(self, wanted: Sequence[WantedReply]) -> list[ReplyCache] | None:
        """A cache for each, or None unless all have one."""
        if not self._earlier:
            return None
        names = list(map(_name, wanted))
        found = [self._earlier.get(opening, {}).get(known) for opening, known in names]
        for opening, known in names:
            self._earlier.get(opening, {}).pop(known, None)
        self._count()
        caches = [cache for cache in found if cache]
        return caches if len(caches) == len(wanted) else None

    def keep_turn(self, opening: Sequence[int], tokens: Tokens, cohort: Cohort, reply: int) -> None:
        if self._keeping == "turns" and self._claim(name := tuple(opening), tokens):
            self._kept[name][tokens] = cohort.past(reply)

    def keep_prompts(self, cohort: Cohort, logits: Logits) -> None:
        """Of a cohort that has read its prompts, and nothing after them."""
        if self._keeping != "prompts":
            return
        for prompt, reply, logits_V in zip(
            cohort.prompts, cohort.first_replies_P, logits.values_UV, strict=True
        ):
            # Different images have the same tokens.
            if not isinstance(prompt, ImagePrompt) and self._claim(name := tuple(prompt), ()):
                self._kept[name][()] = replace(cohort.past(reply), logits_V=logits_V.clone())

    def _claim(self, opening: Tokens, tokens: Tokens) -> bool:
        """Counts a cache in, if it is new and there is room."""
        kept = self._kept.setdefault(opening, {})
        size = len(tokens) + (0 if kept else len(opening))
        if tokens in kept or self.tokens + size > self._most:
            return False
        self.tokens += size
        return True

    def _count(self) -> None:
        self.tokens = sum(
            len(opening) + sum(map(len, own))
            for held in (self._earlier, self._kept)
            for opening, own in held.items()
            if own
        )


def _name(wanted: WantedReply) -> tuple[Tokens, Tokens]:
    prompt = wanted.prompt
    return tuple(wanted.opening), prompt.known if isinstance(prompt, Continued) else ()
