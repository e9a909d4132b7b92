"""What a model's folder tells without torch: whether it is a starter, and its fingerprints."""

import hashlib
import json
import uuid
from collections.abc import Collection
from pathlib import Path

from divsearch.core.plugin import FileFunction
from divsearch.core.task import Task
from divsearch.store.formats import Record, as_record
from divsearch.store.snapshots import WEIGHTS, base_of, weights_folder

STARTER = "starter"
CARD_KEY = "divsearch_starter"
"""The card is a field of config.json, so it follows the weights through any trainer."""

BLOCKS, BLOCK_BYTES = 512, 1024


class StarterCard(Record):
    task: str
    answers: list[int]
    """The values of m that the warm-up taught."""
    tokens_per_answer: int
    """The default limit on a reply, for each answer in it."""


def read_card(model: str) -> StarterCard | None:
    if earlier := weights_folder(model):
        return read_card(base_of(earlier[0]))
    path = Path(model) / "config.json"
    try:
        fields = json.loads(path.read_text(encoding="utf-8"))[CARD_KEY]
    except (OSError, ValueError, KeyError, TypeError):  # Loading the model reports any damage.
        return None
    return as_record(fields, StarterCard, path)


def is_starter(model: str) -> bool:
    return model == STARTER or read_card(model) is not None


def folder_fingerprint(name: str | Path | None) -> list[object] | None:
    """None unless it is a folder here. Any write moves a file's change time, even `cp -p`'s, so
    gigabytes need not be read.
    """
    try:
        files = sorted(Path(name).iterdir()) if name else None
    except OSError:  # A server's name for a model need not be a path.
        return None
    if files is None:
        return None
    stats = [(file.name, file.stat()) for file in files if file.is_file()]
    return [[file, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino] for file, s in stats]


def model_fingerprint(location: str) -> object:
    """Of a folder, or of a hub id whose configuration has just been read."""
    if (files := folder_fingerprint(location)) is not None:
        return files
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(location, "config.json")
    # Its folder is named after the commit. Without one, nothing may be reused.
    return [location, Path(config).parent.name if isinstance(config, str) else uuid.uuid4().hex]


def weight_files(folder: Path) -> list[Path]:
    """A checkpoint has its optimiser's state beside them."""
    return [folder / WEIGHTS] if weights_folder(folder) else sorted(folder.glob("*.safetensors"))


def weights_fingerprint(model: str | Path | None) -> str | None:
    """Equal for copies of a model's folder, and None for anything but a folder of weights.

    It reads blocks spread over each file, since training changes whole matrices.
    """
    digest = hashlib.sha256()
    try:
        files = weight_files(Path(model)) if model else []
        for path in files:
            size = path.stat().st_size
            with path.open("rb", buffering=0) as file:
                for start in range(0, size, max(BLOCK_BYTES, size // BLOCKS)):
                    file.seek(start)
                    digest.update(file.read(BLOCK_BYTES))
    except (OSError, ValueError):  # A server's name for a model need not be a path.
        return None
    return digest.hexdigest()[:16] if files else None


def scoring_code(task: Task, plugin_hashes: Collection[str]) -> list[str]:
    """The hashes of the user's files that hold the task or its reward functions."""
    options = [getattr(task, name) for name in type(task).model_fields]
    values = [each for own in options for each in (own if isinstance(own, tuple) else [own])]
    code = [type(task), *(value.call for value in values if isinstance(value, FileFunction))]
    modules = " ".join(str(getattr(each, "__module__", "")) for each in code)
    return sorted(digest[:16] for digest in plugin_hashes if digest[:16] in modules)


def is_named_after(served: str, run: str) -> bool:
    """Whether a server's name for a model is the run's name, or a path to it or to its model."""
    path = Path(served)
    return run in (path.name, path.parent.name * (path.name == "model"))
