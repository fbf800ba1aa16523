"""The functions that a task class may define, and the check of their signatures."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar, overload

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, unknown

F = TypeVar("F", bound=Callable[..., Any])

SCORING_KINDS = frozenset({pb.HOOK_KIND_REWARD, pb.HOOK_KIND_METRIC})

_MARK = "__rollmesh_hook__"
_NAMED = {"setup": pb.HOOK_KIND_SETUP, "finalize": pb.HOOK_KIND_FINALIZE}


@dataclass(frozen=True)
class Hook:
    kind: pb.HookKind
    weight: float | None = None
    timeout: float | None = None
    name: str = ""
    parameters: tuple[str, ...] = ()
    blocking: bool = False


@overload
def reward(function: F, /) -> F: ...
@overload
def reward(*, weight: float = 1.0, timeout: float | None = None) -> Callable[[F], F]: ...
def reward(function: Any = None, /, *, weight: float = 1.0, timeout: float | None = None) -> Any:
    """Mark a method whose number, times `weight`, is added to the trace's reward.

    It may take `trace`, `sandbox` or both. `timeout` replaces `limits.scoring_seconds`.
    """
    if not math.isfinite(weight):
        raise InputError(f"A reward's weight must be a finite number, not {weight}.")
    return _mark(function, Hook(pb.HOOK_KIND_REWARD, weight, timeout))


@overload
def metric(function: F, /) -> F: ...
@overload
def metric(*, timeout: float | None = None) -> Callable[[F], F]: ...
def metric(function: Any = None, /, *, timeout: float | None = None) -> Any:
    """Mark a method whose number is recorded beside the rewards, and counts for nothing."""
    return _mark(function, Hook(pb.HOOK_KIND_METRIC, None, timeout))


def find_hooks(cls: type) -> tuple[Hook, ...]:
    """An override is the same kind of hook as the method it replaces, decorated or not."""
    marks = {name: Hook(kind) for name, kind in _NAMED.items() if hasattr(cls, name)}
    for base in reversed(cls.__mro__):
        for name, value in vars(base).items():
            function = getattr(value, "__func__", value)
            if inspect.isfunction(function) and hasattr(function, _MARK):
                marks[name] = getattr(function, _MARK)
    hooks = [_checked(cls, name, mark) for name, mark in marks.items()]
    return tuple(sorted(hooks, key=lambda hook: hook.kind))


def _mark(function: Any, hook: Hook) -> Any:
    if hook.timeout is not None and not 0 < hook.timeout < math.inf:
        raise InputError(f"A timeout must be a number of seconds above 0, not {hook.timeout}.")

    def decorate(function: F) -> F:
        if not inspect.isfunction(function):
            raise InputError(f"Expected a method, not {function!r}. Give options by keyword.")
        setattr(function, _MARK, hook)
        return function

    return decorate if function is None else decorate(function)


def _checked(cls: type, name: str, mark: Hook) -> Hook:
    function = inspect.getattr_static(cls, name)
    if not inspect.isfunction(function):
        raise InputError(f"{cls.__name__}.{name} must be a plain method.")
    code = inspect.unwrap(function).__code__
    where = f"{code.co_filename}:{code.co_firstlineno}: {cls.__name__}.{name}"
    allowed = ("sandbox",) if mark.kind == pb.HOOK_KIND_SETUP else ("trace", "sandbox")
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters or parameters[0].name in ("trace", "sandbox"):
        raise InputError(f"{where} must take `self` first.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InputError(f"{where} must return, not yield.")
    for parameter in parameters[1:]:
        if parameter.name not in allowed and parameter.default is parameter.empty:
            raise InputError(f"{where}: {unknown('parameter', parameter.name, allowed)}")
    return replace(
        mark,
        name=name,
        parameters=tuple(p.name for p in parameters[1:] if p.name in allowed),
        blocking=not inspect.iscoroutinefunction(function),
    )
