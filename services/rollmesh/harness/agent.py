"""What a harness is, and what it is given to work with."""

import abc
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Literal, Protocol

import pydantic

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError

if TYPE_CHECKING:
    from rollmesh.rpc.sandbox import Sandbox

Feature = Literal[
    "system_prompt", "history", "images", "tools", "disabled_tools", "skills", "follow_ups"
]
ANY_PROMPT: frozenset[Feature] = frozenset({"system_prompt", "history", "images"})


class Harness(pydantic.BaseModel, abc.ABC, extra="forbid"):
    """The loop around the model that makes it an agent. Its fields are its settings."""

    needs_sandbox: ClassVar[bool] = False
    uses_tools: ClassVar[bool] = False
    """It offers the model tools of its own."""
    supports: ClassVar[frozenset[Feature]] = ANY_PROMPT
    """A task that needs anything else is refused."""

    @abc.abstractmethod
    async def run(self, agent: "Agent") -> None:
        """Return when the agent is done. A limit or a stop cancels this coroutine."""

    def describe(self) -> pb.HarnessDescription:
        return pb.HarnessDescription(
            needs_sandbox=self.needs_sandbox,
            uses_tools=self.uses_tools,
            supports=[f"FEATURE_{name.upper()}" for name in self.supports],
        )


class Rejected(InputError):
    """The request could not be put to the model. The conversation is as it was."""


class AgentCrashed(Exception):
    """An agent's program ended badly. With a stop reason, that counts as the policy's doing."""

    def __init__(self, message: str, stop_reason: str = "") -> None:
        super().__init__(message)
        self.stop_reason = stop_reason


class Coordinator(Protocol):
    async def ask_model(self, request: pb.ModelRequest) -> pb.ModelReply: ...

    async def call_tool(self, call: pb.ToolCall) -> pb.ToolResult: ...

    async def next_turn(self) -> pb.Message | None: ...


@dataclass
class Conversation:
    """One branch of the agent's trace."""

    _coordinator: Coordinator
    _tools: pb.ToolList | None
    _after: int = 0
    usage: pb.Usage = field(default_factory=pb.Usage)
    """Of the latest call. Its two counts together are the conversation's length."""

    async def send(self, *messages: pb.Message, sampling: pb.Sampling | None = None) -> pb.Message:
        """Add the messages, and then the model's reply, which is returned."""
        return await self._ask(pb.ModelRequest(messages=messages, sampling=sampling))

    async def replay(self, *messages: pb.Message, reply: pb.Message) -> pb.Message:
        """As `send`, on the "replay" engine, which answers with the reply that it is given."""
        return await self._ask(pb.ModelRequest(messages=messages, recorded=reply))

    def fork(self, tools: Sequence[pb.Tool] | None = None) -> "Conversation":
        """The same history, to be continued separately, with other tools if they are given."""
        return replace(self, _tools=self._tools if tools is None else pb.ToolList(tools=tools))

    async def _ask(self, request: pb.ModelRequest) -> pb.Message:
        request.MergeFrom(pb.ModelRequest(after=self._after, tools=self._tools))
        reply = await self._coordinator.ask_model(request)
        if reply.rejection:
            raise Rejected(reply.rejection)
        self._after, self._tools = reply.node, None  # the coordinator remembers the tools
        self.usage = reply.usage
        return reply.message


class Agent:
    def __init__(
        self, start: pb.StartAgent, coordinator: Coordinator, sandbox: "Sandbox | None"
    ) -> None:
        self.start = start
        """All that the coordinator says of this agent."""
        self.prompt: Sequence[pb.Message] = start.prompt
        self.tools: Sequence[pb.Tool] = start.tools
        """The task's, which `call` runs."""
        self.answer: str | None = None
        """Set it if the final answer is not the last reply. Rewards then see it as that."""
        self._coordinator, self._sandbox = coordinator, sandbox

    @property
    def sandbox(self) -> "Sandbox":
        if self._sandbox is None:
            raise InputError("To use a sandbox, set `needs_sandbox = True` on the harness.")
        return self._sandbox

    def conversation(self, tools: Sequence[pb.Tool] = ()) -> Conversation:
        return Conversation(self._coordinator, pb.ToolList(tools=tools))

    async def call(self, call: pb.ToolCall) -> pb.Message:
        """The result of one of the task's tools. A mistake in the call is a result too."""
        return (await self._coordinator.call_tool(call)).message

    async def turns(self) -> AsyncIterator[Sequence[pb.Message]]:
        """The prompt, and then whatever the user says next. Finish one before taking the next."""
        yield self.prompt
        for message in self.start.follow_ups:
            yield [message]
        while self.start.open_ended and (said := await self._coordinator.next_turn()):
            yield [said]
