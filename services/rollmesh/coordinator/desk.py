"""What one agent may ask of the coordinator, over its harness's stream or the gateway."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from rollmesh import v1 as pb
from rollmesh.coordinator.clock import AgentClock, Pulse
from rollmesh.coordinator.dialects.base import Relay
from rollmesh.coordinator.engines.replay import IDLE, SOLUTION
from rollmesh.coordinator.interceptor import Interceptor
from rollmesh.coordinator.live_task import LiveTask
from rollmesh.coordinator.tracer import Answered, Tracer
from rollmesh.core.background import Background
from rollmesh.core.hooks import INTERCEPTING_KINDS

T = TypeVar("T")

_GUARDED = (pb.SUBJECT_REQUEST, pb.SUBJECT_TOOL_CALL)


class Desk:
    def __init__(
        self,
        tracer: Tracer,
        task: pb.Task,
        live_task: LiveTask | None,
        clock: AgentClock,
        interrupt: Callable[[Exception], None],
    ) -> None:
        self.tracer = tracer
        self.pulses: list[Pulse] = [live_task.pulse] if live_task else []
        self.has_guards = any(hook.subject in _GUARDED for hook in task.hooks)
        """Hooks decide what the model sees, or what the agent runs."""
        self._live_task, self._clock, self._interrupt = live_task, clock, interrupt
        self._responder: Tracer | Interceptor = tracer
        self._work = Background()
        self._is_open = True
        if live_task:
            live_task.tracer = tracer
            tracer.trace.task_tools.extend(tool.name for tool in live_task.tools)
            if any(hook.kind in INTERCEPTING_KINDS for hook in task.hooks):
                self._responder = Interceptor(tracer, live_task, task.hooks)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """An error in it ends the agent. The task is then cancelled, and the agent never told."""

        async def guarded() -> T:
            try:
                return await work
            except Exception as error:
                self._is_open = False
                self._interrupt(error)
                return await asyncio.Future[T]()  # until `close`

        task = self._work.spawn(guarded())
        task.add_done_callback(lambda _: work.close())  # in case it never began
        if not self._is_open:
            task.cancel()
        return task

    async def answer(self, request: pb.ModelRequest, relay: Relay | None = None) -> Answered:
        """After an InputError, the trace is as it was."""
        with self._clock.held():
            if self.tracer.engine_id == IDLE:
                request.recorded.role = "assistant"
            elif self.tracer.engine_id == SOLUTION and self._live_task:
                request.recorded.CopyFrom(await self._live_task.solve())
            return await self._responder.answer(request, relay)

    def history_to(self, reply: int) -> list[pb.Message]:
        """As the agent has it."""
        return self._responder.history_to(reply)

    async def call(self, call: pb.ToolCall) -> pb.ToolResult:
        if self._live_task and self._live_task.tools:
            result, trace = await self._live_task.call_tool(call), self.tracer.trace
            if result.is_error and not trace.tool_error:
                trace.tool_error = f"{call.name:.80}: {result.message.content:.400}"
            return result
        nothing = "Error: the task has no tools."
        message = pb.Message(role="tool", tool_call_id=call.id, content=nothing)
        return pb.ToolResult(message=message, is_error=True)

    async def close(self) -> None:
        self._is_open = False
        await self._work.close()
