"""Tools that are Python functions: how each is described, and sets that episodes share."""

import ast
import builtins
import dis
import functools
import inspect
import json
import re
import textwrap
import typing
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any, ClassVar

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.core.hooks import Hook
from rollmesh.core.mcp_server import McpServer
from rollmesh.core.signatures import find_hooks, place_of

_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)  # what providers accept


class Toolset(pydantic.BaseModel, extra="forbid"):
    """Tools that episodes share. Its fields are its settings, and a task has it as a field.

    A subclass may define `setup(self)`, which runs once in each worker for equal settings, and
    keeps what it builds in attributes that start with `_`. A tool that takes `state` gets the
    calling episode's `task.state`.
    """

    __hooks__: ClassVar[tuple[Hook, ...]] = ()

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        cls.__hooks__ = find_hooks(cls)
        for hook in cls.__hooks__:
            if hook.kind != pb.HOOK_KIND_TOOL and (hook.name != "setup" or hook.parameters):
                only = "A toolset has only tools, and a `setup(self)`."
                raise InputError(f"{place_of(hook.function)} belongs on the task. {only}")


@dataclass(frozen=True)
class LiveTool:
    """A tool that `play` makes as it goes, such as one that a server describes."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    """A JSON Schema, for the model to read. Nothing checks the arguments against it."""
    function: Callable[[dict[str, Any]], Awaitable[object]]
    """Is given the arguments. Its results and its exceptions are as a `@tool`'s."""

    def __post_init__(self) -> None:
        check_tool_name(self.name)


@dataclass(frozen=True)
class Signature:
    tool: pb.Tool
    arguments: type[pydantic.BaseModel]
    source: str
    """For a tool that runs in the sandbox."""


def check_tool_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(f"A tool's name has 1 to 64 letters, digits, _ and -: {name!r:.80}")


def tool_fields(task: pydantic.BaseModel) -> Iterator[tuple[str, Toolset | McpServer]]:
    for name, value in vars(task).items():
        members = value if isinstance(value, list | tuple) else (value,)
        for member in value.values() if isinstance(value, dict) else members:
            if isinstance(member, Toolset | McpServer):
                yield name, member
            elif member is not None:
                break


def describe_field(name: str, holder: Toolset | McpServer) -> pb.Hook:
    hook = pb.Hook(name=name, kind=pb.HOOK_KIND_TOOL)
    if isinstance(holder, McpServer):
        hook.uses_sandbox = bool(holder.command)
        return hook
    for tool in (each for each in holder.__hooks__ if each.kind == pb.HOOK_KIND_TOOL):
        signature_of(tool)
        hook.uses_sandbox |= tool.describe().uses_sandbox
        hook.uses_judge |= tool.takes("judge")
    return hook


def signature_of(hook: Hook) -> Signature:
    supplied = frozenset(hook.parameters)
    return _signature(hook.name, hook.function, supplied, hook.is_method, hook.mark.in_sandbox)


@functools.cache
def _signature(
    name: str, function: Callable[..., Any], supplied: frozenset[str], is_method: bool, sent: bool
) -> Signature:
    if not _NAME.fullmatch(name):
        raise InputError(f"{place_of(function)}: a tool's name has 1 to 64 ASCII characters.")
    fields: dict[str, Any] = {}
    try:
        hints = typing.get_type_hints(function, include_extras=True)
        for parameter in list(inspect.signature(function).parameters.values())[is_method:]:
            if parameter.name not in supplied:
                # Under an alias, since a model's own attributes have such names as `json`.
                fields[f"argument_{parameter.name}"] = _field(parameter, hints)
        config = pydantic.ConfigDict(
            extra="forbid",
            allow_inf_nan=False,  # or the model could make a reward fail by passing "nan"
            alias_generator=lambda field: field.removeprefix("argument_"),
        )
        arguments = pydantic.create_model(name, __config__=config, **fields)
        schema = arguments.model_json_schema(schema_generator=_WithoutTitles)
        del schema["title"]
        source = _self_contained_source(function) if sent else ""
    except (NameError, TypeError, pydantic.PydanticUserError) as error:
        raise InputError(f"{place_of(function)}: {error}") from None
    description = inspect.getdoc(function) or ""
    tool = pb.Tool(name=name, description=description, parameters_json=json.dumps(schema))
    return Signature(tool, arguments, source)


def _field(parameter: inspect.Parameter, hints: dict[str, Any]) -> tuple[Any, Any]:
    if parameter.name == "self":
        raise TypeError("a tool that runs in the sandbox cannot take `self`. Use @staticmethod.")
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise TypeError(f"the model passes arguments by name, which {parameter} cannot take.")
    if parameter.name not in hints:
        raise TypeError(f"annotate {parameter.name!r}, so that the model knows what to pass.")
    return hints[parameter.name], ... if parameter.default is parameter.empty else parameter.default


class _WithoutTitles(GenerateJsonSchema):
    """They would only repeat each name, in every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _self_contained_source(function: Callable[..., Any]) -> str:
    """A NameError in the sandbox would pass for the model's own mistake, so it is found here."""
    for name in sorted({*_globals_of(function.__code__), *function.__code__.co_freevars}):
        if not hasattr(builtins, name):
            raise NameError(f"the sandbox has no {name!r}. Import or define it inside the tool.")
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    if not isinstance(definition, ast.FunctionDef):
        raise TypeError("a tool that runs in the sandbox must be `def`, not `async def`.")
    definition.name, definition.decorator_list = "tool", []
    # Every argument is passed, and a default might name something that the sandbox lacks.
    definition.args.defaults = []
    definition.args.kw_defaults = [None] * len(definition.args.kwonlyargs)
    return f"from __future__ import annotations\n{ast.unparse(definition)}"


def _globals_of(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_of(inner)
