"""One game, with a random state of its own."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from divsearch import Environment, Prompting, Reply, Rewards

GLOBAL_GENERATORS = threading.Lock()
MOST_PASSES = 5
ECHO = "PLAYER_ACTION"
LOST = -1.0


class Game(Environment):
    def __init__(self, name: str, seed: int) -> None:
        import textarena

        self._seed, self._is_over = seed, False
        self._states = random.Random(seed).getstate(), np.random.RandomState(seed).get_state()
        with self._own_chance():  # The other ids repeat the whole history in every observation.
            self._game = textarena.make(f"{name}-raw")

    def reset(self, prompting: Prompting) -> str:
        with self._own_chance():
            self._game.reset(num_players=1, seed=self._seed)
            return self._observation()

    def step(self, reply: Reply) -> str | None:
        with self._own_chance():
            self._is_over, _ = self._game.step(str(reply))
            return None if self._is_over else self._observation() or "Go on."

    def rewards(self) -> Rewards:
        """A game that a limit cut short is forfeited by invalid moves, and so by its own rules."""
        for _ in range(MOST_PASSES):
            if not self._is_over:
                self.step(Reply(""))
        earned, _ = self._game.close()
        if earned and isinstance(earned[0], str):  # ThreeCardMonte swaps its 0 with its reason.
            return {"score": 0.0}
        return {"score": float(earned[0]) if earned else LOST}

    def _observation(self) -> str:
        _, messages = self._game.get_observation()
        # Some games echo a move with their arguments out of order, so that it is the kind.
        shown = (text for _, text, kind in messages if getattr(kind, "name", ECHO) != ECHO)
        return "\n".join(shown)

    @contextmanager
    def _own_chance(self) -> Iterator[None]:
        """Games seed the global generators, and some draw from them during play."""
        with GLOBAL_GENERATORS:
            outside = random.getstate(), np.random.get_state()
            random.setstate(self._states[0])
            np.random.set_state(self._states[1])
            try:
                yield
            finally:
                self._states = random.getstate(), np.random.get_state()
                random.setstate(outside[0])
                np.random.set_state(outside[1])
