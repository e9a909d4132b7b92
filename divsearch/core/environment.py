"""What lies around divsearch: its cache folder, cores, optional packages and the hub."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from pickle import UnpicklingError

from platformdirs import user_cache_path

from divsearch.core.errors import UsageError, as_fault, describe

HUB_ENVIRONMENT = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # Otherwise transformers asks a hub service to convert checkpoints, from a hidden thread.
    "DISABLE_SAFETENSORS_CONVERSION": "1",
}
PATH_OPENINGS = (".", "~", "runs/", "models/", "evals/", "data/")
"""A mistyped `runs/vpo` has the form of a hub id, and must not fetch a stranger's model."""


def cache_folder() -> Path:
    return Path(os.environ.get("DIVSEARCH_CACHE") or user_cache_path("divsearch"))


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def installed_version(package: str) -> str | None:
    """Without a local label, such as `+cu130`."""
    try:
        return version(package).partition("+")[0]
    except PackageNotFoundError:
        return None


@dataclass(frozen=True)
class Extra:
    name: str
    """As pip takes it, in `divsearch[NAME]`."""
    packages: dict[str, str | None]
    """The one version of each that works, or None for any."""

    def problem(self) -> str | None:
        for package, wanted in self.packages.items():
            found = installed_version(package)
            if found is None:
                return f"{package} is not installed"
            if wanted not in (None, found):
                return f"{package} is {found}, and divsearch supports only {wanted}"
        return None

    @property
    def fix(self) -> str:
        return (
            f"Install divsearch again with it: `pip install '.[{self.name}]'` in a clone, or "
            f"'WHEEL[{self.name}]', or 'divsearch[{self.name}] @ git+URL'."
        )

    def require(self, purpose: str) -> None:
        if problem := self.problem():
            raise UsageError(f"{purpose} needs the {self.name} extra: {problem}.", self.fix)


# veRL's hooks change from one release to the next, and it pins vLLM in its turn.
VERL = Extra("verl", {"verl": "0.9.1", "TransferQueue": None, "cachetools": None, "uvicorn": None})
VLLM = Extra("vllm", {"vllm": "0.24.0"})
TRACKERS = {name: Extra("trackers", {name: None}) for name in ("tensorboard", "wandb")}


def quiet_hub() -> None:
    """Call before importing transformers, which reads these once."""
    for name, value in HUB_ENVIRONMENT.items():
        os.environ.setdefault(name, value)


@contextmanager
def loading_model(name: str, option: str) -> Iterator[None]:
    """Turns a failure to find or read the model `name` into the user's mistake."""
    fix = f"Give {option} a Hugging Face model folder, or a hub id that this machine can reach."
    is_path = name.startswith(PATH_OPENINGS) or Path(name).is_absolute() or name.count("/") > 1
    if is_path and not Path(name).is_dir():
        raise UsageError(f"The model folder {name} does not exist.", fix)
    quiet_hub()
    from safetensors import SafetensorError

    try:
        yield
    except (OSError, ValueError, UnpicklingError, SafetensorError) as error:
        if fault := as_fault(error):
            raise fault from error
        if "trust_remote_code" in str(error):
            raise UsageError(
                f"The model '{name}' comes with code of its own.",
                "Read that code, then pass --trust-code to run it.",
            ) from error
        where = "could not be read" if Path(name).is_dir() else "was not found here or on the hub"
        raise UsageError(f"The model '{name}' {where} ({describe(error)}).", fix) from error
