"""The steps that an attempt and a rescoring share: a sandbox, the task's setup, and scoring."""

import math
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from rollmesh import v1 as pb
from rollmesh.coordinator import artifacts, scores
from rollmesh.coordinator.clock import Pulse
from rollmesh.coordinator.engines.replay import SOLUTION
from rollmesh.coordinator.jobs import Job, Losses
from rollmesh.coordinator.judge import Judging
from rollmesh.coordinator.limits import effective_limits
from rollmesh.coordinator.live_task import LiveTask
from rollmesh.coordinator.log import Log
from rollmesh.coordinator.model import Model
from rollmesh.coordinator.sandboxes import Lease
from rollmesh.coordinator.services import Services
from rollmesh.core.errors import Failed
from rollmesh.core.hooks import NOT_LIVE_KINDS, SCORING_KINDS
from rollmesh.core.specs import effective_spec, needs_sandbox, scores_in_sandbox
from rollmesh.rpc.sandbox import Sandbox

_LEAVE_NO_NOTES = {pb.HOOK_KIND_SETUP, *NOT_LIVE_KINDS}


@dataclass(frozen=True)
class Workshop:
    """What the workbenches of one episode share."""

    services: Services
    config: pb.RunConfig
    judge: Model | None
    owner: str
    losses: Losses


class Workbench:
    """One task with its sandbox and its live object, both of which last until `aclose`."""

    def __init__(self, shop: Workshop, task: pb.Task, seat: str = "") -> None:
        self.task = task
        self.live_task: LiveTask | None = None
        self.lease: Lease | None = None
        self.is_second: Callable[[], bool] = bool
        """Whether its episode holds another sandbox, and so must not wait for ever for this one."""
        self._services, self._config, self._losses = shop.services, shop.config, shop.losses
        self._owner, self._seat = shop.owner, seat
        self._is_solving = shop.config.model.engine == SOLUTION
        self._has_setup_network = False
        self._resources = AsyncExitStack()
        self.judging = Judging(shop.judge, self.limits, shop.owner)

    @property
    def limits(self) -> pb.Limits:
        seat = self._config.seats.get(self._seat)
        return effective_limits(
            self.task.limits, self._config.limits, *[seat.limits] if seat else ()
        )

    @property
    def may_leave_notes(self) -> bool:
        """Whether the live object may change after its `setup`."""
        return any(hook.kind not in _LEAVE_NO_NOTES for hook in self.task.hooks)

    @property
    def handle(self) -> pb.Sandbox | None:
        return self.lease.handle if self.lease else None

    @property
    def sandbox(self) -> Sandbox:
        if not self.lease:
            late = "A hook asked for a patch or artifacts, but the task has no sandbox."
            raise Failed(pb.FAILURE_KIND_TASK, f"{late} Set them when the task is made.")
        return Sandbox(self.lease.handle)

    @property
    def pulses(self) -> list[Pulse]:
        return [self.lease.runtime.pulse] if self.lease else []

    async def aclose(self) -> None:
        self.lease = self.live_task = None
        await self._resources.aclose()
        await self.judging.aclose()

    async def open(self, harness: pb.HarnessDescription) -> None:
        """Makes it ready for an agent."""
        if harness.needs_sandbox or needs_sandbox(self.task, solving=self._is_solving):
            await self.get_sandbox(for_setup=True, harness=harness)
        await self.set_up()

    async def get_sandbox(
        self, *, for_setup: bool, harness: pb.HarnessDescription | None = None
    ) -> None:
        spec = effective_spec(self.task.sandbox, self._config.sandbox)
        self._has_setup_network = for_setup and self._setup_uses_sandbox
        if not self._has_setup_network:
            spec.ClearField("setup_network")
        elif not spec.setup_network:
            spec.setup_network.append("open")
        if harness and spec.memory_mb:
            spec.memory_mb = min(spec.memory_mb + harness.memory_mb, 2**32 - 1)
        bundle = harness.bundle if harness and harness.HasField("bundle") else None
        request = pb.CreateSandboxRequest(
            runtime=self._config.runtime,
            image=self.task.image,
            owner=self._owner,
            spec=spec,
            bundle=bundle,
            sidecars=self.task.sidecars,
            fixed=self._config.sandbox,
        )
        build = self.task.build if self.task.HasField("build") else None
        patience = self.limits.outage_seconds
        room_seconds = patience if self.is_second() else math.inf
        lease = self._services.sandboxes.lease(request, build, patience, room_seconds)
        self.lease = await self._resources.enter_async_context(lease)

    async def set_up(self) -> None:
        if self._is_solving or any(hook.kind not in NOT_LIVE_KINDS for hook in self.task.hooks):
            await self._go_live()

    async def close_network(self) -> None:
        """Takes away what only `setup` may reach."""
        if self.lease and self._has_setup_network:
            network = effective_spec(self.task.sandbox, self._config.sandbox).network
            await self.lease.set_network(network)
            self._has_setup_network = False

    async def move_to_clean_sandbox(self, trace: pb.Trace, log: Log) -> None:
        """With no sandbox at all, if the policy kept an artifact from being stored."""
        trace.clean_grading = True
        await self.aclose()  # first, or a full runtime would wait for itself
        if scores_in_sandbox(self.task) and not artifacts.first_error(trace.artifacts):
            await self.get_sandbox(for_setup=False)
            await artifacts.restore(self.sandbox, trace.artifacts, log)

    async def score(self, whole: pb.Trace, trace: pb.Trace) -> None:
        """Adds the scores to `trace`. `whole` is the same trace with its nodes and calls."""
        if not any(hook.kind in SCORING_KINDS for hook in self.task.hooks):
            return None
        request = pb.ScoringInput(
            task=self.task, trace=whole, sandbox=self.handle, seconds=self.limits.scoring_seconds
        )
        request.no_sandbox = "" if self.lease else artifacts.first_error(trace.artifacts)
        recorded = len(trace.scores)
        while True:
            try:
                async with self._services.scoring.open(
                    request, self.limits.outage_seconds, alone=self._losses.alone
                ) as job:
                    self.judging.serve(job)
                    return await scores.collect(job, self.task, trace, self.pulses)
            except Failed as failed:
                # Only scoring need be done again, unless it may have changed the sandbox.
                if scores_in_sandbox(self.task) or not self._losses.forgive(failed):
                    raise
                del trace.scores[recorded:]

    async def _go_live(self, object: int = 0, beside: Job[Any, Any] | None = None) -> None:
        limits = self.limits
        setup = pb.SetupTask(task=self.task, sandbox=self.handle, object=object, seat=self._seat)
        setup.hook_seconds = limits.hook_seconds
        opening = self._services.taskset.open(
            pb.TasksetInput(setup=setup),
            limits.outage_seconds,
            alone=self._losses.alone,
            beside=beside,
        )
        job = await self._resources.enter_async_context(opening)
        self.judging.serve(job)
        outcome = (await job.expect("outcome")).outcome
        self.task, self.live_task = outcome.task, LiveTask(job, outcome.tools, self.pulses)
        self._resources.callback(self.live_task.close)
        await self.close_network()

    @property
    def _setup_uses_sandbox(self) -> bool:
        return any(h.kind == pb.HOOK_KIND_SETUP and h.uses_sandbox for h in self.task.hooks)
