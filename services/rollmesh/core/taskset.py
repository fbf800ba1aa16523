"""A taskset: a function that yields tasks, whose typed parameters are its settings."""

import functools
import inspect
import typing
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Generic, ParamSpec

import pydantic

from rollmesh import v1 as pb
from rollmesh.core import packages, plugins
from rollmesh.core.errors import InputError
from rollmesh.core.specs import is_too_long
from rollmesh.core.task import Task

P = ParamSpec("P")

DATA_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")


class Taskset(Generic[P]):
    """What `@taskset` makes of a function. Calling it calls the function."""

    def __init__(self, function: Callable[P, Iterable[Task]]) -> None:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise InputError(f"The taskset {function.__name__} must be `def`, not `async def`.")
        self._function = function
        self._parameters = inspect.signature(function).parameters
        if "id" in self._parameters:
            raise InputError("`taskset.id` names the taskset, so rename the parameter `id`.")
        functools.update_wrapper(self, function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Iterable[Task]:
        return self._function(*args, **kwargs)

    def parse_settings(self, settings_json: str) -> pydantic.BaseModel:
        return plugins.parse_settings("taskset", self._settings_model, settings_json)

    def tasks(self, settings_json: str, split: pb.Split) -> Iterable[Task]:
        arguments: Any = dict(self.parse_settings(settings_json))
        if "split" in self._parameters:
            arguments["split"] = "eval" if split == pb.SPLIT_EVAL else "train"
        return self._function(**arguments)  # type: ignore[call-arg]

    @functools.cached_property
    def _settings_model(self) -> type[pydantic.BaseModel]:
        hints = typing.get_type_hints(self._function, include_extras=True)
        fields: dict[str, Any] = {}
        for name, parameter in self._parameters.items():
            default = ... if parameter.default is parameter.empty else parameter.default
            # Without a type, `--set taskset.size=5` would hand the function the text "5".
            implied = Any if default in (..., None) else type(default)
            fields[name] = (hints.get(name, implied), default)
        fields.pop("split", None)
        return pydantic.create_model("Settings", **fields)


def taskset(function: Callable[P, Iterable[Task]]) -> Taskset[P]:
    """Mark a function that yields tasks, or returns a sequence of them.

    A parameter named `split` is given "train" or "eval". The same arguments must give the
    same tasks in the same order, because a run that restarts lists them again.
    """
    return Taskset(function)


def split_source(id: str) -> tuple[str, str]:
    """The taskset that an id stands for, and the `source` that it is to read, if any."""
    installed, (head, _, source) = plugins.installed("taskset"), id.partition(":")
    if packages.is_packaged(id):
        return id, ""
    if head in installed:
        return head, source
    if plugins.split_path(id)[0]:
        return id, ""
    if head == "hf" or Path(id).suffix.lower() in DATA_SUFFIXES:
        return "data", id
    if is_too_long(id):
        raise InputError(f"{id!r:.80} is not an installed taskset, and is too long for a path.")
    if Path(id).is_dir():
        return "harbor", id
    if source.startswith("//"):
        raise InputError("To install a taskset from a git repository, put git+ before its URL.")
    if Path(id).suffix and not source:
        kinds = ", ".join((".py", *DATA_SUFFIXES))
        raise InputError(
            f"{id} is not an installed taskset, and a file's name must end in {kinds}."
        )
    return head, source


def load_taskset(id: str) -> Taskset[...]:
    found: Taskset[...] = plugins.load("taskset", packages.unpinned(id), Taskset)
    return found
