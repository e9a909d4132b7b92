"""docs/reference.md and the pinned interface. `python -m tests.docs.reference` renews both."""

import inspect
import json
import re
from pathlib import Path

import typer.main
from pydantic import BaseModel

import divsearch
from divsearch.cli.main import app
from divsearch.registry import hooks
from divsearch.registry.registry import Registry, describe_options, list_plugins

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "reference.md"
OPENING = """# Reference

Made from the code by `python -m tests.docs.reference`.
[Configuration](configuration.md) has the options that belong to no plugin.
"""


def _cell(text):
    return " ".join(str(text or "").split()).replace("|", "\\|").replace("<", "&lt;")


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n" if rows else ""


def _commands(group=None, start=""):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{name} ")
        else:
            yield start + name, command


def _flag(parameter):
    if parameter.param_type_name == "argument":
        return parameter.metavar
    return " ".join(filter(None, [parameter.opts[0], parameter.metavar]))


def _signature(function):
    """Without annotations, whose spelling differs between versions of Python and NumPy."""
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def _members(kind):
    """Those that divsearch defines."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("divsearch")]
    found = {name: value for base in reversed(ours) for name, value in vars(base).items()}
    return {n: v for n, v in sorted(found.items()) if not n.startswith(("_", "model_"))}


def _summary(thing):
    return _cell((inspect.getdoc(thing) or "").partition("\n\n")[0])


def _built_ins():
    return [plugin for plugin in list_plugins(Registry()) if plugin["package"] == "divsearch"]


def _option_rows(options):
    return [
        [
            f"`{name}`",
            f"`{json.dumps(own['default'], ensure_ascii=False)}`",
            _cell(own["description"]),
        ]
        for name, own in options.items()
    ]


def current_page():
    parts = [OPENING, "## Commands\n"]
    for name, command in _commands():
        rows = [[f"`{_cell(_flag(p))}`", _cell(p.help)] for p in command.params]
        parts += [f"### `{name}`\n", f"{_cell(command.help)}\n", _table(["Takes", "Meaning"], rows)]
    parts.append("## Hooks\n")
    for hook, base in hooks.HOOKS.items():
        rows = [
            [
                f"`{name}{_signature(value) if inspect.isfunction(value) else ''}`",
                "**Required.** " * (name in base.__abstractmethods__) + _summary(value),
            ]
            for name, value in _members(base).items()
            if inspect.isfunction(value) or isinstance(value, property)
        ]
        opening = f"{_summary(getattr(hooks, hook))} It returns subclasses of `{base.__name__}`.\n"
        parts += [f"### `{hook}`\n", opening, _table(["Member", "Meaning"], rows)]
    common = describe_options(divsearch.Task)
    parts += ["## Plugins and their options\n", "Every task has these:\n"]
    parts.append(_table(["Key", "Default", "Meaning"], _option_rows(common)))
    for plugin in _built_ins():
        own = {
            k: v
            for k, v in plugin["options"].items()
            if plugin["kind"] != "task" or k not in common
        }
        parts += [
            f"### `{plugin['name']}`, {plugin['kind'].replace('-', ' ')}\n",
            f"{_cell(plugin['summary'])}\n",
        ]
        parts.append(_table(["Key", "Default", "Meaning"], _option_rows(own)))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(parts)).rstrip() + "\n"


def public_interface():
    lines = []
    for name in divsearch.__all__:
        value = getattr(divsearch, name)
        lines.append(name + (_signature(value) if inspect.isfunction(value) else ""))
        if not inspect.isclass(value) or not value.__module__.startswith("divsearch"):
            continue
        if issubclass(value, BaseModel):
            lines += [f"{name}.{field}" for field in value.model_fields]
        elif "__init__" in vars(value) and not getattr(value, "_is_protocol", False):
            lines.append(f"{name}.__init__{_signature(value.__init__)}")
        for member, own in _members(value).items():
            lines.append(f"{name}.{member}{_signature(own) if inspect.isfunction(own) else ''}")
    lines += [f"hook {hook}" for hook in hooks.HOOKS]
    lines += [f"{name} {_flag(p)}" for name, command in _commands() for p in command.params]
    return lines + [
        f"{p['kind']} {p['name']}: {' '.join(p['options'])}".strip() for p in _built_ins()
    ]


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
    pinned = ROOT / "tests" / "authoring" / "public_interface.txt"
    pinned.write_text("".join(f"{line}\n" for line in public_interface()), encoding="utf-8")
