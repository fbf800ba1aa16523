"""Every public name outside the protos, as the lines of names.txt. Run it to rewrite that file."""

import ast
import enum
import inspect
import re
import tomllib
import typing
from importlib.metadata import EntryPoint
from pathlib import Path

import pydantic
import typer.main

from rollmesh import v1 as pb
from rollmesh.cli.main import app
from rollmesh.cli.summary import Summary
from rollmesh.core.settings import short_name
from rollmesh.runtime.kubernetes import settings as kubernetes
from tests.compatibility import python_names

ROOT = Path(__file__).parent.parent.parent
FILE = Path(__file__).with_name("names.txt")
HEADER = "# What is public besides the protos: see docs/compatibility.md. `make freeze` writes it."

# One process of ours sets these for another.
INTERNAL_VARIABLES = {
    "ROLLMESH_LOG_FORMAT",
    "ROLLMESH_LOG_SERVICE",
    "ROLLMESH_PACKAGE_ENVIRONMENT",
    "ROLLMESH_UNUSED",
}


def present() -> str:
    sections = {
        "Python": python_names.lines(),
        "Commands and flags": _commands(),
        "Keys of the summary": (f"summary {key}" for key in Summary(1).as_dict()),
        "Settings of a run": _settings(pb.RunConfig.DESCRIPTOR, "setting "),
        "Extras, plugins and their settings": _plugins(),
        "Environment variables": _variables(),
        "Metrics": _metrics(),
    }
    parts = ["\n".join([f"# {title}", *sorted({*lines})]) for title, lines in sections.items()]
    return "\n\n".join([HEADER, *parts]) + "\n"


def only_in(text: str, other: str) -> list[str]:
    known = set(other.splitlines())
    return [line for line in text.splitlines() if line not in known and not line.startswith("#")]


def _commands():
    for name, command in typer.main.get_command(app).commands.items():
        yield (start := f"rollmesh {name}")
        hints = typing.get_type_hints(inspect.unwrap(command.callback))
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for position, each in enumerate(arguments, 1):
            yield f"{start} argument {position}: {each.metavar}" + " [required]" * each.required
        for each in (each for each in command.params if each not in arguments):
            notes = "" if each.is_flag else " VALUE" + " [required]" * each.required
            notes += "" if each.is_flag or each.default is None else f" = {each.default}"
            for flag in each.opts:
                yield f"{start} {flag}{notes}"
                yield from (f"{start} {flag} {c}" for c in _choices(hints[each.name]))


def _choices(hint):
    kinds = [each for each in typing.get_args(hint) or [hint] if isinstance(each, enum.EnumType)]
    return [member.value for kind in kinds for member in kind]


def _settings(message, prefix):
    for field in message.fields:
        name, inner = prefix + field.name.removesuffix("_json"), field.message_type
        if inner and inner.GetOptions().map_entry:
            name, inner = f"{name}.NAME", inner.fields_by_name["value"].message_type
        if inner is pb.Plugin.DESCRIPTOR:
            yield f"{name}.id"
        elif inner:
            yield from _settings(inner, f"{name}.")
        elif kind := field.enum_type:
            yield from (f"{name} {short_name(kind, each.number)}" for each in kind.values[1:])
        elif field.name != "source_hash":
            yield name


def _plugins():
    """From pyproject.toml, since what is installed may be older, or someone else's."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    yield from (f"extra {x}" for x in project["optional-dependencies"] if x != "lint")
    for group, points in project["entry-points"].items():
        for id, target in points.items():
            yield f"{group} {id}"
            plugin = EntryPoint(id, target, group).load()
            model = getattr(plugin, "_settings_model", plugin)
            if issubclass(model, pydantic.BaseModel):
                for name, field in model.model_fields.items():
                    yield f"{group} {id} {name}{python_names.field_text(field)}"


def _sources():
    folders = (ROOT / "services", ROOT / "clients/python")
    return [path.read_text() for folder in folders for path in folder.rglob("*.py")]


def _variables():
    found = {name for text in _sources() for name in re.findall(r'"(ROLLMESH_\w+)"', text)}
    for file in ROOT.glob("compose*.yaml"):
        found |= set(re.findall(r"\$\{(ROLLMESH_\w+)", file.read_text()))
    fields = kubernetes.Operator.model_fields | kubernetes.Settings.model_fields
    found |= {kubernetes.PREFIX + name.upper() for name in fields}
    return (f"variable {name}" for name in found - INTERNAL_VARIABLES - {kubernetes.PREFIX})


def _metrics():
    for text in (each for each in _sources() if "prometheus_client" in each):
        for call in (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)):
            if call.args and str(name := getattr(call.args[0], "value", "")).startswith(
                "rollmesh_"
            ):
                given = [*call.args, *(each.value for each in call.keywords)]
                labels = [ast.unparse(each) for each in given if isinstance(each, ast.List)]
                kind = ast.unparse(call.func).removesuffix("MetricFamily").lower()
                yield " ".join([f"metric {name}: {kind}", *labels])


if __name__ == "__main__":
    text = present()
    for line in only_in(FILE.read_text() if FILE.exists() else "", text):
        print(f"No longer promised: {line}")
    FILE.write_text(text)
