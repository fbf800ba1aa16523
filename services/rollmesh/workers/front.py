"""The gRPC side of a supervised service: streams of jobs in, their items back out."""

import asyncio
import functools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace
from typing import Any

import grpc

from rollmesh import v1 as pb
from rollmesh.core.background import running
from rollmesh.core.errors import Failed
from rollmesh.rpc import metrics
from rollmesh.rpc.drain import Drain
from rollmesh.rpc.jobs import HEARTBEAT_SECONDS, RESOURCE_EXHAUSTED, Inbox, JobService, Outbox
from rollmesh.rpc.serve import Listener, serving
from rollmesh.rpc.status import Context, refusing
from rollmesh.workers.supervisor import Job, Placement, Pool, Supervisor

# A quiet coordinator is pinged after this long, and has as long again to answer. A frozen one
# closes no connection, and would otherwise keep its jobs for hours.
KEEPALIVE_SECONDS = 30


@asynccontextmanager
async def serve_jobs(
    service: JobService[Any, Any],
    worker_module: str,
    listener: Listener,
    pool: Pool,
    place: Callable[[Any], Placement] = lambda item: Placement.SHARED,
) -> AsyncIterator[str]:
    """`place` says, from a job's first item, what kind of worker it needs."""
    supervisor = Supervisor(worker_module, pool)
    listener.drain.is_idle = lambda: supervisor.is_idle
    metrics.CAPACITY.labels("jobs").set(pool.capacity)
    metrics.IN_USE.labels("jobs").set_function(lambda: pool.capacity - supervisor.free_capacity)
    metrics.IN_USE.labels("workers").set_function(lambda: supervisor.worker_count)

    async def handle(requests: AsyncIterator[Any], context: Context) -> None:
        await _Stream(service, supervisor, place, listener.drain).serve(requests, context)

    name, servicer = f"{service.name.title()}Service", SimpleNamespace(**{service.method: handle})
    waits = ("keepalive_time", "keepalive_timeout", "http2.ping_timeout")
    keepalive = [(f"grpc.{wait}_ms", 1000 * KEEPALIVE_SECONDS) for wait in waits]
    async with (
        running(supervisor.run()),
        serving(name, service.register, servicer, listener, keepalive) as address,
    ):
        yield address


class _Stream:
    def __init__(
        self,
        service: JobService[Any, Any],
        supervisor: Supervisor,
        place: Callable[[Any], Placement],
        drain: Drain,
    ) -> None:
        self._service = service
        self._supervisor = supervisor
        self._place = place
        self._drain = drain
        self._outbox = Outbox(service.response)
        self._jobs: dict[int, Job] = {}

    async def serve(self, requests: AsyncIterator[Any], context: Context) -> None:
        inbox = Inbox(self._service.input)
        # Left to a first write that is then cancelled, they would make a refusal fail to be sent.
        with suppress(grpc.aio.BaseError):
            await context.send_initial_metadata(())
        try:
            async with refusing(context), running(self._write(context)), running(self._beat()):
                async for request in requests:
                    for item in inbox.items(request):
                        self._accept(item)
        finally:
            for id in list(self._jobs):
                self._accept(self._service.input(job=pb.JobControl(id=id, cancel=True)))

    @property
    def _free_capacity(self) -> int:
        return 0 if self._drain.begun.is_set() else self._supervisor.free_capacity

    async def _write(self, context: Context) -> None:
        with suppress(grpc.aio.BaseError):  # the coordinator has gone, as the reader will find
            while True:
                for response in await self._outbox.take():
                    response.free_capacity = self._free_capacity
                    response.stalled_seconds = self._supervisor.stalled_seconds
                    await context.write(response)

    async def _beat(self) -> None:
        while True:
            self._outbox.beat()
            await asyncio.sleep(HEARTBEAT_SECONDS)

    def _accept(self, item: Any) -> None:
        control: pb.JobControl = item.job
        if job := self._jobs.get(control.id):
            pass_on = self._supervisor.cancel if control.cancel else self._supervisor.send
            pass_on(job, item.SerializeToString())
        elif control.open and control.beside:
            if host := self._jobs.get(control.beside):
                self._open(item, Placement.SHARED, host)
            else:
                lost = Failed(pb.FAILURE_KIND_LOST, "The job that it belongs beside has ended.")
                self._end(control.id, lost)
        elif control.open and self._free_capacity <= 0:
            status = pb.JobStatus(id=control.id, ended=True, refusal=RESOURCE_EXHAUSTED)
            self._outbox.put(self._service.output(job=status))
        elif control.open:
            placement = self._place(item)
            isolate = control.alone and placement is Placement.SHARED
            self._open(item, Placement.EXCLUSIVE if isolate else placement)

    def _open(self, item: Any, placement: Placement, host: Job | None = None) -> None:
        job = self._jobs[item.job.id] = Job(
            deliver=functools.partial(self._deliver, item.job.id),
            end=functools.partial(self._end, item.job.id),
            placement=placement,
            on_trial=item.job.alone,
            host=host,
            environment=item.job.environment.SerializeToString(),
        )
        self._supervisor.open(job, item.SerializeToString())

    def _deliver(self, id: int, payload: bytes) -> None:
        item = self._service.output.FromString(payload)
        item.job.id = id
        self._outbox.put(item)

    def _end(self, id: int, last: bytes | Failed) -> None:
        self._jobs.pop(id, None)
        if isinstance(last, Failed):
            status = pb.JobStatus(failure=last.failure(), suspect=last.suspect)
            item = self._service.output(job=status)
        else:
            item = self._service.output.FromString(last)
        item.job.id, item.job.ended = id, True
        self._outbox.put(item)
