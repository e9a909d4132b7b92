"""The `verl.*` settings that the user passes through."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from divsearch.config.tree import Config
from divsearch.core.environment import cache_folder
from divsearch.core.errors import UsageError, describe
from divsearch.core.secrets import PLACEHOLDER
from divsearch.core.seeds import content_hash
from divsearch.registry.settings import Tree, as_tree, flatten, section, without_verl_keys


def passed_settings(config: Config) -> Tree:
    """`verl.*`, typed as veRL's own command line would type them.

    Such keys can name modules and commands to run. So one that comes from a stored run is taken
    only under `--trust-code`, or if this user has given it before.
    """
    typed = flatten(
        without_verl_keys({key: _typed(key, value) for key, value in flatten(config.verl).items()})
    )
    for key, value in typed.items():
        mark = _trust_mark(key, value)
        if key in flatten(section(config.spec.asked, "verl")):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
        elif not (config.trust_code or mark.exists()):
            raise UsageError(
                f"The run sets verl.{key}, which you have not set before, and veRL's settings can "
                "run code.",
                "Read its config.yaml, then pass --trust-code.",
            )
    return as_tree(typed)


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
