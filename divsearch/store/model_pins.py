"""A model's pins: fingerprints of its weights, and of the other files that shape its replies."""

import json
import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from divsearch.core.pins import changes, file_fingerprint
from divsearch.core.seeds import content_hash
from divsearch.registry.settings import flatten
from divsearch.store.ownership import MODEL_FILES

ADAPTER_CONFIG, EXPORT_RECORD = "adapter_config.json", "export.json"
WEIGHTS_PIN, FILES_PIN = "weights", "files"
MEANINGS = {WEIGHTS_PIN: "weights", FILES_PIN: "configuration or tokenizer files"}
OTHER_FILES = re.compile(rf"{MODEL_FILES}|adapter_config\.json|.+\.(?:tiktoken|model)")
NAMES_A_MODEL = ("model", "adapter")


def model_pins(model: str | Path | None) -> dict[str, str] | None:
    """Equal for copies of a model. A hub model is known by its commit, once any of it is cached.

    None for anything else, such as a server's name for a model.
    """
    if not model or not (folder := model_files(model)):
        return None
    if folder.parent.name == "snapshots" and folder.parent.parent.name.startswith("models--"):
        pins = dict.fromkeys(MEANINGS, folder.name[:16])
    elif weights := weight_files(folder):
        others = (file for file in folder.iterdir() if OTHER_FILES.fullmatch(file.name))
        pins = {WEIGHTS_PIN: _together(weights), FILES_PIN: _together({*others} - {*weights})}
    else:
        return None
    if (base := adapter_base(folder)) and (below := _base_pins(base)):
        pins = {name: content_hash([pins[name], below[name]])[:16] for name in pins}
    return pins


def model_fingerprint(model: str | Path | None) -> str | None:
    return as_one_word(model_pins(model))


def as_one_word(pins: Mapping[str, str | None] | None) -> str | None:
    return content_hash(pins)[:16] if pins else None


def named_models(specs: Mapping[str, Any]) -> dict[str, str]:
    """The fingerprint of each folder that an option such as `task.model` names."""
    named = {
        key: Path(value).expanduser()
        for key, value in flatten(specs, lists=True).items()
        if isinstance(value, str) and key.endswith(NAMES_A_MODEL) and "judge." not in key
    }
    found = {key: model_fingerprint(path) for key, path in named.items() if _is_folder(path)}
    return {key: fingerprint for key, fingerprint in found.items() if fingerprint}


def model_files(model: str | Path) -> Path | None:
    """Its own folder, or for a hub id that of the commit which was fetched last."""
    if _is_folder(Path(model)):
        return Path(model)
    from huggingface_hub import try_to_load_from_cache

    for name in ("config.json", ADAPTER_CONFIG):
        with suppress(OSError, ValueError):
            if isinstance(file := try_to_load_from_cache(str(model), name), str):
                return Path(file).parent
    return None


def is_named_after(served: str, run: str) -> bool:
    """Whether a server's name for a model is the run's name, or a path to it or to its model."""
    path = Path(served)
    return run in (path.name, path.parent.name * (path.name == "model"))


def weight_files(folder: Path) -> list[Path]:
    """Without the optimiser's state, which a checkpoint has beside them."""
    found = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*model*.bin"))
    return [file for file in found if file.name != "optimiser.safetensors"]


def adapter_base(folder: Path) -> str | None:
    """The model that a PEFT folder adapts.

    A relative path was written from wherever it trained, which is often beside the folder.
    """
    try:
        stated = json.loads((folder / ADAPTER_CONFIG).read_bytes()).get("base_model_name_or_path")
        beside = [Path(stated).expanduser(), folder.parent / stated] if stated else [folder.parent]
    except (OSError, ValueError, AttributeError, TypeError):  # Loading it reports any damage.
        return None
    found = next((path for path in beside if (path / "config.json").is_file()), None)
    return str(found.resolve()) if found else stated


def replaced_in_base(adapter: Path) -> str | None:
    """What has changed in the base of an adapter since `divsearch export` wrote it."""
    with suppress(OSError, ValueError, KeyError, TypeError):  # Another tool's has no record.
        stored = json.loads((adapter / EXPORT_RECORD).read_bytes())["base_pins"]
        # A hub model's later commit may differ in no more than its card.
        if stored and (base := adapter_base(adapter)) and _is_folder(Path(base)):
            return " and ".join(
                MEANINGS[name] for name in changes(stored, model_pins(base) or stored)
            )
    return None


def _base_pins(base: str) -> dict[str, str] | None:
    """A base is a whole model. One that is an adapter too might lead back to this one."""
    folder = model_files(base)
    return model_pins(base) if folder and not (folder / ADAPTER_CONFIG).exists() else None


def _together(files: Iterable[Path]) -> str:
    with ThreadPoolExecutor() as threads:
        return content_hash(list(threads.map(file_fingerprint, sorted(files))))[:16]


def _is_folder(path: Path) -> bool:
    with suppress(OSError):  # A server's name for a model need not be a path.
        return path.is_dir()
    return False
