"""Typed options, and what the six kinds of plugin have in common."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, get_args, get_origin

import pluggy
from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo
from pydantic_core import CoreSchema, core_schema

from divsearch.core.errors import UsageError

hookimpl = pluggy.HookimplMarker("divsearch")


class Options(BaseModel):
    """Each field is a `--set` key, and the string below it is its documentation."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        protected_namespaces=(),
    )


@dataclass(frozen=True)
class FileFunction:
    """Given and stored as `FILE.py:FUNCTION`. The registry finds it among the plugin files."""

    name: str
    """Without the file's folder, so that it still names the copy in a data folder or a run."""
    call: Callable[..., Any] = field(compare=False)

    @staticmethod
    def split(text: str) -> tuple[Path, str]:
        file, _, function = text.rpartition(":")
        if not file.endswith(".py") or not function.isidentifier():
            raise UsageError(
                f"'{text}' does not name a function in a file.", "Write it like reward.py:score."
            )
        return Path(file).expanduser(), function

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> CoreSchema:
        as_name = core_schema.plain_serializer_function_ser_schema(lambda value: value.name)
        return core_schema.is_instance_schema(cls, serialization=as_name)


class Plugin(Options):
    """A named piece of behaviour whose fields are its options.

    The first line of the docstring is its summary. Making one must be cheap, so a model loads on
    first use. Anything that changes lives in attributes that start with an underscore.
    """

    name: ClassVar[str]
    kind: ClassVar[str]

    @property
    def outside_need(self) -> str | None:
        """Such as "a model download". `plugins check` then skips whatever would use it."""
        return None

    def spec(self) -> dict[str, Any]:
        """The name and JSON options from which another process rebuilds this plugin."""
        options = self.model_dump(mode="json")
        for key in options:
            if isinstance(part := getattr(self, key), Plugin):
                options[key] = part.spec()
            elif listed_kind(type(self).model_fields[key]):
                options[key] = [member.spec() for member in part]
        return {"name": self.name, **options}


def plugin_option(default: str) -> Any:
    """Declares an option that is itself a plugin, which the registry builds from its name."""
    return Field(json_schema_extra={"default_plugin": default})


def default_plugin(field: FieldInfo) -> str | None:
    """The name given to `plugin_option`, or None for any other option."""
    extra = field.json_schema_extra
    return (
        str(extra["default_plugin"])
        if isinstance(extra, dict) and "default_plugin" in extra
        else None
    )


def listed_kind(field: FieldInfo) -> type[Plugin] | None:
    """The kind of plugin that an option such as `tuple[Embedder, ...]` lists, or else None."""
    if get_origin(field.annotation) not in (tuple, list):
        return None
    item = next(iter(get_args(field.annotation)), None)
    return item if isinstance(item, type) and issubclass(item, Plugin) else None
