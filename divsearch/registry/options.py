"""From settings to typed options, refusing whatever does not fit."""

import difflib
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, TypeAdapter, ValidationError

from divsearch.core.errors import UsageError
from divsearch.registry.settings import TypedIn, section
from divsearch.registry.yaml_loaders import SettingsLoader

OptionsT = TypeVar("OptionsT", bound=BaseModel)


def check_keys(tree: Mapping[str, Any], sections: Mapping[str, Collection[str]]) -> None:
    """Refuses any key outside `sections`, and suggests the nearest from all of them."""
    known = [f"{name}.{key}" for name, keys in sections.items() for key in keys]
    for name, values in tree.items():
        if name not in sections:
            first = next(iter(values), None) if isinstance(values, Mapping) else None
            listing = f"The sections here are {', '.join(sections)}."
            raise _unknown_key(name if first is None else f"{name}.{first}", known, listing)
        for key in section(tree, name):
            if key not in sections[name]:
                raise _unknown_key(f"{name}.{key}", known, _listing(name, sections[name]))


def build_options(schema: type[OptionsT], values: Mapping[str, Any], prefix: str) -> OptionsT:
    fields = schema.model_fields
    if unknown := [key for key in values if key not in fields]:
        known = [_dotted(prefix, name) for name in fields]
        raise _unknown_key(_dotted(prefix, unknown[0]), known, _listing(prefix, fields))
    typed = {key: _as_given(value, fields[key].annotation) for key, value in values.items()}
    try:
        return schema.model_validate(typed)
    except ValidationError as error:
        raise _invalid(error, schema, values, prefix) from error


def _as_given(value: Any, annotation: Any) -> Any:
    """pydantic reads text as a field's type. This covers lists, and leaves that have no type."""
    if isinstance(value, dict):
        return {key: _untyped(leaf) for key, leaf in value.items()}
    if not isinstance(value, str):
        return value
    try:
        TypeAdapter(annotation).validate_python(str(value))
    except ValidationError as error:
        if any(detail["type"] in ("tuple_type", "list_type") for detail in error.errors()):
            return value.split(",")
    return str(value)


def _untyped(leaf: Any) -> Any:
    if not isinstance(leaf, TypedIn):
        return _as_given(leaf, Any)
    with suppress(yaml.YAMLError, RecursionError, ValueError):
        if isinstance(value := yaml.load(leaf, SettingsLoader), bool | int | float):
            return value
    return str(leaf)


def _dotted(prefix: str, key: object) -> str:
    return f"{prefix}.{key}" if prefix else str(key)


def _listing(prefix: str, keys: Collection[str]) -> str:
    where = f" of {prefix}" if prefix else ""
    return f"The keys{where} are {', '.join(keys)}." if keys else f"There are no keys{where} here."


def _unknown_key(key: str, known: Collection[str], listing: str) -> UsageError:
    same_ending = [name for name in known if name.split(".")[-1] == key.split(".")[-1]]
    nearest = same_ending or difflib.get_close_matches(key, known, n=1, cutoff=0.7)
    suggestion = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return UsageError(f"Unknown key '{key}'.", suggestion + listing)


def _invalid(
    error: ValidationError, schema: type[BaseModel], values: Mapping[str, Any], prefix: str
) -> UsageError:
    detail = error.errors()[0]
    reason = detail["msg"].removeprefix("Value error, ")
    reason = reason[0].lower() + reason[1:]
    if not detail["loc"]:
        return UsageError(f"The {prefix} options disagree: {reason}.", "Change one of them.")
    name = str(detail["loc"][0])
    key, description = _dotted(prefix, name), schema.model_fields[name].description
    if name not in values:
        return UsageError(f"{key} has no default.", f"Give it with --set {key}=VALUE.")
    meaning = f" It means: {' '.join(description.split())}" if description else ""
    return UsageError(f"{key} cannot be {values[name]!r}: {reason}.", f"Change it.{meaning}")
