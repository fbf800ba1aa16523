"""One agent on one task, from its setup to its scores. Without `play`, that is a whole attempt."""

import functools
import json
from contextlib import AbstractContextManager, aclosing

from rollmesh import v1 as pb
from rollmesh.coordinator import artifacts, patch, scores
from rollmesh.coordinator.agent import AgentRun, User
from rollmesh.coordinator.clock import StallMeter
from rollmesh.coordinator.seat import Seat
from rollmesh.coordinator.stage import Stage
from rollmesh.coordinator.tracer import Tracer
from rollmesh.coordinator.workbench import Workbench
from rollmesh.core.errors import Failed, InputError


class Sitting:
    def __init__(self, stage: Stage, seat: Seat, bench: Workbench, trace_id: int = 1) -> None:
        self.phase = pb.PHASE_SETUP
        self.trace = pb.Trace(
            id=trace_id,
            seat=seat.name,
            trainable=seat.trainable,
            model=seat.model.settings.name,
            harness=seat.harness.harness.id,
        )
        self._stage, self._seat, self._bench = stage, seat, bench
        self._has_begun = False

    @property
    def task(self) -> pb.Task:
        return self._bench.task

    def traces(self) -> list[pb.Trace]:
        """Its own, once its setup is done."""
        del self.trace.judge_calls[:]
        self.trace.judge_calls.extend(self._bench.judging.calls)
        return [self.trace] if self._has_begun else []

    async def run(self) -> None:
        async with aclosing(self._bench) as bench:
            with self._timed(pb.PHASE_SETUP, "setup"):
                self._seat = await self._stage.seats.suited_to(self.task, self._seat)
                self.trace.harness = self._seat.harness.harness.id
                await bench.open(self._seat.harness)
                base = await self._note_base()
            tracer = self._begin()
            self.phase = pb.PHASE_AGENT
            await self._act(tracer)
            with self._timed(pb.PHASE_FINALIZE, "finalize"):
                await self._capture_patch(base)
                finalized = await self._finalize(tracer)
                await self._collect_artifacts()
            with self._timed(pb.PHASE_SCORING, "scoring"):
                if finalized and bench.task.clean_grading:
                    await bench.move_to_clean_sandbox(self.trace, self._stage.ledger.log)
                if finalized:
                    await bench.score(tracer.whole(), self.trace)
                scores.check_rewards(self.trace)

    def _begin(self) -> Tracer:
        if self._bench.live_task:
            self._check(self.task)  # again, since `setup` may have changed the prompt
        self._has_begun = True
        stage = self._stage
        return Tracer(stage.ledger, self._seat, stage.episode, self._bench.limits, self.trace)

    def _check(self, task: pb.Task) -> None:
        try:
            self._seat.check(task)
        except InputError as error:
            raise Failed(pb.FAILURE_KIND_TASK, str(error)) from None

    async def _act(self, tracer: Tracer) -> None:
        await self._run_agent(tracer, self.task)

    async def _run_agent(self, tracer: Tracer, task: pb.Task, user: User | None = None) -> None:
        stage = self._stage
        agent = AgentRun(stage.services, self._seat.harness, self._bench, tracer, user)
        try:
            with stage.timed("model"):
                await agent.run(task, alone=stage.losses.alone)
        finally:
            stage.timing.agent += agent.clock.used
            stage.timing.model -= agent.clock.used + agent.seconds_between_turns

    async def _note_base(self) -> patch.Base | None:
        bench = self._bench
        if not bench.task.HasField("patch"):
            return None
        meter = StallMeter(bench.pulses)
        base = await patch.note_base(bench.sandbox, bench.task.patch, bench.limits.hook_seconds)
        if base.error:
            meter.check("the base of the patch could not be noted")
        return base

    async def _capture_patch(self, base: patch.Base | None) -> None:
        if base:
            meter = StallMeter(self._bench.pulses)
            info = await patch.capture(self._bench.sandbox, base, self._bench.limits.hook_seconds)
            if "patch_error" in info:
                meter.check("the patch could not be captured")
            self.trace.info_json = json.dumps(info)

    async def _finalize(self, tracer: Tracer) -> bool:
        """False if the policy kept it from finishing, which leaves nothing for rewards to read."""
        bench, live_task = self._bench, self._bench.live_task
        if not live_task or not bench.may_leave_notes:
            return True
        meter = StallMeter([live_task.pulse, *bench.pulses])
        outcome = await live_task.finalize(tracer)
        bench.task, self.trace.info_json = outcome.task, outcome.info_json
        if outcome.floored:
            floor = scores.floor("finalize", bench.task, outcome.floored)
            scores.check_floor(floor, meter)
            self.trace.scores.append(floor)
        else:
            self.trace.scores.extend(outcome.scores)
        return not outcome.floored

    async def _collect_artifacts(self) -> None:
        bench, keep = self._bench, functools.partial(self._stage.ledger.keep, self._stage.episode)
        if paths := bench.task.artifacts:
            meter = StallMeter(bench.pulses)
            kept = await artifacts.collect(bench.sandbox, paths, bench.limits, keep, meter)
            self.trace.artifacts.extend(kept)

    def _timed(self, phase: pb.Phase, field: str) -> AbstractContextManager[None]:
        self.phase = phase
        return self._stage.timed(field)
