"""TextArena's one-player games (Guertler et al., 2025) as a divsearch task."""

import divsearch
from divsearch_textarena.task import TextArenaTask

DIVSEARCH_INTERFACE = 1


@divsearch.hookimpl
def divsearch_tasks() -> list[type[divsearch.Task]]:
    return [TextArenaTask]
