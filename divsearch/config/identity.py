"""Which settings make a run the run that it is: for its name, its pool of seeds and `--resume`.

They are those that differ from the defaults, so a new option changes no run's identity.
"""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from divsearch.config.tree import LOCAL, PLUGINS, SCHEMAS
from divsearch.core.endpoint_options import JudgeOptions
from divsearch.core.plugin import default_plugin, listed_kind
from divsearch.core.seeds import content_hash
from divsearch.core.task import Task
from divsearch.registry.registry import Registry
from divsearch.registry.settings import Tree, flatten
from divsearch.store.folders import home
from divsearch.store.run_folder import RunConfig, RunFolder

LENGTH = "train.steps"
SEEDS = {"seed", "warmup.seed"}
# These fit a run to a machine or keep watch on it, and leave the experiment as it is.
INCIDENTAL = (
    "cluster",
    "data.held_out_by_id",
    "data.path",
    "data.too_long",
    "engine.batch_tokens",
    "engine.cuda_graphs",
    "engine.device",
    "engine.share_prompt",
    "engine.threads",
    "eval.",
    "format",
    "train.gpu_memory",
    "train.gradient_checkpointing",
    "label",
    "train.keep_",
    "train.snapshot_every",
    "train.max_failed_share",
    "train.micro_batch_tokens",
    "train.no_signal_steps",
    "train.save_",
    "train.trackers",
    "train.validate_",
    "versions.",
)
# Of veRL's settings, only these are known to leave the experiment alone.
INCIDENTAL_IN_VERL = (
    "_offload",
    "attn_implementation",
    "enforce_eager",
    "gpu_memory_utilization",
    "max_model_len",
    "max_num_",
    "max_token_len",
    "nccl_timeout",
    "offload_policy",
    "ray_kwargs.",
    "tensor_model_parallel_size",
    "use_remove_padding",
)


def default_folder(run: RunConfig) -> RunFolder:
    name = f"{run.task_names}-{run.method['name']}-s{run.seed}"
    return RunFolder(home() / "runs" / f"{name}-{content_hash(identity(run))[:8]}")


def experiment_hash(run: RunConfig) -> str:
    """Equal for runs that differ only in their seeds."""
    return _hash_without(identity(run), SEEDS)


def first_release_hash(run: RunConfig) -> str:
    """What an evaluation of 0.1.0 recorded, from every setting that the run then had."""
    later = {"train.run_on_penalty", "mixed_with"}
    return _hash_without(_essential(flatten(run.model_dump())), SEEDS | later)


def differences(stored: RunConfig, asked: RunConfig) -> dict[str, tuple[Any, Any]]:
    """(stored, asked) for each setting that differs. One that a run lacks stood at its default."""
    old, new = (_defaults(run) | _leaves(run.model_dump()) for run in (stored, asked))
    return {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}


def identity(run: RunConfig) -> dict[str, Any]:
    """By dotted key, the settings that are off their defaults and that shape the experiment."""
    defaults = _defaults(run)
    return {k: v for k, v in _leaves(run.model_dump()).items() if v != defaults.get(k)}


def _hash_without(settings: Mapping[str, Any], keys: set[str]) -> str:
    return content_hash({key: settings[key] for key in settings.keys() - keys})[:16]


def _leaves(tree: Tree) -> dict[str, Any]:
    """By dotted key. Those of a list of plugins are numbered."""
    leaves: dict[str, Any] = {}
    for key, value in flatten(tree).items():
        if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
            leaves |= _leaves({key: dict(enumerate(value))})
        else:
            leaves[key] = value
    return _essential(leaves)


def _essential(settings: Mapping[str, Any]) -> dict[str, Any]:
    def is_incidental(key: str) -> bool:
        if key.startswith("verl."):
            return any(part in key for part in INCIDENTAL_IN_VERL)
        return re.sub(r"^mixed_with\.\d+\.", "", key).startswith(INCIDENTAL)

    return {key: value for key, value in settings.items() if not is_incidental(key)}


def _defaults(run: RunConfig) -> dict[str, Any]:
    """Of installed plugins only. A file's options cannot change unless its hash does."""
    registry, stored = Registry(), run.model_dump()
    stored["engine"]["name"] = LOCAL

    def of_plugin(kind: Any, spec: Tree) -> Tree:
        entry = registry.entries.get((kind.kind, spec["name"]))
        return of_fields(entry.plugin, spec) if entry else {}

    def of_fields(schema: type[BaseModel], values: Tree) -> Tree:
        found: Tree = {}
        for key, field in schema.model_fields.items():
            value = values.get(key)
            if name := default_plugin(field):
                found[key] = {"name": name} | of_plugin(field.annotation, value or {"name": name})
            elif (kind := listed_kind(field)) and value:
                found[key] = [of_plugin(kind, member) for member in value]
            elif key == "judge" and value:
                found[key] = of_fields(JudgeOptions, value)
            elif not field.is_required():
                default = field.get_default(call_default_factory=True)
                # A dictionary's keys are whatever the user gave, so they are compared whole.
                found[key] = None if isinstance(default, dict) else to_jsonable_python(default)
        return found

    kinds = PLUGINS | {"task": Task}
    plugins = {name: of_plugin(kind, stored[name]) for name, kind in kinds.items() if stored[name]}
    typed = {name: of_fields(kind, stored[name]) for name, kind in SCHEMAS.items() if stored[name]}
    others = [{"task": of_plugin(Task, source.task)} for source in run.mixed_with or ()]
    return _leaves(plugins | typed | {"mixed_with": others or None})
