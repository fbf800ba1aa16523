"""The public Python names, with a line for each thing that a program can depend on."""

import dataclasses
import importlib
import inspect
import re
import types
import typing
from collections.abc import Iterator

import pydantic
from google.protobuf.message import Message

from rollmesh.core.taskset import Taskset

MODULES = {
    "rollmesh": "",  # all of its `__all__`
    "rollmesh.grading": "",
    "rollmesh.testing": "",
    "rollmesh.testing.conformance": "SandboxConformance",
    "rollmesh.runtime.backend": "Backend Output Process Sandbox",
    "rollmesh.ecosystems.openenv": "",
    "rollmesh.ecosystems.textarena": "Match textarena",
    "rollmesh_client": "",
    "rollmesh_client.policy": "Policy serve_policy",
    "rollmesh_client.trl": "Rollouts task_reward",
}

# These have no underscore because other parts of rollmesh use them.
INTERNAL = {
    "rollmesh.Agent": "start",
    "rollmesh.Conversation": "replay",
    "rollmesh.Harness": "describe",
    "rollmesh.Judge": "unawaited",
    "rollmesh.Program": "describe",
    "rollmesh.Request": "edits",
    "rollmesh.Sandbox": "connect converse deadline has_died has_overrun hostnames "
    "raise_if_lost read_archive time_left unawaited write_archive",
    "rollmesh.Sidecar": "describe",
    "rollmesh.Task": "follow_up_messages prompt_messages prompt_tools",
    "rollmesh.Trace": "in_own_name info_json recorded",
    "rollmesh.ecosystems.openenv.OpenEnvTask": "environment_done play",
    "rollmesh.ecosystems.textarena.Match": "play",
    "rollmesh.testing.FakeModel": "adapters check_answer listing_status",
    "rollmesh_client.Sample": "from_proto",
}
ONLY = {"rollmesh.testing.conformance.SandboxConformance": "runtime settings"}

# Users are handed all other classes, or give their fields by name.
BUILT_BY_USERS = "Answer AsyncClient Client FakeModel Launch LiveTool Output Rollouts"
_PROTOCOLS = ("__aenter__", "__call__", "__enter__", "__getattr__", "__getitem__")
_EMPTY = inspect.Parameter.empty


def lines() -> Iterator[str]:
    public = {}
    for module_name, names in MODULES.items():
        module = importlib.import_module(module_name)
        for name in names.split() or module.__all__:
            public[f"{module_name}.{name}"] = getattr(module, name)
    classes = {value for value in public.values() if isinstance(value, type)}
    for name, value in public.items():
        if isinstance(value, type):
            yield from _class(name, value, classes)
        elif inspect.isfunction(value) or isinstance(value, Taskset):
            yield from _function(name, value)
        else:
            yield name


def field_text(field) -> str:
    """The type and the default of a pydantic field."""
    default = _EMPTY if field.is_required() else field.get_default(call_default_factory=True)
    return _typed(field.annotation, default)


def _class(name, cls, public):
    if issubclass(cls, Message):  # `buf breaking` guards its fields
        yield f"{name} = {cls.DESCRIPTOR.full_name}"
        return
    yield name
    for base in cls.__mro__[1:]:
        if base in public or base in (pydantic.BaseModel, ValueError, Exception):
            yield f"{name} subclasses {base.__name__}"
    if cls.__name__ in BUILT_BY_USERS.split():
        yield from _function(name, cls)

    # What a public base class has is listed there.
    owners = [each for each in cls.__mro__ if each.__module__.startswith("rollmesh")]
    inherited = {each for base in owners[1:] if base in public for each in base.__mro__}
    members = {}
    for owner in reversed([each for each in owners if each not in inherited]):
        members |= _members(owner)
    hidden = INTERNAL.get(name, "").split()
    for member in ONLY.get(name, "").split() or members:
        if member in _PROTOCOLS or not (member.startswith(("_", "model_")) or member in hidden):
            yield from _member(f"{name}.{member}", cls, member, members[member])


def _members(cls):
    """Each with its annotation, if it has one."""
    init = vars(cls).get("__init__")
    source = inspect.getsource(init) if init and not dataclasses.is_dataclass(cls) else ""
    names = [*vars(cls), *re.findall(r"self\.(\w+)(?=[\w., ]*(?:: [^=\n]+)? = )", source)]
    return dict.fromkeys(names, _EMPTY) | inspect.get_annotations(cls)


def _member(name, cls, member, annotation):
    value = inspect.getattr_static(cls, member, _EMPTY)
    value = getattr(value, "__func__", value)
    if field := getattr(cls, "model_fields", {}).get(member):
        yield name + field_text(field)
    elif getter := getattr(value, "fget", getattr(value, "func", None)):
        yield name + _typed(inspect.signature(getter).return_annotation)
    elif inspect.isfunction(value):
        yield from _function(name, value, is_method=True)
    else:
        is_setting = typing.get_origin(annotation) is typing.ClassVar
        yield name + _typed(annotation, value if is_setting else _EMPTY)


def _function(name, function, *, is_method=False):
    """An optional keyword has a line of its own, so that adding one changes no other."""
    signature, parts = inspect.signature(function), []
    for each in list(signature.parameters.values())[is_method:]:
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        text = stars + each.name + _typed(each.annotation, each.default)
        if each.kind == each.KEYWORD_ONLY and each.default is not _EMPTY:
            yield f"{name}(..., {text})"
        else:
            parts.append(f"*, {text}" if each.kind == each.KEYWORD_ONLY else text)
    result = _EMPTY if isinstance(function, type) else signature.return_annotation
    notes = " [async]" * _is_async(function)
    notes += " [abstract]" * getattr(function, "__isabstractmethod__", False)
    yield f"{name}({', '.join(parts)}){_typed(result).replace(':', ' ->', 1)}{notes}"


def _is_async(function):
    if hasattr(function, "__wrapped__") and inspect.isfunction(function):
        waits = function.__code__.co_qualname.startswith("_blocking.")
        return not waits and _is_async(function.__wrapped__)
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def _typed(annotation, default=_EMPTY):
    text = "" if annotation is _EMPTY else f": {_type(annotation)}"
    if isinstance(default, frozenset):
        default = sorted(default)
    if default is _EMPTY:
        return text
    is_prose = isinstance(default, str) and len(default) > 80  # a prompt or a template
    return f"{text} = {'...' if is_prose else repr(default)}"


def _type(hint):
    """Unlike `repr`, the same in every Python, and wherever a class is defined."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(hint, list):
        return f"[{', '.join(map(_type, hint))}]"
    if origin in (typing.Annotated, typing.ClassVar):
        return _type(arguments[0])
    if origin is typing.Literal:
        return " | ".join(map(repr, arguments))
    if origin in (typing.Union, types.UnionType):
        return " | ".join(map(_type, arguments))
    if arguments:
        return f"{_type(origin)}[{', '.join(map(_type, arguments))}]"
    if hint in (None, type(None), ...):
        return "..." if hint is ... else "None"
    return hint if isinstance(hint, str) else getattr(hint, "__forward_arg__", None) or _name(hint)


def _name(hint):
    return getattr(hint, "__name__", None) or hint.DESCRIPTOR.name
