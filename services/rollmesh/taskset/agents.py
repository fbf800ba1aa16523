"""What a task's `play` is given: its seats, and sandboxes to share between them."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from rollmesh import v1 as pb
from rollmesh.core import packing
from rollmesh.core.errors import InputError, SandboxDied, SandboxOverran, unknown
from rollmesh.core.hooks import Hook
from rollmesh.core.messages import message_from_dict
from rollmesh.core.seats import seats_of
from rollmesh.core.task import Task
from rollmesh.core.tools import LiveTool
from rollmesh.core.trace import Trace
from rollmesh.taskset.orders import Orders, Sitting
from rollmesh.workers.hooks import SANDBOX_SLACK_SECONDS, Caller

if TYPE_CHECKING:
    from rollmesh.rpc.sandbox import Sandbox

MAX_TRACES = 1024


class AgentStopped(Exception):
    """A limit or a stop has ended an agent. It leaves that agent's `talk` block, and no more."""

    def __init__(self, talk: "Talk") -> None:
        super().__init__(f"The agent in the seat {talk.seat!r} was stopped.")
        self.talk = talk


_THE_POLICYS_DOING = (AgentStopped, SandboxDied, SandboxOverran)


@dataclass
class _Loan:
    id: int
    is_unattended: bool
    is_used: bool = False


class Agents:
    """Each seat is an attribute, as in `agents.solver`, and an item, as in `agents["solver"]`."""

    def __init__(self, caller: Caller, packed: pb.Task, orders: Orders) -> None:
        self._caller, self._packed, self._orders = caller, packed, orders
        self._loans: dict[Sandbox, _Loan] = {}

    def __getitem__(self, seat: str) -> "Player":
        if seat not in (seats := seats_of(self._packed)):
            raise InputError(f"{unknown('seat', seat, seats)} A task declares its `seats`.")
        return Player(self, seat)

    def __getattr__(self, seat: str) -> "Player":
        if seat.startswith("_"):
            raise AttributeError(seat)
        return self[seat]

    @asynccontextmanager
    async def sandbox(
        self,
        task: Task | None = None,
        *,
        artifacts_of: Trace | None = None,
        unattended: bool = False,
    ) -> AsyncIterator["Sandbox"]:
        """A sandbox such as the task asks for, until the block ends. No `setup` runs in it.

        One that is `unattended` can seat no agent, and so is given no agent's program.
        """
        packed, _ = await self._pack(task or self._caller.task)
        packed.unattended = unattended
        loan, orders = _Loan(self._orders.new_id(), unattended), self._orders
        if artifacts_of and not artifacts_of.proto.stop_reason:
            raise InputError("`artifacts_of` takes the trace of an agent that has ended.")
        lend = pb.LendSandbox(
            task=packed, artifacts_of=artifacts_of.proto.id if artifacts_of else 0
        )
        orders.job.allow_slack(SANDBOX_SLACK_SECONDS)
        report = await orders.give(pb.Order(id=loan.id, lend=lend))
        with replace(self._caller, handle=report.sandbox).sandbox("play", math.inf) as sandbox:
            self._loans[sandbox] = loan
            sandbox.time_left = orders.job.seconds_left
            try:
                yield sandbox
            except Exception as error:
                # After a bug, scoring a talk that is still open could only hide that bug.
                if isinstance(error, _THE_POLICYS_DOING) or not self._open_in(loan):
                    await self._give_back(sandbox)
                raise
            await self._give_back(sandbox)

    async def _give_back(self, sandbox: "Sandbox") -> None:
        loan, orders = self._loans.pop(sandbox), self._orders
        for sitting in self._open_in(loan):
            await orders.finish(sitting)
        await orders.give(
            pb.Order(id=loan.id, end=True, overran=sandbox.has_overrun, died=sandbox.has_died)
        )

    def _open_in(self, loan: _Loan) -> list[Sitting]:
        sittings = self._orders.sittings.values()
        return [each for each in sittings if each.sandbox == loan.id and not each.has_ended]

    async def _seat(
        self,
        order: pb.SeatAgent,
        task: Task | None,
        sandbox: "Sandbox | None",
        tools: Sequence[LiveTool],
    ) -> Sitting:
        task, orders = task or self._caller.task, self._orders
        packed, hooks = await self._pack(task)
        if tools:
            packed.hooks.add(name="tools", kind=pb.HOOK_KIND_TOOL)
        sitting = Sitting(orders.job, task, hooks, tools, await self._borrow(sandbox))
        if len(orders.sittings) >= MAX_TRACES:
            raise InputError(f"An episode may seat {MAX_TRACES:,} agents.")
        orders.add(sitting)
        order.MergeFrom(pb.SeatAgent(task=packed, object=sitting.id, sandbox=sitting.sandbox))
        await orders.give(pb.Order(id=sitting.id, seat=order))
        return sitting

    async def _borrow(self, sandbox: "Sandbox | None") -> int:
        if sandbox is None:
            return 0
        if not (loan := self._loans.get(sandbox)):
            raise InputError("`sandbox` takes what `agents.sandbox` gave, inside its block.")
        if loan.is_unattended:
            raise InputError("An agent cannot sit in a sandbox that was asked for as `unattended`.")
        if loan.is_used:
            await sandbox.exec(["true"])  # if an agent destroyed it, the next is not to blame
        loan.is_used = True
        return loan.id

    async def _pack(self, task: Task) -> tuple[pb.Task, Sequence[Hook]]:
        if isinstance(task, Task) and (task.dockerfile or task.sidecars):  # contexts are hashed
            return await asyncio.to_thread(packing.pack_seated, task, self._packed)
        return packing.pack_seated(task, self._packed)


class Player:
    """One seat. Each `run` or `talk` is a new agent in it, with a trace of its own.

    The task is by default the episode's. Its hooks and tools run on the very object that is given,
    and its rewards score the trace. `tools` are offered beside the task's own.
    """

    def __init__(self, agents: Agents, seat: str) -> None:
        self._agents, self._seat = agents, seat

    async def run(
        self,
        task: Task | None = None,
        *,
        sandbox: "Sandbox | None" = None,
        tools: Sequence[LiveTool] = (),
    ) -> Trace:
        """Lets an agent do the task, and gives its scored trace."""
        order = pb.SeatAgent(seat=self._seat)
        return (await self._agents._seat(order, task, sandbox, tools)).trace

    async def run_many(self, count: int, task: Task | None = None) -> list[Trace]:
        """So many agents at once, each on a copy of the task."""
        task = task or self._agents._caller.task
        return await asyncio.gather(*(self.run(task.with_fields()) for _ in range(count)))

    def talk(
        self,
        task: Task | None = None,
        *,
        sandbox: "Sandbox | None" = None,
        tools: Sequence[LiveTool] = (),
        hide_prompt: bool = False,
    ) -> "Talk":
        """For `async with`. With `hide_prompt`, the first `say` takes the place of the prompt."""
        task = task or self._agents._caller.task
        return Talk(self._agents, self._seat, task, sandbox, tools, hide_prompt)


class Talk:
    """An agent that `play` speaks to as its user. It is scored when the block ends."""

    def __init__(
        self,
        agents: Agents,
        seat: str,
        task: Task,
        sandbox: "Sandbox | None",
        tools: Sequence[LiveTool],
        hide_prompt: bool,
    ) -> None:
        self.seat = seat
        self._agents, self._task, self._sandbox, self._tools = agents, task, sandbox, tools
        self._hide_prompt, self._has_begun = hide_prompt, False
        self._sitting: Sitting | None = None

    @property
    def trace(self) -> Trace:
        """So far, and after the block with its scores."""
        return self._seated.trace

    async def say(self, content: str | list[dict[str, Any]] | None = None) -> str:
        """Gives the agent one turn, and returns its last reply. May raise AgentStopped.

        If the task has a prompt, the first `say` sends that, and takes nothing.
        """
        sends_prompt = not (self._has_begun or self._hide_prompt) and self._task.prompt != []
        if self._seated.has_ended:
            raise InputError("The talk is over. Call `say` inside its block.")
        if sends_prompt and content is not None:
            raise InputError(
                "The task's prompt opens the talk, so the first `say` takes nothing. "
                "To say something else in its place, use talk(hide_prompt=True)."
            )
        if content is None and not sends_prompt:
            raise InputError("There is no prompt to send, so give `say` the user's message.")
        said = message_from_dict({"role": "user", "content": content})
        self._has_begun = True
        order = pb.Order(id=self._seated.id, say=pb.Message() if sends_prompt else said)
        report = await self._agents._orders.give(order)
        if not report.HasField("reply"):
            raise AgentStopped(self)
        return report.reply

    async def __aenter__(self) -> Self:
        if self._sitting:
            raise InputError("A talk can be entered once. Call `talk` again for another agent.")
        order = pb.SeatAgent(seat=self.seat, talk=True)
        self._sitting = await self._agents._seat(order, self._task, self._sandbox, self._tools)
        return self

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if error is None or isinstance(error, _THE_POLICYS_DOING):
            await self._agents._orders.finish(self._seated)
        return isinstance(error, AgentStopped) and error.talk is self

    @property
    def _seated(self) -> Sitting:
        if self._sitting is None:
            raise InputError("Begin a talk as in `async with agents.NAME.talk() as talk:`.")
        return self._sitting
