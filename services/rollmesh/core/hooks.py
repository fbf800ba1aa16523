"""The functions that a task class may define, and the decorators that mark them."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])

SCORING_KINDS = frozenset({pb.HOOK_KIND_REWARD, pb.HOOK_KIND_METRIC})
INTERCEPTING_KINDS = frozenset({pb.HOOK_KIND_INTERCEPT, pb.HOOK_KIND_STOP})
REQUEST_SUBJECTS = frozenset({pb.SUBJECT_TRACE, pb.SUBJECT_REQUEST})
NOT_LIVE_KINDS = SCORING_KINDS | {pb.HOOK_KIND_SOLUTION}
"""Those for which a model's episode needs no task object."""
NO_SOLUTION = "has no @solution to give its replies."
"""How a failure's message ends if `validate` is only to warn."""

_MARK = "__rollmesh_hook__"


@dataclass(frozen=True)
class Mark:
    """What a decorator says of a function."""

    kind: pb.HookKind
    weight: float | None = None
    priority: float = 0
    timeout: float | None = None
    in_sandbox: bool = False


@dataclass(frozen=True)
class Hook:
    """A marked function whose signature has been checked."""

    name: str
    mark: Mark
    function: Callable[..., Any]
    is_method: bool
    parameters: Mapping[str, str] = field(default_factory=dict)
    """Those that we supply, each with what it is given: "trace", "sandbox" and so on."""
    subject: pb.Subject = pb.SUBJECT_UNSPECIFIED

    @property
    def kind(self) -> pb.HookKind:
        return self.mark.kind

    @property
    def blocking(self) -> bool:
        return not inspect.iscoroutinefunction(self.function)

    def takes(self, what: str) -> bool:
        return what in self.parameters.values()

    def describe(self) -> pb.Hook:
        return pb.Hook(
            name=self.name,
            kind=self.kind,
            subject=self.subject,
            blocking=self.blocking,
            uses_sandbox=self.takes("sandbox") or self.mark.in_sandbox,
            uses_judge=self.takes("judge"),
        )


@overload
def reward(function: F, /) -> F: ...
@overload
def reward(*, weight: float = 1.0, timeout: float | None = None) -> Callable[[F], F]: ...
def reward(function: Any = None, /, *, weight: float = 1.0, timeout: float | None = None) -> Any:
    """Mark a method whose number, times `weight`, is added to the trace's reward.

    It may take `trace`, `sandbox` and `judge`. `timeout` replaces `limits.scoring_seconds`.
    """
    return _mark(function, Mark(pb.HOOK_KIND_REWARD, weight, timeout=timeout))


@overload
def metric(function: F, /) -> F: ...
@overload
def metric(*, timeout: float | None = None) -> Callable[[F], F]: ...
def metric(function: Any = None, /, *, timeout: float | None = None) -> Any:
    """Mark a method whose number is recorded beside the rewards, and counts for nothing."""
    return _mark(function, Mark(pb.HOOK_KIND_METRIC, timeout=timeout))


@overload
def intercept(function: F, /) -> F: ...
@overload
def intercept(*, priority: float = 0, timeout: float | None = None) -> Callable[[F], F]: ...
def intercept(function: Any = None, /, *, priority: float = 0, timeout: float | None = None) -> Any:
    """Mark a method that comes between the agent and the model. Its annotation says where.

    Given a Request, it may edit `request.new`. Given a Response, it may return another reply.
    Given a ToolCall, it may return a reason to deny it. Higher priorities run first.
    """
    return _mark(function, Mark(pb.HOOK_KIND_INTERCEPT, priority=priority, timeout=timeout))


@overload
def stop(function: F, /) -> F: ...
@overload
def stop(*, priority: float = 0, timeout: float | None = None) -> Callable[[F], F]: ...
def stop(function: Any = None, /, *, priority: float = 0, timeout: float | None = None) -> Any:
    """Mark a method, annotated as an intercept is, that ends the episode by returning true."""
    return _mark(function, Mark(pb.HOOK_KIND_STOP, priority=priority, timeout=timeout))


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, in_sandbox: bool = False, timeout: float | None = None) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, in_sandbox: bool = False, timeout: float | None = None) -> Any:
    """Mark a method that the model may call. Its docstring and annotations describe it.

    With `in_sandbox`, it is a static method that needs nothing but its own imports, and the
    sandbox's `python3` runs it.
    """
    return _mark(function, Mark(pb.HOOK_KIND_TOOL, timeout=timeout, in_sandbox=in_sandbox))


@overload
def solution(function: F, /) -> F: ...
@overload
def solution(*, timeout: float | None = None) -> Callable[[F], F]: ...
def solution(function: Any = None, /, *, timeout: float | None = None) -> Any:
    """Mark the method that `rollmesh validate` asks in place of a model, once for each reply.

    It may take `trace` and `sandbox`, and returns text, a ToolCall or None.
    """
    return _mark(function, Mark(pb.HOOK_KIND_SOLUTION, timeout=timeout))


def mark_of(value: object) -> Mark | None:
    function = getattr(value, "__func__", value)
    return getattr(function, _MARK, None) if inspect.isfunction(function) else None


def check_numbers(mark: Mark) -> Mark:
    if mark.timeout is not None and not 0 < mark.timeout < math.inf:
        raise InputError(f"A timeout must be a number of seconds above 0, not {mark.timeout}.")
    for name, value in (("reward's weight", mark.weight or 0), ("priority", mark.priority)):
        if not math.isfinite(value):
            raise InputError(f"A {name} must be a finite number, not {value}.")
    return mark


def _mark(function: Any, mark: Mark) -> Any:
    check_numbers(mark)

    def decorate(given: F) -> F:
        if not inspect.isfunction(function := getattr(given, "__func__", given)):
            raise InputError(f"Expected a method, not {given!r}. Give options by keyword.")
        setattr(function, _MARK, mark)
        return given

    return decorate if function is None else decorate(function)
