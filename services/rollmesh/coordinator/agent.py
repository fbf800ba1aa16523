"""Running one agent on the harness service until it finishes, or is stopped."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress

from rollmesh import v1 as pb
from rollmesh.coordinator.clock import AgentClock
from rollmesh.coordinator.desk import Desk
from rollmesh.coordinator.gateway.visit import Visit
from rollmesh.coordinator.jobs import Job
from rollmesh.coordinator.limits import LimitReached, Stopped
from rollmesh.coordinator.services import Services
from rollmesh.coordinator.tracer import Tracer
from rollmesh.coordinator.workbench import Workbench
from rollmesh.core.errors import Failed, InputError

User = Callable[[str], Awaitable[pb.Message | None]]
"""Is given the agent's reply, and says what comes next, if anything."""


class _Left(Exception):
    """An agent that runs elsewhere has said that it is done."""


class AgentRun:
    _job: Job[pb.HarnessInput, pb.HarnessOutput]

    def __init__(
        self,
        services: Services,
        harness: pb.HarnessDescription,
        bench: Workbench,
        tracer: Tracer,
        user: User | None,
    ) -> None:
        self._services, self._harness, self._bench = services, harness, bench
        self._tracer, self._user, self._limits = tracer, user, bench.limits
        self.seconds_between_turns = 0.0
        self.clock = AgentClock(
            self._limits.seconds, lambda: self._interrupt(LimitReached("time_limit"))
        )
        self._desk = Desk(tracer, bench.task, bench.live_task, self.clock, self._interrupt)
        self._visit: Visit | None = None
        bench.judging.waiting = self.clock.held

    async def run(self, task: pb.Task, *, alone: bool) -> None:
        """Leaves the stop reason in the trace."""
        trace, start = self._tracer.trace, await self._start(task)
        async with AsyncExitStack() as held:
            if self._harness.uses_gateway:
                leave = functools.partial(self._interrupt, _Left())
                self._visit = Visit(self._desk, start, self._harness, leave)
                held.enter_context(self._services.gateway.admit(self._visit))
            first, patience = pb.HarnessInput(start=start), self._limits.outage_seconds
            opening = self._services.harness.open(first, patience, alone=alone)
            self._job = await held.enter_async_context(opening)
            try:
                self._finish(await self._serve())
            except _Left:
                self._finish(pb.AgentFinished())
            except Stopped as stop:
                trace.stop_reason, trace.truncated = str(stop), isinstance(stop, LimitReached)
                await self._halt()
        if self._visit and trace.stop_reason == "time_limit":
            if self._visit.was_turned_away:
                raise self._blame("The agent's time ran out after that.")
            if not trace.usage.calls:
                raise self._blame("The agent's time ran out before it asked the model.")
        if self._bench.live_task:
            await self._bench.live_task.settle()  # a tool may still be changing the sandbox

    async def _start(self, task: pb.Task) -> pb.StartAgent:
        bench = self._bench
        return pb.StartAgent(
            harness=self._harness.harness,
            prompt=task.prompt,
            sandbox=bench.handle,
            tools=[*task.recorded_tools, *(bench.live_task.tools if bench.live_task else ())],
            follow_ups=task.follow_ups,
            open_ended=self._user is not None,
            skills=task.skills,
            model=self._tracer.model_name,
            context=await self._tracer.context() if self._harness.needs_sandbox else 0,
        )

    async def _serve(self) -> pb.AgentFinished:
        try:
            await self._job.expect("started")
            if self._visit and self._visit.is_guest:
                self._desk.spawn(self._await_guest(self._visit))
            else:
                self._start_clock()
            while output := await self._job.receive():
                if output.HasField("finished"):
                    return output.finished
                self._desk.spawn(self._answer(output))
        finally:
            await self._desk.close()
            self.clock.stop()
            self._mark_final_reply()
        raise Failed(pb.FAILURE_KIND_HARNESS, "The harness ended its job without finishing.")

    def _mark_final_reply(self) -> None:
        if self._visit:
            self._tracer.trace.final_node = self._tracer.graph.reply_before_side_requests()

    def _start_clock(self) -> None:
        self.clock.start([self._job.link.pulse, *self._bench.pulses, *self._desk.pulses])

    async def _await_guest(self, visit: Visit) -> None:
        self._tracer.record(invitation=pb.Invitation(base_url=visit.base_url, key=visit.key))
        try:
            await asyncio.wait_for(visit.arrived.wait(), self._limits.outage_seconds)
        except TimeoutError:
            waited = f"{self._limits.outage_seconds:g} s (limits.outage_seconds)"
            raise Failed(pb.FAILURE_KIND_OUTAGE, f"No agent joined within {waited}.") from None
        self._start_clock()

    async def _answer(self, output: pb.HarnessOutput) -> None:
        if output.HasField("turn_request"):
            turn = pb.TurnReply(id=output.turn_request.id, message=await self._next_turn())
            return self._job.send(pb.HarnessInput(turn_reply=turn))
        if output.HasField("tool_request"):
            id, result = output.tool_request.id, await self._desk.call(output.tool_request.call)
            return self._job.send(pb.HarnessInput(tool_reply=pb.ToolReply(id=id, result=result)))
        try:
            reply = (await self._desk.answer(output.request)).reply
        except InputError as error:
            reply = pb.ModelReply(rejection=str(error))
        reply.id = output.request.id
        return self._job.send(pb.HarnessInput(reply=reply))

    async def _next_turn(self) -> pb.Message | None:
        if not (self._user and self._bench.live_task and self._tracer.calls):
            return None
        began = time.monotonic()
        with self.clock.held():
            await self._bench.live_task.settle()  # or the news might overtake what a hook was sent
            self._mark_final_reply()
            reply = self._tracer.trace.final_node or len(self._tracer.graph.vertices)
            said = await self._user(self._desk.history_to(reply)[-1].content)
        self.seconds_between_turns += time.monotonic() - began
        return said

    def _finish(self, finished: pb.AgentFinished) -> None:
        """An agent's own error is not the policy's doing, unless something shows that it is."""
        trace, cut_off_by = self._tracer.trace, self._tracer.cut_off_by
        idle = "The harness finished without a reply from the model. Is an `await` missing?"
        if not trace.usage.calls:
            silent = "The agent ended without a reply from the model." if self._visit else idle
            raise self._blame(finished.error or silent)
        if finished.error and not (finished.stop_reason or cut_off_by):
            raise self._blame(finished.error)
        if self._visit and self._visit.was_turned_away:
            raise self._blame("The agent gave up in the middle of its work.")
        ending = "sandbox_died" if finished.sandbox_died else cut_off_by or finished.stop_reason
        trace.stop_reason = ending or "completed"
        trace.truncated, trace.agent_error = trace.stop_reason == cut_off_by, finished.error
        if finished.HasField("answer"):
            trace.answer = finished.answer

    def _blame(self, message: str) -> Failed:
        if self._visit and self._visit.refusal:
            message = f"The gateway refused a request: {self._visit.refusal} {message}"
        return Failed(pb.FAILURE_KIND_HARNESS, message)

    def _interrupt(self, error: Exception) -> None:
        self._job.interrupt(error)

    async def _halt(self) -> None:
        """Scoring must not begin while the agent can still change its sandbox."""
        self._job.cancel()
        while True:
            with suppress(Stopped, _Left):  # parallel calls may each have reached a limit
                if await self._job.receive() is None:
                    return
