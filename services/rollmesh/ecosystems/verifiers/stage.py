"""What the rollouts of one episode share."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import rollmesh as rm
from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, InputError, explain

RUNS_MODEL = "rollmesh"
"""The name that their configs have for whichever model a seat gets."""


@dataclass
class Stage:
    agents: rm.Agents
    judge: rm.Judge | None
    seats: dict[str, rm.Seat]
    traces: dict[str, rm.Trace] = field(default_factory=dict)
    """Ours, by the id of theirs."""
    death: rm.SandboxDied | None = None
    """An agent destroyed a sandbox, and so kept another from playing."""
    failures: list[Failed] = field(default_factory=list)
    """They give a failed rollout to `Env.run` as data, which might make a reward of it."""
    _play: asyncio.Task[Any] | None = field(default_factory=asyncio.current_task)

    @property
    def is_cancelled(self) -> bool:
        """Then the coordinator cleans up by itself, and would answer no order."""
        return bool(self._play and self._play.cancelling())

    def fail(self, error: BaseException) -> Failed:
        cause = root_cause(error)
        if not isinstance(cause, Failed):
            cause = Failed(pb.FAILURE_KIND_TASK, explain(cause))
        self.failures.append(cause)
        return cause


current: ContextVar[Stage] = ContextVar("stage")


def root_cause(error: BaseException) -> BaseException:
    """They wrap each error in one that names the phase."""
    while type(error).__module__.startswith("verifiers.") or isinstance(error, BaseExceptionGroup):
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
        if inner is None:
            break
        error = inner
    return error


def refusal(what: str, instead: str = "") -> InputError:
    """It fails the episode, if there is one, even if the package's code catches it."""
    error = InputError(f"rollmesh cannot give a verifiers package {what}. {instead}".strip())
    if stage := current.get(None):
        stage.fail(error)
    return error
