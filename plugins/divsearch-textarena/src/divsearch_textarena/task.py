from collections.abc import Iterator
from itertools import cycle

from pydantic import Field, PositiveInt

from divsearch import EpisodeTask, Problem, Rewards, Split, UsageError
from divsearch_textarena.game import Game

# The others need NLTK's downloads, a language model as their host, or more players. Klondike
# and UltimateTexasHoldem do not import on Python 3.11.
OFFLINE = [
    "2048",
    "Bandit",
    "Blackjack",
    "Countdown",
    "Crosswords",
    "Cryptarithm",
    "FifteenPuzzle",
    "FrozenLake",
    "GuessTheNumber",
    "LightsOut",
    "LogicPuzzle",
    "Mastermind",
    "Minesweeper",
    "PegJump",
    "RushHour",
    "Secretary",
    "Set",
    "Slitherlink",
    "Sokoban",
    "Sudoku",
    "ThreeCardMonte",
    "TowerOfHanoi",
]
FIRST_SEEDS = {"test": 0, "validation": 1 << 24, "train": 1 << 25}


class TextArenaTask(EpisodeTask):
    """TextArena's one-player games that need no network."""

    name = "textarena"
    data_options = frozenset({"games", "train_size", "validation_size", "test_size"})

    games: tuple[str, ...] = Field(("GuessTheNumber-v0",), min_length=1)
    """TextArena's ids. Problems take them in turn."""
    train_size: PositiveInt = Field(500, le=1 << 24)
    """Games in the train split."""
    validation_size: PositiveInt = Field(50, le=1 << 24)
    """Games in the validation split."""
    test_size: PositiveInt = Field(100, le=1 << 24)
    """Games in the test split."""
    max_turns: PositiveInt = 100
    """The most turns of the model. Most games have a lower limit of their own."""

    def problems(self, split: Split) -> Iterator[Problem]:
        known = playable()
        if unknown := [game for game in self.games if game not in known]:
            akin = [game for game in known if game.lower().startswith(unknown[0].lower()[:4])]
            raise UsageError(
                f"'{unknown[0]}' is not one of TextArena's one-player games that need no network.",
                f"Choose from: {', '.join(akin or (g for g in known if g.endswith('-v0')))}.",
            )
        for number, game in zip(range(getattr(self, f"{split}_size")), cycle(self.games)):
            data = {"game": game, "seed": FIRST_SEEDS[split] + number}
            yield Problem(id=str(number), data=data, components=["score"], categories=[game])

    def environment(self, problem: Problem, seed: int) -> Game:
        """The problem's own seed deals the game, so that every model meets the same ones."""
        return Game(problem.data["game"], problem.data["seed"])

    def solved(self, problem: Problem, rewards: Rewards) -> bool:
        return rewards["score"] >= 1


def playable() -> list[str]:
    from textarena.envs.registration import ENV_REGISTRY

    raw = (name.removesuffix("-raw") for name in ENV_REGISTRY if name.endswith("-raw"))
    return [name for name in raw if name.partition("-")[0] in OFFLINE]
