"""Finding tasksets, harnesses and the other kinds of plugin, and checking their settings."""

import functools
import importlib.metadata
import json
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from rollmesh.core.errors import InputError, unknown
from rollmesh.core.settings import json_object
from rollmesh.core.sources import load_file

Model = TypeVar("Model", bound=pydantic.BaseModel)

GROUPS = {
    "taskset": "rollmesh.tasksets",
    "harness": "rollmesh.harnesses",
    "play": "rollmesh.plays",
    "runtime": "rollmesh.runtimes",
    "engine": "rollmesh.engines",
    "renderer": "rollmesh.renderers",
}


def installed(kind: str) -> dict[str, importlib.metadata.EntryPoint]:
    return {point.name: point for point in importlib.metadata.entry_points(group=GROUPS[kind])}


@functools.cache
def load_installed(kind: str, id: str) -> Any:
    points = installed(kind)
    if id not in points:
        raise unknown(kind, id, points)
    return points[id].load()


def load(kind: str, id: str, base: type) -> Any:
    """An installed plugin, or one in a file: an instance of `base`, or a subclass of it."""
    path, name = split_path(id)
    if path is None:
        plugin = load_installed(kind, id)
        if not _is_a(plugin, base):
            raise InputError(f"The installed {kind} {id!r} is {plugin!r}, not a {base.__name__}.")
        return plugin
    module = load_file(path)
    found = {
        key: value
        for key, value in vars(module).items()
        if _is_a(value, base) and (name or value.__module__ == module.__name__)
    }
    if name and name not in found:
        raise unknown(f"{kind} in {path}:", name, found)
    if not found:
        raise InputError(f"{path} defines no {kind}.")
    if not name and len(found) > 1:
        choices = " or ".join(f"{path.name}:{key}" for key in found)
        raise InputError(f"{path} defines more than one {kind}. Name one: {choices}")
    return found[name] if name else next(iter(found.values()))


def split_path(id: str) -> tuple[Path | None, str]:
    """`file.py:name` as its two parts. An installed id has no path."""
    file, _, name = id.rpartition(":")
    if file.endswith(".py"):
        return Path(file), name
    return (Path(id) if id.endswith(".py") else None), ""


def parse_settings(kind: str, model: type[Model], settings_json: str) -> Model:
    settings = json_object(settings_json, f"{kind}.settings_json")
    for key in sorted(settings.keys() - model.model_fields.keys()):
        raise unknown("setting", f"{kind}.{key}", (f"{kind}.{k}" for k in model.model_fields))
    try:
        return model.model_validate(settings)
    except pydantic.ValidationError as error:
        # A command line gives only text. Where text won't do, it may spell a list or a table.
        refused = {str(problem["loc"][0]) for problem in error.errors() if problem["loc"]}
        settings |= {key: _unquoted(settings[key]) for key in refused & settings.keys()}
    try:
        return model.model_validate(settings)
    except pydantic.ValidationError as error:
        raise InputError(validation_message(error, f"{kind}.")) from None


def split_commas(names: object) -> object:
    """A validator for a setting that is a list, which a command line may give as `a,b`."""
    if isinstance(names, str) and not names.startswith("["):
        return [name.strip() for name in names.split(",") if name.strip()]
    return names


def validation_message(error: pydantic.ValidationError, prefix: str = "") -> str:
    problems = []
    for problem in error.errors()[:5]:
        if not problem["loc"] and problem["type"] == "value_error":  # about the whole
            problems.append(problem["msg"].removeprefix("Value error, "))
            continue
        name = prefix + ".".join(map(str, problem["loc"]))
        given = "" if problem["type"] == "missing" else f" (got {problem['input']!r:.80})"
        problems.append(f"{name}: {problem['msg'].removeprefix('Value error, ')}{given}")
    return "; ".join(problems)


def _unquoted(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _is_a(value: object, base: type) -> bool:
    return issubclass(value, base) if isinstance(value, type) else isinstance(value, base)
