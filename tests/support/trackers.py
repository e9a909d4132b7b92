from pathlib import Path

import pytest

from divsearch.core.environment import TRACKERS

NEEDS_TRACKERS = pytest.mark.skipif(
    any(extra.problem() for extra in TRACKERS.values()), reason="needs the trackers extra"
)
OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}


def tensorboard_events(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(Path(run, "tensorboard"))).Reload()


def tensorboard_values(run, key):
    return [(event.step, event.value) for event in tensorboard_events(run).Scalars(key)]
