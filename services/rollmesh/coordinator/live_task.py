"""The coordinator's end of an episode's task object, which does one thing at a time."""

import asyncio
from collections.abc import Sequence

from rollmesh import v1 as pb
from rollmesh.coordinator.clock import Pulse, StallMeter
from rollmesh.coordinator.jobs import Job
from rollmesh.coordinator.tracer import Tracer


class LiveTask:
    def __init__(
        self,
        job: Job[pb.TasksetInput, pb.TasksetOutput],
        tools: Sequence[pb.Tool],
        sandbox_pulses: Sequence[Pulse],
    ) -> None:
        self.tools, self.pulse = tools, job.link.pulse
        self.tracer: Tracer | None = None
        """Whose trace its hooks and tools are to see."""
        self._job, self._pulses = job, [self.pulse, *sandbox_pulses]
        self._turn = asyncio.Lock()
        self._latest: asyncio.Task[pb.TasksetOutput] | None = None

    async def intercept(self, moment: pb.Intercept) -> Sequence[pb.Intervention]:
        output = await self._ask(pb.TasksetInput(intercept=moment), "intercepted")
        return output.intercepted.interventions

    async def call_tool(self, call: pb.ToolCall) -> pb.ToolResult:
        meter = StallMeter(self._pulses)
        output = await self._ask(pb.TasksetInput(tool_call=call), "tool_result")
        if output.overran:
            meter.check(f"the tool {call.name!r} ran out of time")
        return output.tool_result

    async def solve(self) -> pb.Message:
        return (await self._ask(pb.TasksetInput(solve=True), "solution")).solution

    async def settle(self) -> None:
        """What an agent last asked goes on, even if it was cancelled."""
        settled = None
        while self._latest and self._latest is not settled:
            await asyncio.shield(settled := self._latest)

    async def finalize(self, tracer: Tracer) -> pb.HookOutcome:
        self.tracer = None
        return (await self._ask(pb.TasksetInput(finalize=tracer.whole()), "outcome")).outcome

    def close(self) -> None:
        if self._latest and not self._latest.cancel() and not self._latest.cancelled():
            self._latest.exception()  # or asyncio would log it as never retrieved

    async def _ask(self, question: pb.TasksetInput, answer: str) -> pb.TasksetOutput:
        async with self._turn:
            if self.tracer:
                question.news.CopyFrom(self.tracer.news())
            self._job.send(question)
            self._latest = asyncio.create_task(self._job.expect(answer))
            return await asyncio.shield(self._latest)
