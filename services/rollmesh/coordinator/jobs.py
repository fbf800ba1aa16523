"""The coordinator's end of the job streams to the harness, taskset and scoring services."""

import asyncio
import functools
import itertools
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Generic

import grpc

from rollmesh import v1 as pb
from rollmesh.coordinator.replicas import Replica, Replicas
from rollmesh.core import logs
from rollmesh.core.background import running
from rollmesh.core.errors import Failed, InputError
from rollmesh.rpc.connect import Address, make_stub, open_channel
from rollmesh.rpc.jobs import RESOURCE_EXHAUSTED, In, Inbox, JobService, Out, Outbox

MAX_SILENCE_SECONDS = 60
RECONNECT_SECONDS = 0.1


class Link(Replica):
    """The one stream to one replica."""

    def __init__(
        self, service: JobService[Any, Any], address: Address, on_room: Callable[[], None]
    ) -> None:
        super().__init__(address, on_room)
        self._service = service
        self._ids = itertools.count(1)
        self._outbox = Outbox(service.request)
        self._jobs: dict[int, asyncio.Queue[Any]] = {}

    def open(self, outputs: asyncio.Queue[Any]) -> int:
        id = next(self._ids)
        self._jobs[id] = outputs
        return id

    def send(self, id: int, item: Any) -> None:
        if id in self._jobs:
            item.job.id = id
            self._outbox.put(item)

    async def run(self) -> None:
        task = asyncio.current_task()
        assert task
        async with open_channel(self.address) as channel:
            stub = make_stub(self._service.stub, channel, self.address)
            while not task.cancelling():  # gRPC drops a cancellation that meets a failing call
                call = getattr(stub, self._service.method)()
                try:
                    await self._exchange(call)
                finally:
                    call.cancel()
                    self._lose_jobs()
                await asyncio.sleep(RECONNECT_SECONDS)

    async def _exchange(self, call: Any) -> None:
        inbox = Inbox(self._service.output)
        try:
            async with running(self._write(call)), asyncio.timeout(MAX_SILENCE_SECONDS) as silence:
                async for response in call:
                    silence.reschedule(asyncio.get_running_loop().time() + MAX_SILENCE_SECONDS)
                    for item in inbox.items(response):
                        take = self._jobs.pop if item.job.ended else self._jobs.get
                        if outputs := take(item.job.id, None):
                            outputs.put_nowait(item)
                    self.heard(response.free_capacity, response.stalled_seconds)
            self.problem = "It closed the stream."
        except grpc.aio.AioRpcError as error:
            self.problem = f"{error.code().name}: {error.details()}"
        except TimeoutError:
            self.problem = f"It was silent for {MAX_SILENCE_SECONDS} s."
        except InputError as error:
            self.problem = str(error)

    async def _write(self, call: Any) -> None:
        with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):  # the reader reports it
            while True:
                for request in await self._outbox.take():
                    await call.write(request)

    def _lose_jobs(self) -> None:
        jobs, self._jobs, self.free = self._jobs, {}, 0
        self._outbox = Outbox(self._service.request)
        for outputs in jobs.values():
            lost = f"The {self._service.name} service went away. {self.problem}"
            outputs.put_nowait(Failed(pb.FAILURE_KIND_LOST, lost))


class Job(Generic[In, Out]):
    def __init__(self, client: "JobClient[In, Out]", first: In, outage_seconds: float) -> None:
        self._client: JobClient[In, Out] = client
        self._outage_seconds = outage_seconds
        self._unanswered: list[In] | None = [first]  # to send again if the replica is full
        self._outputs: asyncio.Queue[Out | Exception] = asyncio.Queue()
        self._ended = False
        self._diverted: dict[str | None, Callable[[Any], object]] = {}
        self.input: type[In] = client.service.input

    async def place(self, link: Link | None = None) -> None:
        self.link = link or await self._client.replicas.choose(self._outage_seconds)
        self.id = self.link.open(self._outputs)
        for item in self._unanswered or ():
            self.link.send(self.id, item)

    def send(self, item: In) -> None:
        if self._unanswered:
            self._unanswered.append(item)
        self.link.send(self.id, item)

    def divert(self, kind: str, handle: Callable[[Any], object]) -> None:
        """`receive` passes outputs of that kind to `handle`, and goes on waiting."""
        self._diverted[kind] = handle

    def interrupt(self, error: Exception) -> None:
        """Makes `receive` raise it."""
        self._outputs.put_nowait(error)

    async def receive(self) -> Out | None:
        """None once the job has ended well."""
        while not self._ended:
            item = await self._outputs.get()
            if isinstance(item, Exception):
                raise item
            status = item.job
            if status.refusal == RESOURCE_EXHAUSTED:
                self.link.free = 0
                await self.place()
                continue
            self._unanswered, self._ended = None, status.ended
            if status.HasField("failure"):
                raise Failed(status.failure.kind, status.failure.message, suspect=status.suspect)
            if status.refusal:
                raise Failed(pb.FAILURE_KIND_INTERNAL, f"A job got status {status.refusal}.")
            if (kind := item.WhichOneof("kind")) in self._diverted:
                self._diverted[kind](getattr(item, str(kind)))
            elif kind:
                return item
        return None

    async def expect(self, kind: str) -> Out:
        item = await self.receive()
        if item is None or item.WhichOneof("kind") != kind:
            service = self._client.service.name
            raise Failed(pb.FAILURE_KIND_INTERNAL, f"The {service} service sent no {kind}.")
        return item

    def cancel(self) -> None:
        self.link.send(self.id, self.input(job=pb.JobControl(cancel=True)))


class JobClient(Generic[In, Out]):
    def __init__(self, service: JobService[In, Out], addresses: Sequence[str]) -> None:
        self.service: JobService[In, Out] = service
        self.replicas = Replicas(service.name, addresses, functools.partial(Link, service))
        self.environments: dict[str, pb.Environment] = {}
        """Of the pinned tasksets that have been described, by id."""

    @asynccontextmanager
    async def open(
        self,
        first: In,
        outage_seconds: float,
        *,
        alone: bool = False,
        beside: Job[In, Out] | None = None,
    ) -> AsyncIterator[Job[In, Out]]:
        """Leaving the block cancels the job, unless it has ended."""
        first.job.open, first.job.alone, first.job.owner = True, alone, logs.owner.get()
        first.job.beside = beside.id if beside else 0
        if self.environments and (environment := self.environments.get(_taskset_of(first))):
            first.job.environment.CopyFrom(environment)
        job = Job(self, first, outage_seconds)
        await job.place(beside.link if beside else None)
        try:
            yield job
        finally:
            job.cancel()


def _taskset_of(first: Any) -> str:
    """The id of the taskset whose code a job runs."""
    if isinstance(first, pb.ScoringInput):
        return first.task.taskset
    match kind := first.WhichOneof("kind"):
        case "setup" | "play":
            return str(getattr(first, kind).task.taskset)
        case "describe" | "check" | "list":
            return str(getattr(first, kind).taskset.id)
    return ""


class Losses:
    """How often some work has been lost with a worker or a service, and what follows from it."""

    MAX_LOSSES = 10
    SUSPICIOUS_LOSSES = 3

    def __init__(self) -> None:
        self._count = 0
        self.alone = False

    def forgive(self, failed: Failed) -> bool:
        """Whether to run the work again for free. There is a limit, in case it is the cause."""
        if failed.kind != pb.FAILURE_KIND_LOST:
            return False
        self._count += 1
        self.alone |= failed.suspect or self._count >= self.SUSPICIOUS_LOSSES
        return self._count <= self.MAX_LOSSES
