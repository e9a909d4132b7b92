from pathlib import Path

import pytest

from divsearch.core.environment import TRACKERS

NEEDS_TRACKERS = pytest.mark.skipif(
    any(extra.problem() for extra in TRACKERS.values()), reason="needs the trackers extra"
)
OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}


def tensorboard_values(run, key):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(Path(run, "tensorboard"))).Reload().Scalars(key)
    return [(event.step, event.value) for event in events]
