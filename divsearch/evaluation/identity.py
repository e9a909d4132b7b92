"""What an evaluation records so that a comparison can tell whose it is, and how it was scored."""

import hashlib
from collections.abc import Collection
from pathlib import Path

from divsearch.core.file_function import FileFunction
from divsearch.core.task import Task

BLOCKS, BLOCK_BYTES = 512, 1024


def weights_fingerprint(model: str | Path | None) -> str | None:
    """Equal for copies of a model's folder, and None for anything but a folder of weights.

    It reads blocks spread over each file, since training changes whole matrices.
    """
    digest = hashlib.sha256()
    try:
        files = sorted(Path(model).glob("*.safetensors")) if model else []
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
