"""What a harness is, and what it is given to work with."""

import abc
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import pydantic

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError

if TYPE_CHECKING:
    from rollmesh.rpc.sandbox import Sandbox

Ask = Callable[[pb.ModelRequest], Awaitable[pb.ModelReply]]


class Harness(pydantic.BaseModel, abc.ABC, extra="forbid"):
    """The loop around the model that makes it an agent. Its fields are its settings."""

    needs_sandbox: ClassVar[bool] = False
    uses_tools: ClassVar[bool] = False

    @abc.abstractmethod
    async def run(self, agent: "Agent") -> None:
        """Return when the agent is done. A limit cancels this coroutine."""


class Rejected(InputError):
    """The request could not be put to the model. The conversation is as it was."""


@dataclass
class Conversation:
    """One branch of the agent's trace."""

    _ask: Ask
    _tools: pb.ToolList | None
    _after: int = 0

    async def send(self, *messages: pb.Message, sampling: pb.Sampling | None = None) -> pb.Message:
        """Add the messages, and then the model's reply, which is returned."""
        request = pb.ModelRequest(
            after=self._after, messages=messages, tools=self._tools, sampling=sampling
        )
        reply = await self._ask(request)
        if reply.rejection:
            raise Rejected(reply.rejection)
        self._after, self._tools = reply.node, None  # the coordinator remembers the tools
        return reply.message

    def fork(self, tools: Sequence[pb.Tool] | None = None) -> "Conversation":
        """The same history, to be continued separately, with other tools if they are given."""
        return replace(self, _tools=self._tools if tools is None else pb.ToolList(tools=tools))


@dataclass(frozen=True)
class Agent:
    prompt: Sequence[pb.Message]
    _ask: Ask
    _sandbox: "Sandbox | None"

    @property
    def sandbox(self) -> "Sandbox":
        if self._sandbox is None:
            raise InputError("To use a sandbox, set `needs_sandbox = True` on the harness.")
        return self._sandbox

    def conversation(self, tools: Sequence[pb.Tool] = ()) -> Conversation:
        return Conversation(self._ask, pb.ToolList(tools=tools))
