"""What a `play` can order: an agent, a talk with one, and a sandbox to lend them."""

import asyncio
import copy
from collections.abc import Callable, Iterable
from contextlib import aclosing
from typing import Any

from rollmesh import v1 as pb
from rollmesh.coordinator import artifacts
from rollmesh.coordinator.clock import StallMeter
from rollmesh.coordinator.jobs import Job
from rollmesh.coordinator.seat import Seat
from rollmesh.coordinator.sitting import Sitting
from rollmesh.coordinator.stage import Stage
from rollmesh.coordinator.tracer import Tracer
from rollmesh.coordinator.workbench import Workbench, Workshop
from rollmesh.core.errors import Failed

PlayJob = Job[pb.TasksetInput, pb.TasksetOutput]
NOT_ASKED = "not_asked"


class Line:
    """The orders of one id, each of which is owed one report."""

    def __init__(self, job: PlayJob, id: int) -> None:
        self.id, self._job, self.pulse = id, job, job.link.pulse
        self.inbox: asyncio.Queue[pb.Order] = asyncio.Queue()
        self.is_over = False
        self.is_owed = True

    def report(self, **fields: Any) -> None:
        self.is_owed = False
        self._job.send(pb.TasksetInput(report=pb.Report(id=self.id, **fields)))

    async def listen(self) -> pb.Message | None:
        """What is said next, or None at the end."""
        order = await self.inbox.get()
        self.is_owed, self.is_over = True, order.end
        return None if order.end else order.say


class Loan:
    """A sandbox that outlasts the agents in it."""

    phase = pb.PHASE_SETUP

    def __init__(self, stage: Stage, line: Line, bench: Workbench, seats: Iterable[Seat]) -> None:
        self.bench = bench
        self._stage, self._line = stage, line
        self._last_in: Seat | None = None
        # Nothing says yet who will use it, and a program can be put in only at the start.
        self._host = next((s.harness for s in seats if s.harness.HasField("bundle")), None)

    async def run(self, files: Iterable[pb.Artifact] | None) -> None:
        async with aclosing(self.bench) as bench:
            with self._stage.timed("setup"):
                await bench.get_sandbox(for_setup=files is None, harness=self._host)
                await artifacts.restore(bench.sandbox, list(files or ()), self._stage.ledger.log)
            self._line.report(sandbox=bench.handle)
            self._restart_meter()
            self._check_blame(await self._line.inbox.get())
        self._line.report()

    def vacate(self, seat: Seat) -> None:
        """An agent that sat in it has ended."""
        self._last_in = seat
        self._restart_meter()

    def check_fits(self, harness: pb.HarnessDescription) -> None:
        if self._host and harness.HasField("bundle") and harness.bundle != self._host.bundle:
            raise Failed(
                pb.FAILURE_KIND_TASK,
                f"A sandbox holds one agent program, so {harness.harness.id!r} cannot share one "
                f"in a play that has {self._host.harness.id!r}. Give it a sandbox of its own.",
            )

    def _restart_meter(self) -> None:
        self._meter = StallMeter([self._line.pulse, *self.bench.pulses])

    def _check_blame(self, end: pb.Order) -> None:
        """The `play` is about to hold what befell the sandbox against the policy."""
        if end.overran:
            self._meter.check("a command ran out of time")
        if end.died and self._last_in and self._last_in.model.is_frozen:
            cause = f"The agent in the seat {self._last_in.name!r}, which is not the policy,"
            raise Failed(pb.FAILURE_KIND_SANDBOX, f"{cause} destroyed a shared sandbox.")


class SeatedWorkbench(Workbench):
    """Its task object is the one that the `play` holds."""

    def __init__(
        self, shop: Workshop, order: pb.SeatAgent, play: PlayJob, loan: Loan | None
    ) -> None:
        super().__init__(shop, order.task, order.seat)
        self._object, self._play, self.loan = order.object, play, loan

    @property
    def may_leave_notes(self) -> bool:
        return True

    async def open(self, harness: pb.HarnessDescription) -> None:
        if not self.loan:
            return await super().open(harness)
        self.loan.check_fits(harness)
        self.lease = self.loan.bench.lease
        await self.set_up()
        return await self.loan.bench.close_network()

    async def set_up(self) -> None:
        await self._go_live(self._object, self._play)


class Run(Sitting):
    def __init__(
        self, stage: Stage, seat: Seat, bench: SeatedWorkbench, trace_id: int, line: Line
    ) -> None:
        super().__init__(stage, seat, bench, trace_id)
        self.has_policy_spoken: Callable[[], bool] = bool
        """As another agent of the attempt."""
        self.is_policy = not seat.model.is_frozen
        self._line, self._loan = line, bench.loan

    async def run(self) -> None:
        await super().run()
        if self._loan:
            self._loan.vacate(self._seat)
        self._line.report(trace=self.trace)  # `finalize` was sent its nodes and calls

    def _begin(self) -> Tracer:
        tracer = super()._begin()
        tracer.has_policy_spoken = self.has_policy_spoken
        tracer.record(trace_started=self.trace)
        return tracer


class Talk(Run):
    def _check(self, task: pb.Task) -> None:
        """Its prompt is not known until the first thing is said."""

    async def _act(self, tracer: Tracer) -> None:
        self._line.report()
        if said := await self._line.listen():
            task = _opened_with(self.task, said)
            self._check_turn(task, pb.Message(role="user"))
            await self._run_agent(tracer, task, lambda reply: self._turn(tracer, task, reply))
        else:
            # It has nothing to train on, and its reward would only shift its seat's baseline.
            self.trace.stop_reason, self.trace.trainable = NOT_ASKED, False
        while not self._line.is_over:  # the agent has stopped first
            if self._line.is_owed:
                self._line.report(news=tracer.news())
            await self._line.listen()

    async def _turn(self, tracer: Tracer, task: pb.Task, reply: str) -> pb.Message | None:
        if self._line.is_over:
            return None
        self._line.report(news=tracer.news(), reply=reply)
        if (said := await self._line.listen()) and said.images:
            self._check_turn(task, said)
        return said

    def _check_turn(self, task: pb.Task, said: pb.Message) -> None:
        if self._seat.harness.invites:
            raise Failed(pb.FAILURE_KIND_TASK, "`talk` cannot reach an agent that runs elsewhere.")
        whole = copy.copy(task)
        whole.follow_ups.append(said)
        super()._check(whole)


def _opened_with(task: pb.Task, said: pb.Message) -> pb.Task:
    """Of a prompt that is replaced, only the system message stays."""
    if not said.role:
        return task
    opened = copy.copy(task)
    has_system = bool(task.prompt) and task.prompt[0].role == "system"
    del opened.prompt[has_system:], opened.follow_ups[:]
    opened.prompt.append(said)
    return opened
