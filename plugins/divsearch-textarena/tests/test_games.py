import random

import numpy as np
import pytest

import divsearch
from divsearch import Prompting, Reply
from divsearch_textarena import TextArenaTask
from divsearch_textarena.game import Game
from divsearch_textarena.task import OFFLINE, playable


@pytest.mark.parametrize("family", OFFLINE)
def test_a_game_repeats_takes_bad_moves_and_has_a_score(family):
    name = next(game for game in playable() if game.startswith(f"{family}-"))
    seen = []
    for _ in range(2):
        game = Game(name, 3)
        seen.append([game.reset(Prompting()), game.step(Reply("[1] or so")), game.rewards()])
    assert seen[0] == seen[1] and seen[0][0].strip()
    assert np.isfinite(seen[0][2]["score"])


def test_games_that_draw_during_play_disturb_neither_each_other_nor_the_process():
    moves = [Reply(f"[{move}]") for move in ("up", "left", "down", "right") * 3]
    alone = Game("2048-v0", 1)
    expected = [alone.reset(Prompting()), *map(alone.step, moves)]
    random.seed(5)
    before = random.getstate()
    one, other = Game("2048-v0", 1), Game("2048-v0", 2)
    found = [(one.reset(Prompting()), other.reset(Prompting()))]
    found += [(one.step(move), other.step(move)) for move in moves]
    assert [first for first, _ in found] == expected != [second for _, second in found]
    assert random.getstate() == before


def test_halving_wins_at_guessing_and_no_observation_repeats_the_move():
    task = TextArenaTask(test_size=5)
    for problem in task.problems("test"):
        game, low, high = task.environment(problem, 0), 1, 20
        game.reset(Prompting())
        while said := game.step(Reply(f"I say [{(guess := (low + high) // 2)}]")):
            assert "I say" not in said
            low, high = (guess + 1, high) if "higher" in said else (low, guess - 1)
        assert task.solved(problem, game.rewards())


def test_a_game_that_needs_the_network_is_refused():
    with pytest.raises(divsearch.UsageError, match="need no network"):
        next(TextArenaTask(games=["TwentyQuestions-v0"]).problems("test"))


def test_it_keeps_its_contract():
    divsearch.assert_contract(TextArenaTask)
