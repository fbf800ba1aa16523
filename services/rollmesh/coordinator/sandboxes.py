"""Getting sandboxes from the runtime service, and keeping their leases alive."""

import asyncio
import functools
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import grpc

from rollmesh import v1 as pb
from rollmesh.coordinator.replicas import Replica, Replicas
from rollmesh.coordinator.tasks import TasksetClient
from rollmesh.core.background import Background, Shared
from rollmesh.core.errors import Failed
from rollmesh.rpc.connect import Address, make_stub, open_channel
from rollmesh.rpc.jobs import HEARTBEAT_SECONDS
from rollmesh.rpc.sizes import MAX_PAYLOAD_BYTES, chunks
from rollmesh.rpc.status import from_status, sandbox_failure
from rollmesh.v1.runtime_pb2_grpc import RuntimeServiceStub

CREATE_SECONDS = 1800.0  # an image may have to be pulled or built
_CALL_SECONDS = 30.0
_REST_SECONDS = 2.0
_IDS_PER_RENEWAL = 4096
_REBUILD_SECONDS = 30.0  # for this long, a failed build is the answer to all who ask


@dataclass(frozen=True)
class Lease:
    handle: pb.Sandbox
    runtime: "Runtime"

    async def set_network(self, network: Sequence[str]) -> None:
        request = pb.SetNetworkRequest(sandbox_id=self.handle.id, network=network)
        try:
            await self.runtime.stub.SetNetwork(request)
        except grpc.aio.AioRpcError as error:
            raise sandbox_failure(error) from None


class Runtime(Replica):
    def __init__(self, lease_seconds: float, address: Address, on_room: Callable[[], None]) -> None:
        super().__init__(address, on_room)
        self.leased: set[str] = set()
        self._lease_seconds = lease_seconds
        self._resting_until = 0.0
        # Never closed, since episodes may hold leases on a replica that has been dropped.
        self.stub = make_stub(RuntimeServiceStub, open_channel(address), address)

    async def run(self) -> None:
        renewed = -math.inf
        while True:
            now = time.monotonic()
            due = now - renewed > self._lease_seconds / 4
            try:
                batches = list(chunks(list(self.leased) if due else [], _IDS_PER_RENEWAL))
                for ids in batches or [[]]:
                    await self._renew(ids)
                renewed = now if due else renewed
            except grpc.aio.AioRpcError as error:
                self.free, self.problem = 0, f"{error.code().name}: {error.details()}"
            await asyncio.sleep(HEARTBEAT_SECONDS if self.free else HEARTBEAT_SECONDS / 5)

    def rest(self) -> None:
        """One whose engine is down has the most room, and would otherwise be given everything."""
        self.free, self._resting_until = 0, time.monotonic() + _REST_SECONDS

    async def destroy(self, sandbox_id: str) -> None:
        with suppress(grpc.aio.AioRpcError):  # its lease will run out
            request = pb.DestroySandboxRequest(sandbox_id=sandbox_id)
            await self.stub.DestroySandbox(request, timeout=_CALL_SECONDS)

    async def _renew(self, ids: Sequence[str]) -> None:
        request = pb.RenewLeasesRequest(sandbox_ids=ids, lease_seconds=self._lease_seconds)
        response = await self.stub.RenewLeases(request, timeout=_CALL_SECONDS)
        self.leased.difference_update(response.missing_ids)
        self.heard(response.free_capacity if time.monotonic() > self._resting_until else 0)


class Sandboxes:
    def __init__(
        self,
        addresses: Sequence[str],
        lease_seconds: float,
        taskset: TasksetClient,
        background: Background,
    ) -> None:
        self.off_limits: Callable[[], list[str]] = list
        """The addresses of the services, which no sandbox may reach."""
        self._taskset = taskset
        self._builds = Shared[Failed | None](_REBUILD_SECONDS)
        self.replicas = Replicas("runtime", addresses, functools.partial(Runtime, lease_seconds))
        self._lease_seconds = lease_seconds
        self._background = background

    async def describe(self, plugin: pb.Plugin, outage_seconds: float) -> pb.Plugin:
        runtime = await self.replicas.choose(outage_seconds, needs_room=False)
        request = pb.DescribeRuntimeRequest(runtime=plugin)
        try:
            response: pb.DescribeRuntimeResponse = await runtime.stub.DescribeRuntime(
                request, timeout=_CALL_SECONDS
            )
        except grpc.aio.AioRpcError as error:
            raise from_status(error) from None
        return response.runtime

    @asynccontextmanager
    async def lease(
        self,
        request: pb.CreateSandboxRequest,
        build: pb.Build | None,
        outage_seconds: float,
        room_seconds: float,
    ) -> AsyncIterator[Lease]:
        request.lease_seconds = self._lease_seconds
        request.build_digest = build.digest if build else ""
        request.services.extend(self.off_limits())
        if request.ByteSize() > MAX_PAYLOAD_BYTES:  # gRPC's refusal would read as a full replica
            large = f"The sandbox's settings pass {MAX_PAYLOAD_BYTES >> 10} KiB."
            raise Failed(pb.FAILURE_KIND_SANDBOX, f"{large} Keep large data in files.")
        runtime, handle = await self._create(request, build, outage_seconds, room_seconds)
        handle.replica, handle.server_name = runtime.address.text, runtime.address.server_name
        runtime.leased.add(handle.id)
        try:
            yield Lease(handle, runtime)
        finally:
            runtime.leased.discard(handle.id)
            self._background.spawn(runtime.destroy(handle.id))  # a cancelled episode cannot wait

    async def _create(
        self,
        request: pb.CreateSandboxRequest,
        build: pb.Build | None,
        outage_seconds: float,
        room_seconds: float,
    ) -> tuple[Runtime, pb.Sandbox]:
        give_up_at, room_by = math.inf, time.monotonic() + room_seconds
        builds = [each.build for each in request.sidecars if each.HasField("build")]
        builds += [build] if build else []
        while True:
            if not (runtime := await self.replicas.choose_by(room_by, outage_seconds)):
                raise _no_room_for_another(room_seconds)
            try:
                response = await runtime.stub.CreateSandbox(request, timeout=CREATE_SECONDS)
                return runtime, response.sandbox
            except grpc.aio.AioRpcError as error:
                if builds and error.code() == grpc.StatusCode.NOT_FOUND:
                    for each in builds:
                        await self._build(runtime.address, request, each, outage_seconds)
                elif error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
                    runtime.free, give_up_at = 0, math.inf
                    if time.monotonic() > room_by:  # replicas have room when their cluster has none
                        raise _no_room_for_another(room_seconds) from None
                elif (failed := sandbox_failure(error)).kind != pb.FAILURE_KIND_LOST:
                    raise failed from None
                else:  # nothing has begun, so nothing is lost by asking again
                    runtime.rest()
                    give_up_at = min(give_up_at, time.monotonic() + outage_seconds)
                    if time.monotonic() >= give_up_at:
                        waited = f"No runtime made a sandbox for {outage_seconds:g} s."
                        raise Failed(
                            pb.FAILURE_KIND_OUTAGE, f"{waited} {error.details()}"
                        ) from None

    async def _build(
        self,
        replica: Address,
        request: pb.CreateSandboxRequest,
        build: pb.Build,
        outage_seconds: float,
    ) -> None:
        """One replica at a time, since the next may share its engine and so need no build."""
        order = pb.SendBuild(build=build, runtime=request.runtime, replica=replica.text)
        order.server_name, order.build.seconds = replica.server_name, request.spec.build_seconds

        async def send() -> Failed | None:
            try:
                async with self._taskset.open(pb.TasksetInput(build=order), outage_seconds) as job:
                    await job.receive()
            except Failed as failed:
                if failed.kind == pb.FAILURE_KIND_LOST:
                    return failed  # and not raised, so that it is not remembered
                raise
            return None

        if lost := await self._builds.run(build.digest, send):
            raise lost


def _no_room_for_another(seconds: float) -> Failed:
    """Running again frees the first, so that another episode can go on."""
    return Failed(
        pb.FAILURE_KIND_LOST,
        f"The episode held a sandbox, and had no room for another in {seconds:g} s. "
        "Lower the run's concurrency, or give the runtime more capacity.",
    )
