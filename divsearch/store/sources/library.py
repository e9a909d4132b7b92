"""Calling the `datasets` library: quietly, off the network, and past its cache."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from divsearch.core.errors import DivsearchError, UsageError, describe
from divsearch.core.faults import as_fault
from divsearch.core.hub import quiet_hub


@contextmanager
def using_datasets(what: object, fix: str) -> Iterator[Any]:
    """Yields the module, whose settings are put back for a program that uses it too.

    Offline, since it reports even a local load to a counter of downloads. Its streaming is of no
    use here: that imports torch.
    """
    quiet_hub()
    import datasets

    with ExitStack() as stack:
        stack.callback(setattr, datasets.config, "HF_HUB_OFFLINE", datasets.config.HF_HUB_OFFLINE)
        datasets.config.HF_HUB_OFFLINE = True
        for logger in map(logging.getLogger, ("datasets", "huggingface_hub")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        if not datasets.are_progress_bars_disabled():
            stack.callback(datasets.enable_progress_bars)
            datasets.disable_progress_bars()
        try:
            yield datasets
        except DivsearchError:
            raise
        except Exception as error:  # It passes on whatever YAML, pandas and Arrow raise.
            cause = f"{what} cannot be read ({describe(error.__cause__ or error):.300})."
            raise as_fault(error) or UsageError(cause, fix) from error
