"""Running one agent on the harness service until it finishes or reaches a limit."""

from contextlib import suppress

from rollmesh import v1 as pb
from rollmesh.coordinator.clock import AgentClock, Pulse
from rollmesh.coordinator.jobs import Job
from rollmesh.coordinator.limits import LimitReached
from rollmesh.coordinator.tracer import Tracer
from rollmesh.core.background import Background
from rollmesh.core.errors import Failed

HarnessJob = Job[pb.HarnessInput, pb.HarnessOutput]


class AgentRun:
    def __init__(
        self, job: HarnessJob, tracer: Tracer, seconds: float, pulses: list[Pulse]
    ) -> None:
        self.clock = AgentClock(seconds, lambda: job.interrupt(LimitReached("time_limit")))
        self._job, self._tracer, self._pulses = job, tracer, pulses
        self._calls = Background()

    async def run(self) -> None:
        """Leaves the stop reason in the trace."""
        trace = self._tracer.trace
        try:
            finished = await self._serve()
        except LimitReached as limit:
            trace.stop_reason, trace.truncated = str(limit), True
            await self._halt()
        else:
            if not trace.usage.calls:
                idle = "The harness finished without a reply from the model. Is an `await` missing?"
                raise Failed(pb.FAILURE_KIND_HARNESS, idle)
            trace.truncated = bool(self._tracer.cut_off_by) and not finished.sandbox_died
            ending = "sandbox_died" if finished.sandbox_died else self._tracer.cut_off_by
            trace.stop_reason = ending or "completed"

    async def _serve(self) -> pb.AgentFinished:
        await self._job.expect("started")
        self.clock.start([self._job.link.pulse, *self._pulses])
        try:
            while output := await self._job.receive():
                if output.HasField("finished"):
                    return output.finished
                self._calls.spawn(self._answer(output.request))
        finally:
            self.clock.stop()
            await self._calls.close()
        raise Failed(pb.FAILURE_KIND_HARNESS, "The harness ended its job without finishing.")

    async def _answer(self, request: pb.ModelRequest) -> None:
        try:
            with self.clock.held():
                self._job.send(pb.HarnessInput(reply=await self._tracer.answer(request)))
        except Exception as error:
            self._job.interrupt(error)

    async def _halt(self) -> None:
        """Scoring must not begin while the agent can still change its sandbox."""
        self._job.cancel()
        while True:
            with suppress(LimitReached):  # parallel calls may each have reached it
                if await self._job.receive() is None:
                    return
