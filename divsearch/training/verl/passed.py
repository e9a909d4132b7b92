"""The `verl.*` settings that the user passes through."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from divsearch.config.tree import Arguments
from divsearch.core.environment import cache_folder
from divsearch.core.errors import UsageError, describe
from divsearch.core.secrets import PLACEHOLDER, hide_in_fields
from divsearch.core.seeds import content_hash
from divsearch.registry.settings import Tree, as_tree, flatten, section

HOLD_KEYS = (".env_vars.", ".engine_kwargs.")


def passed_settings(settings: Tree, arguments: Arguments) -> Tree:
    """`settings`, typed as veRL's own command line would type them.

    Such keys can name modules and commands to run. So one that comes from a stored run is taken
    only under `--trust-code`, or if this user has given it before.
    """
    layers = (section(arguments.recipe.fields, "verl"), section(arguments.options, "verl"))
    by_method = section(arguments.recipe.training(arguments.method or ""), "verl")
    given_now = {key for layer in (*layers, by_method) for key in flatten(layer)}
    typed = flatten(
        without_keys({key: _typed(key, value) for key, value in flatten(settings).items()})
    )
    for key, value in typed.items():
        mark = _trust_mark(key, value)
        if key in given_now:
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
        elif not (arguments.trust_code or mark.exists()):
            raise UsageError(
                f"The run sets verl.{key}, which you have not set before, and veRL's settings can "
                "run code.",
                "Read its config.yaml, then pass --trust-code.",
            )
    return as_tree(typed)


def without_keys(settings: Tree) -> Tree:
    """Elsewhere in veRL's settings, a `key` is the name of a field."""
    return as_tree(
        {
            key: hide_in_fields(value, key) if any(part in key for part in HOLD_KEYS) else value
            for key, value in flatten(settings).items()
        }
    )


def _typed(key: str, value: Any) -> Any:
    from omegaconf import OmegaConf

    if not isinstance(value, str) or ".env_vars." in key or PLACEHOLDER.fullmatch(value):
        return str(value) if ".env_vars." in key else value
    try:
        parsed = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={value}"]))
    except Exception as error:
        raise UsageError(
            f"verl.{key} cannot be {value!r} ({describe(error)}).", "Write it as YAML."
        ) from error
    assert isinstance(parsed, Mapping)
    return parsed["value"]


def _trust_mark(key: str, value: Any) -> Path:
    return cache_folder() / "trusted" / content_hash(["verl", key, value])
