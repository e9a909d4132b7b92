import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import Field, PositiveInt

from divsearch import Message, Problem, Prompting, Reply, Rewards, Split, Task, UsageError
from divsearch_tasks.maze import wording
from divsearch_tasks.maze.ceiling import best_score
from divsearch_tasks.maze.drawing import draw_routes
from divsearch_tasks.maze.generator import PAPER_SIZE, generate
from divsearch_tasks.maze.grid import MAX_SIZE, Maze, ScoreMode
from divsearch_tasks.maze.replies import moves_in, split_routes
from divsearch_tasks.maze.reward import COMPONENTS, rewards, walk
from divsearch_tasks.maze.walks import demonstration_walk, wall_blind_walk

# Train and test start where the paper's do. A split skips the mazes of those listed before it.
FIRST_SEEDS: dict[Split, int] = {"test": 4242, "validation": 424_242, "train": 42}
ATTEMPTS_PER_MAZE = 300
# A maze with no loop at all has little more.
MOST_WALLS = 0.33


class MazeTask(Task):
    """The VPO paper's maze: reach the exit, with steps for the gold or the diamonds, not both."""

    name = "maze"
    data_options = frozenset(
        {"size", "wall_share", "score_mode", "train_size", "validation_size", "test_size"}
    )

    size: int = Field(PAPER_SIZE, ge=5, le=MAX_SIZE)
    """Rows, and columns, of the grid."""
    wall_share: float | None = Field(None, ge=0.05, le=MOST_WALLS)
    """About what share of the cells are walls. By default the paper's rule: under a tenth."""
    score_mode: ScoreMode | None = None
    """The reward. By default `linear`, or what a source file's rows say."""
    train_size: PositiveInt = 1000
    """Mazes in the train split."""
    validation_size: PositiveInt = 200
    """Mazes in the validation split."""
    test_size: PositiveInt = 100
    """Mazes in the test split."""

    def problems(self, split: Split) -> Iterator[Problem]:
        taken: set[str] = set()
        for current in FIRST_SEEDS:
            for row, maze in enumerate(self._new_mazes(current, taken)):
                if current == split:
                    yield Problem(id=str(row), data=maze.fields(), components=COMPONENTS)
            if current == split:
                return

    def _new_mazes(self, split: Split, taken: set[str]) -> Iterator[Maze]:
        wanted = getattr(self, f"{split}_size")
        goal = len(taken) + wanted
        for attempt in range(ATTEMPTS_PER_MAZE * wanted):
            seed = FIRST_SEEDS[split] + attempt
            maze = generate(seed, self.size, self.score_mode or "linear", self.wall_share)
            if maze and maze.grid_text not in taken:
                taken.add(maze.grid_text)
                yield maze
                if len(taken) == goal:
                    return
        raise UsageError(
            f"The generator found fewer than {wanted} distinct {split} mazes of size {self.size}.",
            f"Lower task.{split}_size, or raise task.size.",
        )

    def read_row(self, row: Mapping[str, Any], problem_id: str) -> Problem:
        fields = row["reward_model"]["ground_truth"] if "reward_model" in row else row
        fields = dict(json.loads(fields) if isinstance(fields, str) else fields)
        if self.score_mode:
            fields["score_mode"] = self.score_mode
        data = Maze.from_fields(fields).fields()
        return Problem(
            id=problem_id, data=data, components=COMPONENTS, weights=fields.get("weights")
        )

    def answer_tags(self, answers: int) -> list[str]:
        return ["answer"] if answers == 1 else [f"route_{i + 1}" for i in range(answers)]

    def prompt(self, problem: Problem, prompting: Prompting) -> str | Sequence[Message]:
        if prompting.terse:
            return wording.terse_prompt(_maze(problem), prompting.answers)
        return wording.full_prompt(_maze(problem), self.answer_tags(prompting.answers))

    def component_meanings(self, problem: Problem) -> Mapping[str, str]:
        return wording.COMPONENT_MEANINGS

    def split_reply(self, problem: Problem, reply: str, answers: int) -> list[str | None]:
        return split_routes(Reply.of(reply), self.answer_tags(answers))

    def score(self, problem: Problem, answer: str) -> Rewards:
        maze = _maze(problem)
        return rewards(maze, set(walk(maze, moves_in(answer))))

    def solved(self, problem: Problem, rewards: Rewards) -> bool:
        return rewards["completion"] == 1

    def canonical(self, problem: Problem, answer: str) -> str:
        """The moves that count, so that junk after the exit does not make a new route."""
        moves = moves_in(answer)
        return " ".join(moves[: len(walk(_maze(problem), moves))])

    def feedback(self, problem: Problem, answer: str) -> str:
        return wording.route_feedback(_maze(problem), moves_in(answer))

    def demonstration(
        self, problem: Problem, prompting: Prompting, rng: np.random.Generator
    ) -> str:
        maze = _maze(problem)
        routes = [demonstration_walk(maze, rng) for _ in range(prompting.answers)]
        if prompting.terse:
            return self.format_reply([wording.terse_moves(maze, maze.start, r) for r in routes])
        return self.format_reply([" ".join(moves) for moves in routes])

    def vocabulary(self, problems: Sequence[Problem]) -> list[str]:
        return wording.terse_vocabulary([_maze(problem) for problem in problems])

    def baseline(self, problem: Problem, rng: np.random.Generator) -> str:
        return " ".join(wall_blind_walk(_maze(problem), rng))

    def ceiling(self, problem: Problem) -> float | None:
        return best_score(_maze(problem), tuple(problem.weights_D.tolist()))

    def draw(self, problem: Problem, answers: Sequence[str]) -> str:
        return draw_routes(_maze(problem), map(moves_in, answers))


class HardMazeTask(MazeTask):
    """A larger maze with dead ends, in which a route that ignores the walls seldom gets out."""

    name = "maze-hard"

    size: int = Field(15, ge=5, le=MAX_SIZE)
    """Rows, and columns, of the grid."""
    wall_share: float | None = Field(0.25, ge=0.05, le=MOST_WALLS)
    """About what share of the cells are walls."""
    train_size: PositiveInt = 10_000
    """Mazes in the train split."""


def _maze(problem: Problem) -> Maze:
    return Maze.from_fields(problem.data)
