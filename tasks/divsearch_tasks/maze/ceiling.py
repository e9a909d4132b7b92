"""The best score that a maze allows, by exhaustive search."""

from functools import lru_cache

from divsearch_tasks.maze import grid
from divsearch_tasks.maze.grid import BONUS, DIAMOND, GOLD, LAVA, WALL, Maze
from divsearch_tasks.maze.reward import rewards

# The search doubles with each scoring tile. Generated mazes have at most 16.
MAX_SCORING_TILES = 18


@lru_cache(maxsize=4096)
def best_score(maze: Maze, weights: tuple[float, ...]) -> float | None:
    """Breadth-first search over (cell, scoring tiles visited); None if there are too many."""
    tiles = [cell for kind in (GOLD, DIAMOND, LAVA, BONUS) for cell in maze.cells[kind]]
    if len(tiles) > MAX_SCORING_TILES:
        return None
    bits = {cell: 1 << index for index, cell in enumerate(tiles)}
    to_exit = grid.distances_from(maze.exit, maze.size, set(maze.cells[WALL]))
    if maze.start not in to_exit:
        return 0.0
    onward = {
        cell: [c for _, c in grid.neighbours(cell, maze.size) if c in to_exit] for cell in to_exit
    }

    frontier, seen = {(maze.start, 0)}, {(maze.start, 0)}
    for steps_left in reversed(range(maze.max_steps)):
        frontier = {
            (step, visited | bits.get(step, 0))
            for cell, visited in frontier
            if cell != maze.exit
            for step in onward[cell]
            if to_exit[step] <= steps_left
        } - seen
        seen |= frontier

    def score(visited: int) -> float:
        earned = rewards(maze, {maze.exit, *(cell for cell in tiles if bits[cell] & visited)})
        return sum(weight * value for weight, value in zip(weights, earned.values(), strict=True))

    return max((score(visited) for cell, visited in seen if cell == maze.exit), default=0.0)
