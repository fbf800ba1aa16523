"""An attempt at a task that has a `play`, whose orders it carries out."""

import copy
from collections.abc import Coroutine
from contextlib import AsyncExitStack, aclosing
from typing import Any

from rollmesh import v1 as pb
from rollmesh.coordinator import scores
from rollmesh.coordinator.judge import Judging
from rollmesh.coordinator.limits import effective_limits
from rollmesh.coordinator.parts import Line, Loan, PlayJob, Run, SeatedWorkbench, Talk
from rollmesh.coordinator.seat import Seat
from rollmesh.coordinator.stage import Stage
from rollmesh.coordinator.workbench import Workbench
from rollmesh.core.background import Background
from rollmesh.core.errors import Failed, InputError
from rollmesh.core.trace import is_floored


class Director:
    """If any part fails, so does the attempt. A `play` that saw that could make a reward of it."""

    _job: PlayJob
    _seats: dict[str, Seat]

    def __init__(self, stage: Stage) -> None:
        self.phase = pb.PHASE_PLAY
        self.task = stage.episode.group.task
        self._stage, self._shop = stage, stage.workshop
        self._limits = effective_limits(self.task.limits, stage.ledger.run.config.limits)
        self._judging = Judging(stage.seats.judge, self._limits, self._shop.owner)
        self._parts = Background()
        self._lines: dict[int, Line] = {}
        self._loans: dict[int, Loan] = {}
        self._sittings: list[Run] = []
        self._lasting: list[Workbench] = []
        """Those whose sandboxes stay until the `play` lets them go."""
        self._failure: Exception | None = None
        self._failed_in = pb.PHASE_PLAY

    def traces(self) -> list[pb.Trace]:
        traces = []
        for sitting in self._sittings:
            for trace in map(copy.copy, sitting.traces()):
                if sitting.task.minted or sitting.task.data_json != self.task.data_json:
                    trace.task_json = sitting.task.data_json
                trace.task_class = sitting.task.class_name if sitting.task.minted else ""
                traces.append(trace)
        for trace in traces[:1]:
            trace.judge_calls.extend(self._judging.calls)
        return traces

    async def run(self) -> None:
        self._seats = await self._stage.seats.of(self.task)
        request = pb.SetupTask(task=self.task, hook_seconds=self._limits.hook_seconds)
        opening = self._stage.services.taskset.open(
            pb.TasksetInput(play=request),
            self._limits.outage_seconds,
            alone=self._shop.losses.alone,
        )
        async with AsyncExitStack() as held:
            self._job = await held.enter_async_context(opening)
            await held.enter_async_context(aclosing(self._judging))
            held.push_async_callback(self._parts.close)
            self._judging.serve(self._job)
            self._job.divert("order", self._take)
            try:
                played = (await self._job.expect("played")).played
            except Exception as error:
                self.phase = self._failed_in if error is self._failure else pb.PHASE_PLAY
                raise
        self.task = played.task
        for left in played.traces:
            _take_in(self._sittings[left.id - 1], left, played.floored)

    def _take(self, order: pb.Order) -> None:
        if order.id in self._lines:
            return self._lines[order.id].inbox.put_nowait(order)
        line = self._lines[order.id] = Line(self._job, order.id)
        return (
            self._lend(line, order.lend) if order.HasField("lend") else self._seat(line, order.seat)
        )

    def _seat(self, line: Line, order: pb.SeatAgent) -> None:
        try:
            self._stage.seats.check_judge(order.task)
        except InputError as error:
            raise Failed(pb.FAILURE_KIND_TASK, str(error)) from None
        bench = SeatedWorkbench(self._shop, order, self._job, self._loans.get(order.sandbox))
        bench.is_second = self._holds_a_sandbox
        kind, trace_id = Talk if order.talk else Run, len(self._sittings) + 1
        sitting = kind(self._stage, self._seats[order.seat], bench, trace_id, line)
        sitting.has_policy_spoken = self._has_policy_spoken
        self._sittings.append(sitting)
        self._lasting += [bench] * order.talk
        self._start(sitting, sitting.run())

    def _lend(self, line: Line, order: pb.LendSandbox) -> None:
        bench = Workbench(self._shop, order.task)
        bench.is_second = self._holds_a_sandbox
        seats = () if order.task.unattended else self._seats.values()
        loan = self._loans[line.id] = Loan(self._stage, line, bench, seats)
        self._lasting.append(bench)
        source = self._sittings[order.artifacts_of - 1].trace if order.artifacts_of else None
        self._start(loan, loan.run(source.artifacts if source else None))

    def _has_policy_spoken(self) -> bool:
        return any(each.is_policy and each.trace.usage.calls for each in self._sittings)

    def _holds_a_sandbox(self) -> bool:
        return any(bench.handle for bench in self._lasting)

    def _start(self, part: Run | Loan, work: Coroutine[Any, Any, None]) -> None:
        async def guarded() -> None:
            try:
                await work
            except Exception as error:
                if not self._failure:
                    self._failure, self._failed_in = error, part.phase
                self._job.interrupt(error)

        self._parts.spawn(guarded()).add_done_callback(lambda _: work.close())  # if it never began


def _take_in(sitting: Run, left: pb.Trace, floored: str) -> None:
    """Adds what `play` did to a trace after it was scored."""
    trace = sitting.trace
    trace.info_json = left.info_json
    trace.truncated |= left.truncated
    if is_floored(trace):
        return
    if floored and sitting.is_policy:
        given = [scores.floor("play", sitting.task, floored)]
    else:
        given = [*(copy.copy(s) for s in trace.scores if not s.recorded), *left.scores]
    del trace.scores[:]
    trace.scores.extend(given)
