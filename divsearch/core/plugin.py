"""What the six kinds of plugin have in common."""

from typing import Any, ClassVar, get_args, get_origin

import pluggy
from pydantic import Field
from pydantic.fields import FieldInfo

from divsearch.core.options import Options

hookimpl = pluggy.HookimplMarker("divsearch")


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
