"""Noticing that the model which a run began from has changed under the same name."""

import hashlib
from pathlib import Path

from divsearch.core.errors import UsageError
from divsearch.training.plan import Plan

SAMPLES, SAMPLE_BYTES = 256, 4096


def starting_mark(plan: Plan) -> str | None:
    """A hash of samples of its weights, since they may be large. None if checkpoints hold all."""
    if not (plan.train.kl or plan.train.lora_rank or plan.train.freeze_vision):
        return None
    files = [
        file
        for folder in filter(None, map(_folder, plan.source.locations()))
        for file in sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*.bin"))
    ]
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            for sample in range(SAMPLES):
                file.seek(path.stat().st_size * sample // SAMPLES)
                digest.update(file.read(SAMPLE_BYTES))
    return digest.hexdigest() if files else None


def check_unchanged(plan: Plan, stored: str | None, found: str | None) -> None:
    if stored and found and stored != found:
        raise UsageError(
            f"The weights of {plan.record.model} are not those that this run began from, and it "
            "still needs them for its adapters, frozen layers or KL term.",
            "Put the earlier ones back, or start a new run without --resume.",
        )


def _folder(location: str) -> Path | None:
    if Path(location).is_dir():
        return Path(location)
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(location, "config.json")
    return Path(config).parent if isinstance(config, str) else None
