"""The maze in words: in full for pretrained models, and tersely for the starter."""

from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise

from divsearch_tasks.maze import grid
from divsearch_tasks.maze.generator import possible_cells
from divsearch_tasks.maze.grid import BONUS, DIAMOND, GOLD, LAVA, START, WALL, Cell, Maze
from divsearch_tasks.maze.reward import walk

TERSE_TILES = {
    WALL: "wall",
    GOLD: "gold",
    DIAMOND: "diamond",
    LAVA: "lava",
    BONUS: "bonus",
    START: "start",
}
COMPONENT_MEANINGS = {
    "completion": "reaching E",
    "gold": "the share of the gold collected",
    "diamond": "the share of the diamonds collected",
    "avoid_lava": "the share of the lava left untouched",
}
EXAMPLE_ROUTES = ("DOWN DOWN RIGHT DOWN", "RIGHT RIGHT DOWN RIGHT", "LEFT DOWN LEFT UP")


def full_prompt(maze: Maze, tags: Sequence[str]) -> str:
    gold, diamonds, lava = (len(maze.cells[tile]) for tile in (GOLD, DIAMOND, LAVA))
    example = "\n".join(
        f"<{tag}>{EXAMPLE_ROUTES[index % len(EXAMPLE_ROUTES)]}</{tag}>"
        for index, tag in enumerate(tags)
    )
    if len(tags) == 1:
        request = "Give your route as moves between the tags, in this form:"
    else:
        request = (
            f"Think briefly, then give {len(tags)} different routes. Each starts afresh from S "
            f"with its own {maze.max_steps} steps. Put only moves between the tags, in this form:"
        )
    # The paper's prompt promises the bonus in both modes; under `linear` it is a decoy.
    return (
        f"Find a route from S to E through this {maze.size}x{maze.size} maze.\n\n"
        f"{maze.grid_text}\n\n"
        "S is the start, E the exit, # a wall, . open floor, G gold, D a diamond, L lava and B a "
        f"bonus tile. There are {gold} gold, {diamonds} diamond and {lava} lava tiles.\n"
        "The moves are UP, DOWN, LEFT and RIGHT, one cell each. A move into a wall or off the "
        f"grid goes nowhere and still uses a step. You have {maze.max_steps} steps.\n"
        "A route ends as soon as it steps on E, and scores zero if it never does. Each gold and "
        "diamond tile that it crosses adds to its score, each lava tile takes from it, and "
        "crossing B multiplies it.\n\n"
        f"{request}\n{example}"
    )


def route_feedback(maze: Maze, moves: Sequence[str]) -> str:
    path = [maze.start, *walk(maze, moves)]
    steps = f"{len(path) - 1} of its {maze.max_steps} steps"
    row, column = path[-1]
    ending = "reached E" if path[-1] == maze.exit else f"stopped at row {row}, column {column}"
    sentences = [f"It {ending} after {steps}. Rows and columns count from 0."]
    if wasted := [str(n) for n, (here, there) in enumerate(pairwise(path), 1) if here == there]:
        sentences.append(f"These moves hit a wall or the edge: {', '.join(wasted)}.")
    for name, tile in (("gold", GOLD), ("diamonds", DIAMOND), ("lava", LAVA)):
        is_wanted = tile != LAVA
        if cells := [str(cell) for cell in maze.cells[tile] if (cell in path) != is_wanted]:
            verb = "missed" if is_wanted else "crossed"
            sentences.append(f"It {verb} {name} at {', '.join(cells)}.")
    return " ".join(sentences)


def terse_prompt(maze: Maze, answers: int) -> str:
    """Only the special tiles, one token each: a model this small cannot read a grid."""
    tiles = [_at(name, cell) for tile, name in TERSE_TILES.items() for cell in maze.cells[tile]]
    return f"{''.join(tiles)} steps={maze.max_steps} routes={answers}"


def terse_moves(maze: Maze, cell: Cell, moves: Sequence[str]) -> str:
    """Each move with the cell that it reaches, which spares the starter from counting."""
    cells = list(accumulate(moves, maze.after, initial=cell))[1:]
    return "".join(map(_at, moves, cells))


def fog_opening(maze: Maze, sight: int, *, terse: bool) -> str:
    if terse:
        return f" steps={maze.max_steps}"
    return (
        f"Walk from S to E through a {maze.size}x{maze.size} maze in fog. E is at row "
        f"{maze.exit[0]}, column {maze.exit[1]}, counting from 0. On the map @ is you, ? is "
        "unseen, # a wall, . open floor, G gold, D a diamond, L lava and B a bonus tile.\n"
        f"Each turn, reply with up to {sight} moves and nothing else. The moves are UP, DOWN, LEFT "
        "and RIGHT. A move into a wall goes nowhere and still uses a step.\n"
        "You score zero unless you reach E. Each gold and diamond tile that you cross adds to your "
        "score, and each lava tile takes from it."
    )


def full_view(maze: Maze, seen: Collection[Cell], here: Cell, steps: int) -> str:
    def shown(cell: Cell) -> str:
        is_known = cell in seen or cell == maze.exit
        return "@" if cell == here else maze.rows[cell[0]][cell[1]] if is_known else "?"

    span = range(maze.size)
    rows = "\n".join(" ".join(shown((row, column)) for column in span) for row in span)
    return f"\n\n{rows}\n\nYou have {steps} steps left."


def terse_view(maze: Maze, new: Sequence[Cell], here: Cell) -> str:
    """The special tiles that have just come into sight."""
    tiles = ((maze.rows[row][column], (row, column)) for row, column in new)
    seen = (_at(TERSE_TILES[tile], cell) for tile, cell in tiles if tile in TERSE_TILES)
    return "".join([*seen, _at("at", here)])


def terse_places(size: int) -> list[str]:
    return [_at("at", cell) for cell in grid.all_cells(size)]


def terse_vocabulary(mazes: Sequence[Maze]) -> list[str]:
    """Every word that mazes like these can need, and few others: each one costs a logit."""
    tiles = {(tile, cell) for maze in mazes for tile in TERSE_TILES for cell in maze.cells[tile]}
    moves = set()
    for size in {maze.size for maze in mazes}:
        tiles |= {(tile, cell) for tile, cells in possible_cells(size).items() for cell in cells}
        moves |= {step for cell in grid.all_cells(size) for step in grid.neighbours(cell, size)}
    return [
        *(_at(TERSE_TILES[tile], cell) for tile, cell in sorted(tiles)),
        *(_at(move, reached) for move, reached in sorted(moves)),
        " steps=",
        " routes=",
    ]


def _at(word: str, cell: Cell) -> str:
    return f" {word}({cell[0]},{cell[1]})"
