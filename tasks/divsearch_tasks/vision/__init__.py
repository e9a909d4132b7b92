"""Questions about images: the MUPO paper's training set, and its nine benchmarks."""

from divsearch import Task
from divsearch_tasks.vision.geometry3k import Geometry3kTask
from divsearch_tasks.vision.hallusionbench import HallusionBenchTask
from divsearch_tasks.vision.logicvista import LogicVistaTask
from divsearch_tasks.vision.mathverse import MathVerseTask
from divsearch_tasks.vision.mathvision import MathVisionTask
from divsearch_tasks.vision.mathvista import MathVistaTask
from divsearch_tasks.vision.mmstar import MMStarTask
from divsearch_tasks.vision.mmvet import MMVetTask
from divsearch_tasks.vision.virl39k import Virl39kTask
from divsearch_tasks.vision.wemath import WeMathTask

TASKS: list[type[Task]] = [
    Geometry3kTask,
    HallusionBenchTask,
    LogicVistaTask,
    MathVerseTask,
    MathVisionTask,
    MathVistaTask,
    MMStarTask,
    MMVetTask,
    Virl39kTask,
    WeMathTask,
]
