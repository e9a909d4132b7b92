"""The engine plugin: from prompts to replies."""

import inspect
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from divsearch.core.errors import UsageError
from divsearch.core.messages import Message
from divsearch.core.plugin import Plugin
from divsearch.core.rollout import Rollout
from divsearch.core.sampling import Draws, Sampling
from divsearch.core.seeds import content_hash

Rounds = Sequence[Sequence[Rollout]]


@dataclass(frozen=True)
class Request:
    messages: Sequence[Message]
    seeds: Sequence[int]
    """One for each reply. A reply depends on its own seed, and not on what is sampled beside it."""
    is_turn: bool = False
    """The replies are turns of episodes, so the next call is likely to go on from them."""
    excluded: Rounds = ()
    """Under distinct draws, the replies of each earlier round, which these must not be."""
    withdrawn: threading.Event | None = None
    """Once it is set nobody wants these replies, and an engine may cut them short."""


OnReply = Callable[[int, Rollout], None]
"""Hears each reply as it ends, with its place among all the requests' seeds."""


@dataclass(frozen=True)
class Model:
    """What an engine is asked to sample from. A remote engine's has only its `name`."""

    name: str
    trust_code: bool = False
    """Whether the user passed `--trust-code`."""

    def locate(self) -> str:
        """The Hugging Face folder or hub id of the whole weights."""
        return self.name

    @property
    def stop_ids(self) -> Sequence[int]:
        """The tokens that end a reply."""
        raise self._has_no_tokenizer()

    def encode(self, messages: Sequence[Message], sampling: Sampling) -> list[int]:
        """The prompt's tokens, through the model's chat template."""
        raise self._has_no_tokenizer()

    def decode(self, prompt: Sequence[int], tokens: Sequence[int], sampling: Sampling) -> str:
        """A reply's text to any stop string, with its tags and any thought that was opened."""
        raise self._has_no_tokenizer()

    def has_ended(self, tokens: Sequence[int], sampling: Sampling) -> bool:
        """Whether a reply has met a stop token or a stop string."""
        raise self._has_no_tokenizer()

    def rollout(
        self,
        prompt: Sequence[int],
        tokens: Sequence[int],
        sampling: Sampling,
        log_probs: Sequence[float] | None = None,
    ) -> Rollout:
        """The rollout of these sampled tokens, which end with the stop token if there was one.

        `log_probs` has a value for each of them, after temperature; at 0, as if it were 1.
        """
        return Rollout(
            text=self.decode(prompt, tokens, sampling),
            truncated=not self.has_ended(tokens, sampling),
            prompt=prompt,
            tokens=tuple(tokens),
            log_probs_T=None if log_probs is None else np.array(log_probs, dtype=np.float64),
        )

    def _has_no_tokenizer(self) -> UsageError:
        return UsageError(
            f"'{self.name}' is a server's name for a model, so its tokenizer is not here.",
            "An engine that needs one must leave is_remote false.",
        )


class Engine(Plugin):
    """Write `load` and `reply`, or `generate` to sample many replies at once."""

    kind: ClassVar[str] = "engine"
    is_remote: ClassVar[bool] = False
    """The model is a name on a server. Its files are not opened, and since its weights cannot be
    seen, its replies are reused only to finish a job."""
    gives_log_probs: ClassVar[bool] = False
    """Its rollouts have `log_probs_T`."""
    kinds_of_draws: ClassVar[tuple[Draws, ...]] = ("independent",)
    """The values of `sampling.draws` that it can sample by."""

    @property
    def keeps_step(self) -> bool:
        """Episodes take each turn together, so that no timing decides what is batched with what."""
        return False

    def load(self, model: Model, sampling: Sampling) -> None:
        """Gets ready to sample. It is called only if the sample cache lacks a reply."""

    def reply(self, messages: Sequence[Message], sampling: Sampling, seed: int) -> Rollout:
        """One reply. If there is none to be had, a rollout with an `error`."""
        raise NotImplementedError(f"'{self.name}' defines neither reply nor generate")

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_reply: OnReply | None = None
    ) -> list[list[Rollout]]:
        """Each request's replies. It is the only method of the two that the framework calls."""
        groups: list[list[Rollout]] = []
        place = 0
        for request in requests:
            groups.append([])
            for seed in request.seeds:
                groups[-1].append(self.reply(request.messages, sampling, seed))
                if on_reply:
                    on_reply(place, groups[-1][-1])
                place += 1
        return groups

    def drop_kept(self) -> None:
        """The episodes or the rounds of distinct draws are over, so what was kept for them can
        go."""

    def close(self) -> None:
        """Frees what `load` took. Scoring follows, and may need the same device."""

    def check(self, model: str, sampling: Sampling) -> None:
        """Raise `UsageError` if this cannot work. It comes before any long work."""

    def check_tools(self, tools: Sequence[Mapping[str, Any]], sampling: Sampling) -> None:
        """For a remote engine: the same for the tools that a task offers. It follows `check`."""

    @property
    def version(self) -> str | None:
        """Of the library that samples. Results record it, and another one empties the cache."""
        return None

    def fingerprint(self) -> object:
        """JSON that differs whenever the same weights, prompt and seed might give another reply.

        By default it covers the options, `version` and the module that defines the engine.
        """
        code = ""
        with suppress(OSError, TypeError, KeyError):  # It may have no file, as in a notebook.
            code = inspect.getsource(sys.modules[type(self).__module__])
        return [self.spec(), self.version, type(self).__module__, content_hash(code)]

    # For a remote engine.

    def served_models(self) -> Mapping[str, str | None]:
        """Each name that the server has, with the folder that it loaded if it says."""
        return {}

    def loaded_at(self, name: str) -> float | None:
        """When the server loaded that model, in seconds since 1970, if it says."""
        return None

    def pick_model(self, preferred: Sequence[str]) -> str:
        """The name to ask for. `preferred` holds the user's, or those that are seen to be a run."""
        if not preferred:
            raise UsageError(
                f"The {self.name} engine does not know which model to ask for.",
                "Give the server's name for it, as in `divsearch eval NAME`.",
            )
        return preferred[0]
