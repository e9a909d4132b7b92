import hashlib
import itertools

import numpy as np
import pytest

from divsearch import Problem, Prompting
from divsearch_tasks.maze.generator import generate
from divsearch_tasks.maze.grid import MOVES, Maze
from divsearch_tasks.maze.replies import moves_in
from divsearch_tasks.maze.reward import COMPONENTS, walk
from divsearch_tasks.maze.task import HardMazeTask, MazeTask

TASK = MazeTask()


def problem_of(maze, weights=None):
    return Problem(id="m", data=maze.fields(), components=COMPONENTS, weights=weights)


def route(**runs):
    return " ".join(" ".join([name.rstrip("_").upper()] * count) for name, count in runs.items())


@pytest.fixture(scope="module")
def splits():
    return {split: list(TASK.problems(split)) for split in ("train", "validation", "test")}


@pytest.mark.parametrize(
    ("split", "count", "digest"),
    [("train", 1000, "38e7de3b697c5980"), ("test", 100, "6f50f79ebd8b0179")],
)
def test_the_splits_are_the_papers(splits, split, count, digest):
    grids = [problem.data["grid_text"] for problem in splits[split]]
    assert len(grids) == count
    assert hashlib.sha256("\n\n".join(grids).encode()).hexdigest()[:16] == digest


@pytest.mark.slow
def test_no_maze_is_shared_even_when_the_train_seeds_run_into_the_test_ones():
    task = MazeTask(train_size=4100)
    grids = [p.data["grid_text"] for s in ("train", "validation", "test") for p in task.problems(s)]
    assert len(set(grids)) == len(grids) == 4400


def test_the_maze_of_seed_42():
    maze = generate(42, 9, "linear")
    assert (maze.start, maze.max_steps) == ((0, 0), 25)
    assert maze.cells["#"] == [(2, 8), (5, 0)]
    assert maze.cells["G"] == [(6, 0), (7, 0), (7, 1), (8, 0), (8, 1)]
    assert maze.cells["D"] == [(0, 6), (0, 7), (0, 8), (1, 7)]
    assert maze.cells["L"] == [(2, 4), (5, 3), (6, 6)]


@pytest.mark.parametrize(
    ("moves", "linear", "convex"),
    [
        (route(right=7, down=8, right_=1), (1, 0, 0.75, 1), (1, 0, 0.5625, 1)),
        (route(down=4, right=4, down_=4, left=3, right_=7), (1, 0.2, 0, 1), (1, 0.06, 0, 1)),
        (route(right=7, down=8), (0, 0, 0, 0), (0, 0, 0, 0)),
        (route(up=9, right=7, down=8, right_=1), (1, 0, 0.75, 1), (1, 0, 0.5625, 1)),
        (route(up=10, right=7, down=8, right_=1), (0, 0, 0, 0), (0, 0, 0, 0)),
        (route(right=4, down=8, right_=4), (1, 0, 0, 2 / 3), (1, 0, 0, 2 / 3)),
    ],
)
def test_routes_on_seed_42(moves, linear, convex):
    for mode, expected in (("linear", linear), ("convex_bonus", convex)):
        rewards = TASK.score(problem_of(generate(42, 9, mode)), moves)
        assert tuple(rewards.values()) == pytest.approx(expected)
        assert TASK.solved(None, rewards) == bool(expected[0])


def test_junk_after_the_exit_is_the_same_route():
    problem, moves = problem_of(generate(42, 9, "linear")), route(right=7, down=8, right_=1)
    assert TASK.canonical(problem, f"{moves.lower()}, then UP UP") == moves


@pytest.mark.parametrize(
    ("reply", "answers", "expected"),
    [
        ("Not LEFT. <ANSWER>up, Down upward</answer> <answer>LEFT</answer>", 1, ["UP DOWN"]),
        ("up, down; LEFT", 1, ["UP DOWN LEFT"]),
        ("All right, I would go down.", 1, [None]),
        ("<answer>UP DOWN", 1, [None]),
        ("<answer>nothing</answer>", 1, [None]),
        ("", 1, [None]),
        ("<route_3>UP</route_3><route_1>DOWN</route_1><route_2>LEFT", 3, ["DOWN", None, "UP"]),
        ("UP\n---\nDOWN\n---\nLEFT", 2, ["UP", "DOWN"]),
        ("<answer>UP</answer> or <answer>DOWN</answer>", 3, ["UP", "DOWN"]),
        ("RIGHT", 3, ["RIGHT"]),
    ],
)
def test_reading_replies(reply, answers, expected):
    routes = TASK.split_reply(None, reply, answers)
    assert [found and " ".join(moves_in(found)) for found in routes] == expected


@pytest.mark.parametrize("answers", [1, 2, 5])
def test_the_prompt_shows_the_maze_and_exactly_the_tags_that_are_read(answers):
    problem = problem_of(generate(42, 9, "linear"))
    prompt = TASK.prompt(problem, Prompting(answers=answers))
    assert problem.data["grid_text"] in prompt
    assert "25 steps" in prompt
    assert all(TASK.split_reply(problem, prompt, answers))
    assert f"route_{answers + 1}" not in prompt


@pytest.mark.parametrize(
    ("task", "share"),
    [(HardMazeTask(test_size=20), 0.25), (MazeTask(wall_share=0.15, test_size=20), 0.15)],
)
def test_a_maze_has_about_the_share_of_walls_asked_for(task, share):
    for problem in task.problems("test"):
        maze = Maze.from_fields(problem.data)
        assert len(maze.cells["#"]) / maze.size**2 == pytest.approx(share, abs=0.065)


def test_the_hard_maze_can_be_solved_but_seldom_by_ignoring_its_walls():
    task, rng = HardMazeTask(test_size=10), np.random.default_rng(0)
    problems = list(task.problems("test"))
    blind = [task.score(p, task.baseline(p, rng))["completion"] for p in problems * 10]
    assert np.mean(blind) < 0.25
    assert min(task.ceiling(problem) for problem in problems) > 0.6


@pytest.mark.parametrize(("size", "wall_share"), [(5, None), (9, None), (15, None), (15, 0.25)])
@pytest.mark.parametrize("terse", [False, True])
def test_demonstrations_reach_the_exit_and_never_hit_a_wall(size, wall_share, terse):
    task, rng = MazeTask(size=size, wall_share=wall_share, test_size=10), np.random.default_rng(0)
    for problem in task.problems("test"):
        maze = Maze.from_fields(problem.data)
        reply = task.demonstration(problem, Prompting(answers=3, terse=terse), rng)
        for moves in map(moves_in, task.split_reply(problem, reply, 3)):
            path = walk(maze, moves)
            assert (maze.size, len(path), path[-1]) == (size, len(moves), maze.exit)
            assert all(a != b for a, b in itertools.pairwise([maze.start, *path]))


def test_demonstrations_and_the_baseline_are_blind_to_what_they_should_be():
    maze = generate(42, 9, "linear")

    def draw(method, blanked, *arguments):
        grid = maze.grid_text.translate({ord(tile): "." for tile in blanked})
        problem, rng = problem_of(Maze(grid, maze.max_steps)), np.random.default_rng(0)
        return [method(problem, *arguments, rng) for _ in range(20)]

    assert draw(TASK.demonstration, "", Prompting()) == draw(
        TASK.demonstration, "GDLB", Prompting()
    )
    assert draw(TASK.baseline, "") == draw(TASK.baseline, "GDLB#")


@pytest.mark.parametrize("mode", ["linear", "convex_bonus"])
@pytest.mark.parametrize("seed", range(4))
def test_the_ceiling_agrees_with_trying_every_route(mode, seed):
    rng = np.random.default_rng(seed)
    tiles = rng.permutation(list("SEGGDLLB#")).reshape(3, 3)
    problem = problem_of(Maze("\n".join(map(" ".join, tiles)), 6, mode), rng.random(4).tolist())
    routes = map(" ".join, itertools.product(MOVES, repeat=6))
    best = max(problem.weights_D @ list(TASK.score(problem, moves).values()) for moves in routes)
    assert TASK.ceiling(problem) == pytest.approx(best)


@pytest.mark.slow
def test_the_ceiling_of_the_test_split(splits):
    assert np.mean([TASK.ceiling(p) for p in splits["test"]]) == pytest.approx(0.752, abs=5e-4)


def test_a_few_mazes_give_the_vocabulary_of_all(splits):
    assert TASK.vocabulary(splits["train"][:2]) == TASK.vocabulary(splits["test"])


def test_drawing():
    problem = problem_of(Maze("S . G\n. # .\n. . E", 9))
    assert TASK.draw(problem, ["RIGHT RIGHT DOWN DOWN", "DOWN RIGHT"]) == "S───G\n╵ █ │\n· · E"


def test_any_text_scores_within_range():
    rng, problem = np.random.default_rng(0), problem_of(generate(42, 9, "convex_bonus"))
    pieces = [
        *MOVES,
        "DOWN RIGHT " * 4,
        " ",
        "---",
        "<answer>",
        "</answer>",
        "<route_1>",
        "</route_1>",
    ]
    replies = ["".join(rng.choice([*pieces, "İ", "\0", "ſ"], 30)) for _ in range(500)]
    routes = [found for reply in replies for found in TASK.split_reply(problem, reply, 3) if found]
    assert len(routes) > 100
    assert all(0 <= value <= 1 for found in routes for value in TASK.score(problem, found).values())
