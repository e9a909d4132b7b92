"""The built-in tasks. Like any outside package, they use only divsearch's public names."""

from divsearch import Task, hookimpl
from divsearch_tasks import code, maths, multihop, qa, reward_model, toolrl, vision
from divsearch_tasks.countdown import CountdownTask
from divsearch_tasks.formula import FormulaTask
from divsearch_tasks.maze.fog import FogMazeTask
from divsearch_tasks.maze.task import HardMazeTask, MazeTask


@hookimpl
def divsearch_tasks() -> list[type[Task]]:
    families = (code, maths, multihop, qa, reward_model, toolrl, vision)
    generated: list[type[Task]] = [MazeTask, HardMazeTask, FogMazeTask, CountdownTask, FormulaTask]
    return [*generated, *(task for family in families for task in family.TASKS)]
