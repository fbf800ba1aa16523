"""Datasets by name and version: in Harbor's own registry, or in a registry.json."""

import urllib.request
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pydantic
from packaging.version import InvalidVersion, Version

from rollmesh.core.errors import InputError, unknown
from rollmesh.core.plugins import validation_message
from rollmesh.ecosystems.harbor import hub


class Row(pydantic.BaseModel):
    name: str
    git_url: str | None = None
    git_commit_id: str | None = None
    path: str


class Dataset(pydantic.BaseModel):
    name: str
    version: str
    tasks: list[Row]


def is_url(registry: str) -> bool:
    return registry.startswith(("http://", "https://"))


def rows(name: str, version: str, registry: str) -> list[Row]:
    try:
        return _in_file(name, version, registry) if registry else _in_harbors(name, version)
    except pydantic.ValidationError as error:
        raise InputError(f"The registry is malformed: {validation_message(error)}") from None


def _in_harbors(name: str, version: str) -> list[Row]:
    listed = hub.REGISTRY.rows("dataset", {"select": "version", "name": f"eq.{name}"})
    if not listed:
        raise InputError(f"There is no folder {name}, and Harbor's registry has no such dataset.")
    version = _choose(name, version, [each["version"] for each in listed])
    found = hub.REGISTRY.call("get_dataset", p_name=name, p_version=version)
    return Dataset.model_validate(found).tasks


def _in_file(name: str, version: str, registry: str) -> list[Row]:
    datasets = pydantic.TypeAdapter(list[Dataset]).validate_python(_read(registry))
    if not (versions := {each.version: each for each in datasets if each.name == name}):
        raise unknown("dataset", name, {each.name for each in datasets})
    return versions[_choose(name, version, versions)].tasks


def _read(registry: str) -> Any:
    if is_url(registry):
        with hub.opened(urllib.request.Request(registry)) as response:
            return hub.read_json(response, registry)
    try:
        with Path(registry).open("rb") as file:
            return hub.read_json(file, registry)
    except OSError as error:
        raise InputError(f"Cannot read the registry {registry}: {error.strerror}.") from None


def _choose(name: str, version: str, versions: Collection[str]) -> str:
    if version and version not in versions:
        raise InputError(f"{name} has no version {version!r}, only {', '.join(sorted(versions))}.")
    return version or max(versions, key=_recency)


def _recency(version: str) -> tuple[int, Any]:
    try:
        return 1, Version(version)
    except InvalidVersion:
        return 2 if version == "head" else 0, version
