"""One episode, from its first attempt to its one ending."""

import logging
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass

from rollmesh import v1 as pb
from rollmesh.coordinator import scores
from rollmesh.coordinator.agent import AgentRun
from rollmesh.coordinator.clock import Pulse, StallMeter
from rollmesh.coordinator.jobs import Job, Losses
from rollmesh.coordinator.ledger import Episode, Ledger
from rollmesh.coordinator.limits import effective_limits
from rollmesh.coordinator.model import Model
from rollmesh.coordinator.sandboxes import Lease
from rollmesh.coordinator.services import Services
from rollmesh.coordinator.tracer import Tracer
from rollmesh.core.errors import Failed
from rollmesh.core.hooks import SCORING_KINDS

logger = logging.getLogger(__name__)

LiveTask = Job[pb.TasksetInput, pb.TasksetOutput]


@dataclass(frozen=True)
class Stage:
    """What all episodes of a run share."""

    ledger: Ledger
    services: Services
    model: Model
    harness_needs_sandbox: bool


async def play(stage: Stage, episode: Episode) -> pb.EpisodeEnded:
    ledger, losses = stage.ledger, Losses()
    retries = ledger.run.config.retries
    queued = time.time() - episode.group.submitted_at
    while True:
        await ledger.log.room()
        ledger.start_attempt(episode)
        attempt = Attempt(stage, episode, losses, queued)
        try:
            return await attempt.run()
        except Failed as error:
            failed = error
        except Exception as error:
            logger.exception("Episode %s hit a bug", episode.id)
            failed = Failed(pb.FAILURE_KIND_INTERNAL, repr(error))
        if losses.forgive(failed):
            ledger.abandon(episode, failed.failure(attempt.phase), spend_retry=False)
        elif failed.kind in retries.kinds and episode.retries_spent < retries.episode:
            ledger.abandon(episode, failed.failure(attempt.phase), spend_retry=True)
        else:
            return attempt.ending(failed)
        await ledger.unpaused.wait()


class Attempt:
    def __init__(self, stage: Stage, episode: Episode, losses: Losses, queued: float) -> None:
        self.phase = pb.PHASE_SETUP
        self._stage, self._episode, self._losses = stage, episode, losses
        self._services, self._config = stage.services, stage.ledger.run.config
        self._task = episode.group.task
        self._hooks = {hook.kind for hook in self._task.hooks}
        self._limits = effective_limits(self._task.limits, self._config.limits)
        self._timing = pb.Timing(queued=queued)
        self._tracer: Tracer | None = None
        self._lease: Lease | None = None

    async def run(self) -> pb.EpisodeEnded:
        async with AsyncExitStack() as resources:
            with self._timed(pb.PHASE_SETUP, "setup"):
                await self._get_sandbox(resources)
                live_task = await self._set_up(resources)
            self._tracer = tracer = Tracer(
                self._stage.ledger, self._stage.model, self._episode, self._limits
            )
            with self._timed(pb.PHASE_AGENT, "model"):
                await self._run_agent(tracer)
            with self._timed(pb.PHASE_FINALIZE, "finalize"):
                finalized = await self._finalize(live_task, tracer)
            with self._timed(pb.PHASE_SCORING, "scoring"):
                if finalized:
                    await self._score(tracer)
                tracer.trace.reward = scores.total(tracer.trace)
        return self.ending()

    def ending(self, failed: Failed | None = None) -> pb.EpisodeEnded:
        traces = [self._tracer.trace] if self._tracer else []
        ended = pb.EpisodeEnded(traces=traces, timing=self._timing)
        if self._task.data_json != self._episode.group.task.data_json:
            ended.task_json = self._task.data_json
        if failed:
            ended.status = pb.STATUS_FAILED
            ended.failure.CopyFrom(failed.failure(self.phase))
        else:
            ended.status = pb.STATUS_SCORED
            ended.reward = sum(trace.reward for trace in traces) / len(traces)
        return ended

    @property
    def _sandbox(self) -> pb.Sandbox | None:
        return self._lease.handle if self._lease else None

    @property
    def _pulses(self) -> list[Pulse]:
        return [self._lease.pulse] if self._lease else []

    async def _get_sandbox(self, resources: AsyncExitStack) -> None:
        if self._stage.harness_needs_sandbox or needs_sandbox(self._task):
            owner = f"{self._stage.ledger.run.id}/{self._episode.id}"
            request = pb.CreateSandboxRequest(
                runtime=self._config.runtime, image=self._task.image, owner=owner
            )
            lease = self._services.sandboxes.lease(request, self._limits.outage_seconds)
            self._lease = await resources.enter_async_context(lease)

    async def _set_up(self, resources: AsyncExitStack) -> LiveTask | None:
        if not self._hooks & {pb.HOOK_KIND_SETUP, pb.HOOK_KIND_FINALIZE}:
            return None
        limits = self._limits
        setup = pb.SetupTask(
            task=self._task, sandbox=self._sandbox, hook_seconds=limits.hook_seconds
        )
        job = await resources.enter_async_context(
            self._services.taskset.open(
                pb.TasksetInput(setup=setup), limits.outage_seconds, alone=self._losses.alone
            )
        )
        self._task = (await job.expect("outcome")).outcome.task
        self._limits = effective_limits(self._task.limits, self._config.limits)
        return job

    async def _run_agent(self, tracer: Tracer) -> None:
        start = pb.StartAgent(
            harness=self._config.harness, prompt=self._task.prompt, sandbox=self._sandbox
        )
        async with self._services.harness.open(
            pb.HarnessInput(start=start), self._limits.outage_seconds, alone=self._losses.alone
        ) as job:
            agent = AgentRun(job, tracer, self._limits.seconds, self._pulses)
            try:
                await agent.run()
            finally:
                self._timing.agent = agent.clock.used
                self._timing.model = -agent.clock.used  # the phase's time is added to it

    async def _finalize(self, live_task: LiveTask | None, tracer: Tracer) -> bool:
        """False if the policy kept it from finishing, which leaves nothing for rewards to read."""
        if not live_task or pb.HOOK_KIND_FINALIZE not in self._hooks:
            return True
        meter = StallMeter([live_task.link.pulse, *self._pulses])
        live_task.send(pb.TasksetInput(finalize=tracer.whole()))
        outcome = (await live_task.expect("outcome")).outcome
        self._task, trace = outcome.task, tracer.trace
        trace.info_json = outcome.info_json
        if outcome.floored:
            floor = pb.Score(name="finalize", value=self._task.floor, weight=1, floored=True)
            floor.error = outcome.floored
            scores.check_floor(floor, meter)
            trace.scores.append(floor)
        else:
            trace.scores.extend(outcome.scores)
        return not outcome.floored

    async def _score(self, tracer: Tracer) -> None:
        if not self._hooks & SCORING_KINDS:
            return None
        trace, limits = tracer.trace, self._limits
        request = pb.ScoringInput(
            task=self._task,
            trace=tracer.whole(),
            sandbox=self._sandbox,
            seconds=limits.scoring_seconds,
        )
        recorded = len(trace.scores)
        while True:
            try:
                async with self._services.scoring.open(
                    request, limits.outage_seconds, alone=self._losses.alone
                ) as job:
                    return await scores.collect(job, self._task, trace, self._pulses)
            except Failed as failed:
                # Only scoring need be done again, unless it may have changed the sandbox.
                if needs_sandbox(self._task) or not self._losses.forgive(failed):
                    raise
                del trace.scores[recorded:]

    @contextmanager
    def _timed(self, phase: pb.Phase, field: str) -> Iterator[None]:
        self.phase, began = phase, time.monotonic()
        try:
            yield
        finally:
            seconds = getattr(self._timing, field) + time.monotonic() - began
            setattr(self._timing, field, seconds)


def needs_sandbox(task: pb.Task) -> bool:
    return any(hook.uses_sandbox for hook in task.hooks)
