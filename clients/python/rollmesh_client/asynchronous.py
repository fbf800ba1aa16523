"""The client for asyncio programs. blocking.py documents the methods."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any, Self, TypeVar

import grpc

from rollmesh import v1 as pb
from rollmesh.core.errors import Unavailable
from rollmesh.core.images import images_in, messages_in, put_back_images
from rollmesh.rpc.connect import make_stub, open_channel
from rollmesh.rpc.sizes import batches
from rollmesh.v1.coordinator_pb2_grpc import CoordinatorServiceStub
from rollmesh_client import requests
from rollmesh_client.batches import Batch, Batcher, Keep
from rollmesh_client.requests import Split, TaskOrRow
from rollmesh_client.samples import Assembler, Group

T = TypeVar("T")


class AsyncClient:
    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        reconnect_seconds: float = 600,
    ) -> None:
        self._server = requests.Server(address, reconnect_seconds)
        self._channel = open_channel(self._server.address)
        self._stub = make_stub(CoordinatorServiceStub, self._channel, self._server.address, token)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._channel.close()

    async def create_run(self, run_id: str | None = None, **settings: Any) -> "AsyncRun":
        request = requests.create_run(run_id, settings)
        await self._call(lambda: self._stub.CreateRun(request))
        return AsyncRun(self, request.run_id)

    def run(self, run_id: str) -> "AsyncRun":
        return AsyncRun(self, run_id)

    async def runs(self) -> list[pb.Run]:
        responses = await self._call(lambda: _all(self._stub.ListRuns(pb.ListRunsRequest())))
        return [response.run for response in responses]

    async def read_blob(self, blob: pb.BlobRef) -> bytes:
        request = pb.ReadBlobRequest(sha256=blob.sha256)
        responses = await self._call(lambda: _all(self._stub.ReadBlob(request)))
        return b"".join(response.data for response in responses)

    async def _call(self, call: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                result = await call()
            except grpc.RpcError as error:
                await asyncio.sleep(self._server.delay_after(error))
            else:
                self._server.answered()
                return result

    async def _stream(self, method: Any, request: object) -> AsyncIterator[Any]:
        while True:
            call = method(request)
            try:
                async for response in call:
                    self._server.answered()
                    yield response
                return
            except grpc.RpcError as error:
                await asyncio.sleep(self._server.delay_after(error))
                yield None
            finally:
                call.cancel()

    async def _whole(self, item: requests.MaybeLarge) -> requests.MaybeLarge:
        if item.HasField("large"):
            item = item.FromString(await self.read_blob(item.large))
        if isinstance(item, pb.Event):
            blobs = [image.blob for image in images_in(messages_in(item)) if image.blob.sha256]
            images = {blob.sha256: await self.read_blob(blob) for blob in blobs}
            put_back_images(messages_in(item), images.__getitem__)
        return item


class AsyncRun:
    def __init__(self, client: AsyncClient, id: str) -> None:
        self.id = id
        self._client = client
        self._stub = client._stub

    async def state(self) -> pb.Run:
        run: pb.Run = (await self._unary(self._stub.GetRun, pb.GetRunRequest(run_id=self.id))).run
        return run

    async def update(
        self,
        *,
        paused: bool | None = None,
        policy_version: int | None = None,
        concurrency: int | None = None,
        endpoints: Sequence[str] = (),
    ) -> pb.Run:
        request = requests.update_run(self.id, paused, policy_version, concurrency, endpoints)
        run: pb.Run = (await self._unary(self._stub.UpdateRun, request)).run
        return run

    async def tasks(
        self,
        split: Split = "train",
        *,
        limit: int | None = None,
        offset: int = 0,
        shuffle_seed: int | None = None,
        mix_name: str = "",
    ) -> AsyncIterator[pb.Task]:
        request = requests.list_tasks(self.id, split, offset, limit, shuffle_seed, mix_name)
        async for response in self._client._stream(self._stub.ListTasks, request):
            for task in response.tasks if response else ():
                requests.advance(request)
                yield await self._client._whole(task)

    async def submit(
        self,
        tasks: Iterable[TaskOrRow],
        group_size: int = 1,
        ids: Sequence[str] | None = None,
        *,
        mix_name: str = "",
    ) -> list[str]:
        groups = requests.groups(tasks, group_size, ids, mix_name)
        for task in requests.too_large(groups):
            task.CopyFrom(pb.Task(large=await self._upload(task)))
        for batch in batches(groups):
            await self._unary(self._stub.Submit, pb.SubmitRequest(run_id=self.id, groups=batch))
        return [group.id for group in groups]

    async def cancel(self, group_ids: Iterable[str]) -> int:
        responses = [
            await self._unary(self._stub.Cancel, r) for r in requests.cancel(self.id, group_ids)
        ]
        return sum(response.cancelled for response in responses)

    async def cancel_all(self) -> int:
        return int(
            (
                await self._unary(self._stub.Cancel, pb.CancelRequest(run_id=self.id, all=True))
            ).cancelled
        )

    async def events(
        self, after: int = 0, *, kinds: Sequence[str] = (), until_idle: bool = False
    ) -> AsyncIterator[pb.Event]:
        request = pb.WatchRequest(run_id=self.id, after=after, kinds=kinds, until_idle=until_idle)
        async for response in self._client._stream(self._stub.Watch, request):
            for event in response.events if response else ():
                request.after = event.seq
                yield await self._client._whole(event)

    async def groups(self, after: int = 0, *, until_idle: bool = False) -> AsyncIterator[Group]:
        has_limit = (await self.state()).config.HasField("max_staleness")
        async for group in self._groups(after, until_idle):
            yield group.as_of(await self.state()) if has_limit else group

    async def batches(
        self, size: int, after: int = 0, *, keep: Keep | None = None
    ) -> AsyncIterator[Batch]:
        batcher, read_from = Batcher(await self.state(), size, keep), None
        await self.ack(after)
        while read_from != after:  # once more, for groups submitted after the run fell idle
            read_from = after
            async for group in self._groups(after, until_idle=True):
                await self.ack(after := group.seq)
                if batch := batcher.add(group, await self.state()):
                    yield batch
        for batch in batcher.rest(await self.state()):
            yield batch

    async def rescore(self, **settings: Any) -> AsyncIterator[pb.Event]:
        request = requests.rescore(self.id, settings)
        async for response in self._client._stream(self._stub.Rescore, request):
            if response is None:
                raise Unavailable(requests.RESCORING_CUT_OFF)
            yield await self._client._whole(response.event)

    async def ack(self, seq: int) -> None:
        await self._unary(self._stub.Ack, pb.AckRequest(run_id=self.id, seq=seq))

    async def prune(self, seq: int | None = None) -> pb.Run:
        request = pb.PruneRequest(run_id=self.id, seq=seq)
        run: pb.Run = (await self._unary(self._stub.Prune, request)).run
        return run

    async def delete(self) -> None:
        await self._unary(self._stub.DeleteRun, pb.DeleteRunRequest(run_id=self.id))

    async def _groups(self, after: int, until_idle: bool) -> AsyncIterator[Group]:
        request = pb.WatchRequest(
            run_id=self.id, after=after, view=pb.VIEW_SAMPLES, until_idle=until_idle
        )
        assembler = Assembler()
        async for response in self._client._stream(self._stub.Watch, request):
            if response is None:
                assembler = Assembler()
                continue
            assembler.add(response.samples)
            for event in response.events:
                request.after = event.seq
                yield assembler.end(await self._client._whole(event))

    async def _unary(self, method: Any, request: object) -> Any:
        return await self._client._call(lambda: method(request))

    async def _upload(self, task: pb.Task) -> pb.BlobRef:
        blob: pb.BlobRef = (
            await self._client._call(lambda: self._stub.WriteBlob(requests.blob_of(task)))
        ).blob
        return blob


async def _all(call: AsyncIterator[Any]) -> list[Any]:
    return [response async for response in call]
