"""The version that every stored format carries, and the libraries that wrote it."""

import json
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from divsearch.core import limits
from divsearch.core.environment import installed_version
from divsearch.core.errors import UsageError, describe
from divsearch.registry.settings import SettingsLoader, StrictLoader
from divsearch.store.rows import read_whole

FORMAT = 1
RECORDED_PACKAGES = ("divsearch", "numpy", "scipy", "torch", "transformers", "peft")


class Record(BaseModel):
    """A stored document."""

    format: int = FORMAT


class NewerFormat(UsageError):
    """The document is not damaged: a later release wrote it."""


RecordT = TypeVar("RecordT", bound=Record)


def versions(*others: str) -> dict[str, str]:
    found = {package: installed_version(package) for package in (*RECORDED_PACKAGES, *others)}
    return {"python": platform.python_version()} | {p: v for p, v in found.items() if v}


def read_record(
    path: Path, schema: type[RecordT], upgrade: Callable[[Any], Any] | None = None
) -> RecordT:
    """`upgrade` brings the fields that an earlier release wrote up to date."""
    try:
        is_yaml = path.suffix == ".yaml"
        fields = read_yaml(path) if is_yaml else json.loads(read_whole(path, limits.RECORD_BYTES))
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise _damaged(path, describe(error)) from error
    record = as_record(fields, schema, path)
    try:
        return as_record(upgrade(fields), schema, path) if upgrade else record
    except (KeyError, TypeError) as error:
        raise _damaged(path, describe(error)) from error


def read_yaml(path: Path, loader: type[StrictLoader] = StrictLoader) -> Any:
    try:
        return yaml.load(read_whole(path, limits.YAML_BYTES), loader)
    except RecursionError as error:
        raise limits.too_deep(path) from error


def read_settings(path: Path, kind: str, fix: str) -> Any:
    """A YAML file that a user wrote, such as a recipe."""
    try:
        return read_yaml(path, SettingsLoader)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}," if mark else str(path)
        reason = getattr(error, "problem", None) or describe(error)
        # The parser's own message quotes the line, which may hold a key.
        raise UsageError(f"The {kind} {place} cannot be read: {reason}.", fix) from None


def holds_record(path: Path, schema: type[Record]) -> bool:
    """Other tools use our file names too, so only the contents show whose a folder is."""
    try:
        read_record(path, schema)
    except UsageError:
        return False
    return True


def as_record(fields: Any, schema: type[RecordT], path: Path) -> RecordT:
    if not isinstance(fields, dict) or not isinstance(fields.get("format"), int):
        raise _damaged(path, "it has no format number")
    if fields["format"] > FORMAT:
        raise NewerFormat(
            f"{path} has format {fields['format']}, and this divsearch reads up to {FORMAT}.",
            "Upgrade divsearch.",
        )
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        detail = error.errors()[0]
        raise _damaged(path, f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}") from error


def _damaged(path: Path, reason: str) -> UsageError:
    return UsageError(f"{path} cannot be read ({reason}).", "Restore it, or make its folder again.")
