"""Finding a class's hooks, and working out from their signatures what each is to be given."""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, unknown
from rollmesh.core.hooks import INTERCEPTING_KINDS, Hook, Mark, mark_of

_NAMED = {"setup": pb.HOOK_KIND_SETUP, "finalize": pb.HOOK_KIND_FINALIZE, "play": pb.HOOK_KIND_PLAY}
_USUAL = ("trace", "sandbox", "judge")
_BY_NAME = {
    pb.HOOK_KIND_SETUP: ("sandbox", "judge"),
    pb.HOOK_KIND_TOOL: (*_USUAL, "state"),
    pb.HOOK_KIND_PLAY: ("agents", "judge"),
    pb.HOOK_KIND_SOLUTION: ("trace", "sandbox"),
}
_BY_ANNOTATION = {
    "Request": "request",
    "Response": "response",
    "ToolCall": "call",
    "Trace": "trace",
}
_SUBJECTS = {
    "request": pb.SUBJECT_REQUEST,
    "response": pb.SUBJECT_RESPONSE,
    "call": pb.SUBJECT_TOOL_CALL,
}


def find_hooks(cls: type) -> tuple[Hook, ...]:
    """An override is the same kind of hook as the method it replaces, decorated or not."""
    if hasattr(cls, "finalise"):
        raise InputError(f"{cls.__name__}.finalise would never be called. Spell it `finalize`.")
    marks = {name: Mark(kind) for name, kind in _NAMED.items() if hasattr(cls, name)}
    for base in reversed(cls.__mro__):
        marks |= {name: mark for name, value in vars(base).items() if (mark := mark_of(value))}
    if len([mark for mark in marks.values() if mark.kind == pb.HOOK_KIND_SOLUTION]) > 1:
        raise InputError(f"{cls.__name__} has more than one @solution. Keep one.")
    return tuple(_method(cls, name, mark) for name, mark in marks.items())


def function_hook(name: str, mark: Mark, function: Callable[..., Any]) -> Hook:
    """For a function outside any class, which gets the task by asking for `task`."""
    parameters = list(inspect.signature(function).parameters.values())
    return _checked(Hook(name, mark, function, is_method=False), parameters, "task")


def place_of(function: Callable[..., Any]) -> str:
    code = inspect.unwrap(function).__code__
    return f"{code.co_filename}:{code.co_firstlineno}: {function.__qualname__}"


def _method(cls: type, name: str, mark: Mark) -> Hook:
    function = inspect.getattr_static(cls, name)
    if mark.in_sandbox:
        return Hook(name, mark, getattr(function, "__func__", function), is_method=False)
    if not inspect.isfunction(function):
        raise InputError(f"{cls.__name__}.{name} must be a plain method.")
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters or parameters[0].name in (*_USUAL, "agents") or _annotated_as(parameters[0]):
        raise InputError(f"{place_of(function)} must take `self` first.")
    return _checked(Hook(name, mark, function, is_method=True), parameters[1:])


def _checked(hook: Hook, parameters: Sequence[inspect.Parameter], *extra: str) -> Hook:
    function, intercepts = hook.function, hook.kind in INTERCEPTING_KINDS
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InputError(f"{place_of(function)} must return, not yield.")
    allowed, supplied = (*_BY_NAME.get(hook.kind, _USUAL), *extra), {}
    for parameter in parameters:
        if intercepts and (what := _annotated_as(parameter)):
            supplied[parameter.name] = what
        elif parameter.name in allowed:
            if hook.kind == pb.HOOK_KIND_TOOL:
                _check_is_ours(function, parameter)
            supplied[parameter.name] = parameter.name
        elif parameter.default is not parameter.empty or hook.kind == pb.HOOK_KIND_TOOL:
            continue
        elif parameter.name == "self":
            raise InputError(f"{place_of(function)} is no method: take `task` in place of `self`.")
        elif intercepts:
            raise InputError(
                f"{place_of(function)}: annotate {parameter.name!r} as rm.Request, rm.Response, "
                f"rm.ToolCall or rm.Trace. Other parameters are named: {', '.join(allowed)}."
            )
        else:
            wrong = unknown("parameter", parameter.name, allowed)
            raise InputError(f"{place_of(function)}: {wrong}")
    if hook.kind == pb.HOOK_KIND_PLAY and "agents" not in supplied:
        raise InputError(f"{place_of(function)} must take `agents`.")
    subject = _subject(function, list(supplied.values())) if intercepts else hook.subject
    return Hook(hook.name, hook.mark, function, hook.is_method, supplied, subject)


def _check_is_ours(function: Callable[..., Any], parameter: inspect.Parameter) -> None:
    """A tool may well have meant `state: str` for the model to pass."""
    expected = "dict" if parameter.name == "state" else parameter.name.title()
    annotation = parameter.annotation
    if annotation is not parameter.empty and not re.search(
        f"{expected}|Any", str(annotation), re.I
    ):
        raise InputError(
            f"{place_of(function)}: rollmesh supplies a tool's {parameter.name!r}, "
            f"as a {expected}. If the model is to pass it, give it another name."
        )


def _subject(function: Callable[..., Any], supplied: list[str]) -> pb.Subject:
    subjects = [_SUBJECTS[what] for what in supplied if what in _SUBJECTS]
    if len(subjects) > 1 or not (subjects or "trace" in supplied):
        raise InputError(
            f"{place_of(function)} must take one rm.Request, rm.Response or rm.ToolCall, "
            "or else just the rm.Trace."
        )
    return subjects[0] if subjects else pb.SUBJECT_TRACE


def _annotated_as(parameter: inspect.Parameter) -> str | None:
    """By the type's name, since an annotation may be text that cannot be evaluated yet."""
    annotation = parameter.annotation
    name = annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")
    return _BY_ANNOTATION.get(name.rpartition(".")[2])
