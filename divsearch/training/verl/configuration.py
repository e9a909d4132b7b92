"""veRL's whole configuration: its defaults, then ours, then the user's `verl.*` keys."""

import difflib
from collections.abc import Iterable, Mapping
from importlib.metadata import distribution
from typing import Any

from omegaconf import OmegaConf

from divsearch.core.console import warn
from divsearch.core.errors import UsageError, describe
from divsearch.core.secrets import reveal
from divsearch.engines.vllm.engine import check_temperature
from divsearch.registry.settings import Tree, flatten
from divsearch.training.plan import Plan
from divsearch.training.verl.settings import (
    ROLLOUT,
    Owned,
    attends_in_windows,
    default_settings,
    owned_settings,
)

# Hydra's composition of veRL's defaults, which can be read without the seconds of importing veRL.
DEFAULTS_FILE = "verl/trainer/config/_generated_ppo_trainer.yaml"
CLASS_KEY = "_target_"
READ = (
    "actor_rollout_ref.",
    "algorithm.rollout_correction.",
    "ray_kwargs.ray_init.",
    "trainer.balance_batch",
)
UNREAD = tuple(f"{ROLLOUT}.{name}." for name in ("agent", "multi_turn", "val_kwargs"))


def verl_defaults() -> Any:
    return OmegaConf.load(str(distribution("verl").locate_file(DEFAULTS_FILE)))


def compose(plan: Plan) -> Tree:
    """Resolved. Whether a dataclass has a key that the file lacks is left to `checking`."""
    config, owned = verl_defaults(), owned_settings(plan)
    for key, value in (default_settings(plan) | {k: o.value for k, o in owned.items()}).items():
        as_text = value.replace("${", r"\${") if isinstance(value, str) else value
        OmegaConf.update(config, key, as_text, merge=False)
    known = OmegaConf.to_container(config)
    for key, value in flatten(plan.record.verl or {}).items():
        if key in owned:
            _check_agrees(key, value, owned[key])
            continue
        _check_known(key, known)
        if not key.startswith(READ) or key.startswith(UNREAD):
            warn(f"verl.{key} changes nothing, because divsearch's own loop does that part.")
        OmegaConf.update(config, key, reveal(value, f"verl.{key}"), merge=False)
    try:
        resolved: Tree = OmegaConf.to_container(config, resolve=True)
    except Exception as error:
        raise refused(error) from error
    _check_rollout(resolved["actor_rollout_ref"], plan)
    _check_attention(resolved["actor_rollout_ref"]["model"], plan)
    return resolved


def refused(error: BaseException) -> UsageError:
    return UsageError(f"veRL refuses these settings ({describe(error)}).", "Check the verl.* keys.")


def unknown_key(key: str, siblings: Iterable[str], depth: int = -1) -> UsageError:
    """`siblings` are the names that part `depth` of the key could have been."""
    parts = key.split(".")
    nearest = difflib.get_close_matches(parts[depth], list(siblings), n=1)
    fix = "`train --backend verl --dry-run` prints veRL's keys."
    if nearest:
        parts[depth] = nearest[0]
        fix = f"Did you mean 'verl.{'.'.join(parts)}'?"
    return UsageError(f"Unknown key 'verl.{key}'.", fix)


def _check_agrees(key: str, value: Any, owned: Owned) -> None:
    if value != owned.value:
        raise UsageError(
            f"verl.{key}={value} contradicts {owned.ours or 'how divsearch drives veRL'}.",
            f"Set {owned.ours} instead." if owned.ours else f"It has to be {owned.value}.",
        )


def _check_known(key: str, known: Tree) -> None:
    node: Any = known
    parts = key.split(".")
    if CLASS_KEY in parts:
        raise UsageError(f"verl.{key} would replace one of veRL's classes.", "Leave it out.")
    for depth, part in enumerate(parts):
        if not isinstance(node, Mapping):
            if node is not None:
                raise unknown_key(key, ())
            return
        if part not in node:
            is_open = not node or {"override_config", "ray_init"} & set(parts[:depth])
            if is_open or (CLASS_KEY in node and key.startswith(READ)):
                return
            raise unknown_key(key, node, depth)
        node = node[part]
    if isinstance(node, Mapping):
        raise UsageError(f"verl.{key} is a section.", "Set a key inside it.")


def _check_attention(model: Tree, plan: Plan) -> None:
    if attends_in_windows(plan) and "flash" not in model["override_config"]["attn_implementation"]:
        warn(
            "without flash-attn, Qwen2.5-VL's vision tower attends to one window of an image at a "
            "time, which is slow. Install flash-attn, and it is used."
        )


def _check_rollout(config: Tree, plan: Plan) -> None:
    assert plan.cluster
    kinds = ("tensor_model", "pipeline_model", "data")
    sizes = {key: config["rollout"][key] for key in (f"{kind}_parallel_size" for kind in kinds)}
    ranks = plan.cluster.ranks if plan.cluster.gpus else 1
    for key, size in sizes.items():
        if not isinstance(size, int) or size < 1 or ranks % size:
            raise UsageError(
                f"verl.{ROLLOUT}.{key} is {size}, which does not divide {ranks} GPUs."
                if plan.cluster.gpus
                else f"verl.{ROLLOUT}.{key} is {size}, and this run has no GPUs.",
                "Lower it, or give --gpus more.",
            )
        ranks //= size
    if plan.cluster.gpus:
        check_temperature(plan.sampling)
    elif not config["model"]["lora"]["merge"]:
        raise UsageError(
            "The CPU rollout server takes only merged weights.",
            "Leave verl.actor_rollout_ref.model.lora.merge out.",
        )
