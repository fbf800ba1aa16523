"""A task that a server holds, and the account of one episode of it."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

import pydantic

import rollmesh as rm
from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, explain
from rollmesh.core.messages import message_from_parts
from rollmesh.ecosystems.servers.admission import admitted
from rollmesh.ecosystems.servers.connection import Broken, Connection, Refused

T = TypeVar("T")

NO_ARGUMENTS = {"type": "object", "properties": {}}


# These raise no ValueError, since pydantic would quote the value, which may be a key.
def _check_url(url: str) -> str:
    if re.search("[@?#]", url):
        raise Broken(
            "A server's URL is stored with the run, so it can have no password and no query. "
            "Put the key in a variable, and name that in taskset.api_key_env."
        )
    url = re.sub("^ws", "http", url.strip()).rstrip("/").removesuffix("/ws")
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("give the server's URL, such as http://127.0.0.1:8000")
    return url


def _check_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise Broken("Give the name of a key's variable, in capitals as in MY_KEY, not the key.")
    return name


Url = Annotated[str, pydantic.AfterValidator(_check_url)]
Variable = Annotated[str, pydantic.AfterValidator(_check_variable)]
Rewards = Literal["sum", "last"]


class ServerTask(rm.Task):
    url: Url
    api_key_env: Variable | None = None
    """The variable that holds the server's key, in the taskset service's environment."""
    rewards: Rewards = "sum"
    """Which of the steps' rewards count."""
    show_exceptions: bool = False
    """Take an exception in a step for the policy's doing, and tell the model of it."""
    connect_seconds: pydantic.NonNegativeFloat = 60
    """How long a new episode waits for a server that is down."""

    @rm.stop
    async def environment_done(self, trace: rm.Trace) -> bool:
        """A tool has ended the episode, so there is nothing more to ask the model."""
        return bool(self.state.get("is_over"))


class Episode:
    """Adds up what the server gave, and keeps its faults from passing for the policy's."""

    def __init__(self, task: ServerTask, agents: "rm.Agents", server: Connection) -> None:
        self._task, self._agents, self._server = task, agents, server
        self._rewards: list[float] = []
        self._is_finished = False
        self._fault: Failed | None = None

    @property
    def is_over(self) -> bool:
        """If the server is to blame, this raises instead."""
        if self._fault:
            raise self._fault
        return bool(self._task.state.get("is_over"))

    async def begin(self, opening: Callable[[], Awaitable[T]]) -> T:
        task = self._task
        return await admitted(
            task.url, opening, task.connect_seconds, self._agents._orders.job.waiting
        )

    def take(self, reward: float | None, *, is_last: bool) -> None:
        if is_last and reward is None:
            raise self._server.fault("ended the episode without a reward.")
        if reward is not None:
            self._rewards.append(reward)
        if is_last:
            self._is_finished = True
            self.stop()

    def stop(self) -> None:
        self._task.state["is_over"] = True

    def exception(self, message: str) -> Exception:
        """What to raise when the environment's own code has raised."""
        if self._task.show_exceptions:
            return Refused(self._server.redact(message))
        return self._server.fault(
            "had an exception in a step. If the policy causes these, set "
            f"taskset.show_exceptions=true. It said: {message}"
        )

    def tool(
        self,
        name: str,
        description: str | None,
        schema: Mapping[str, Any] | None,
        call: Callable[[str, dict[str, Any]], Awaitable[object]],
    ) -> rm.LiveTool:
        """Of all that `call` may raise, only Refused reaches the model."""

        async def run(arguments: dict[str, Any]) -> object:
            try:
                if self.is_over:
                    raise Refused("Error: the episode is over.")
                check_finite(arguments)
                return await call(name, arguments)
            except Refused as refusal:
                message = message_from_parts("tool", [str(refusal)])
                return pb.ToolResult(message=message, is_error=True)
            except asyncio.CancelledError:  # which the toolbox would make a result of
                self._fail(self._server.fault(f"was silent on {name!r} for limits.hook_seconds."))
                raise
            except Exception as error:
                raise self._fail(error) from None

        return rm.LiveTool(name, description or "", schema or NO_ARGUMENTS, run)

    def score(self, trace: rm.Trace) -> None:
        """With no reward at all, it was the policy that stopped short of one."""
        if self._fault:
            raise self._fault
        counted = self._rewards[-1:] if self._task.rewards == "last" else self._rewards
        trace.record_reward("environment", sum(counted) if counted else self._task.floor)
        trace.record_metric("finished", self._is_finished)

    def _fail(self, error: Exception) -> Failed:
        self._fault = error if isinstance(error, Failed) else Broken(explain(error))
        self.stop()
        return self._fault


def check_finite(action: object) -> None:
    """Python reads NaN as JSON, and a server crashes as it quotes one back."""
    try:
        json.dumps(action, allow_nan=False)
    except ValueError:
        raise Refused("Error: every number must be finite.") from None
