"""The RPCs of coordinator.proto."""

import asyncio
import copy
import io
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

from rollmesh import v1 as pb
from rollmesh.coordinator.config import check_values
from rollmesh.coordinator.loading import load_engine
from rollmesh.coordinator.log import Log
from rollmesh.coordinator.rescore import Rescoring
from rollmesh.coordinator.runs import Runs
from rollmesh.coordinator.store import retention
from rollmesh.coordinator.store.blobs import Owner
from rollmesh.coordinator.submit import submit
from rollmesh.coordinator.tasks import PATIENCE_SECONDS, list_tasks, refusing_on_failure
from rollmesh.coordinator.updates import update
from rollmesh.coordinator.watch import watch
from rollmesh.core import settings
from rollmesh.core.errors import InputError, NotFound
from rollmesh.rpc.sizes import MAX_PAYLOAD_BYTES, batches
from rollmesh.rpc.status import Context, refusing

MAX_BLOB_BYTES = 256 << 20


class CoordinatorService:
    def __init__(self, log: Log, runs: Runs) -> None:
        self._log = log
        self._runs = runs

    async def CreateRun(
        self, request: pb.CreateRunRequest, context: Context
    ) -> pb.CreateRunResponse:
        async with refusing(context):
            run = await self._runs.create(request.run_id, request.config)
            await run.wait_until_all_follow()
            return pb.CreateRunResponse(run=run.state)

    async def GetRun(self, request: pb.GetRunRequest, context: Context) -> pb.GetRunResponse:
        async with refusing(context):
            return pb.GetRunResponse(run=await self._stored(request.run_id))

    async def ListRuns(
        self, request: pb.ListRunsRequest, context: Context
    ) -> AsyncIterator[pb.ListRunsResponse]:
        async with refusing(context):
            for run in await self._log.read(self._log.reader.runs):
                yield pb.ListRunsResponse(run=run)

    async def UpdateRun(
        self, request: pb.UpdateRunRequest, context: Context
    ) -> pb.UpdateRunResponse:
        async with refusing(context):
            run = await self._runs.get(request.run_id)
            if request.endpoints:
                model = pb.Model(engine=run.state.config.model.engine, endpoints=request.endpoints)
                load_engine(model, run.services.policy)  # checks them
                config = copy.copy(run.state.config)
                config.model.endpoints[:] = request.endpoints
                check_values(config)
            if request.HasField("concurrency"):
                settings.check_ranges(pb.RunConfig(concurrency=request.concurrency))
            await run.outbox.change(lambda books, _: update(books, request))
            await run.wait_until_all_follow()
            return pb.UpdateRunResponse(run=run.state)

    async def ListTasks(
        self, request: pb.ListTasksRequest, context: Context
    ) -> AsyncIterator[pb.ListTasksResponse]:
        async with refusing(context):
            settings.check_enums(request)
            run = await self._runs.get(request.run_id)
            pages = list_tasks(run.services.taskset, run.state.config, request, PATIENCE_SECONDS)
            with refusing_on_failure():
                async with aclosing(pages):
                    async for page in pages:
                        tasks = [await self._small(request.run_id, task) for task in page]
                        for batch in batches(tasks):
                            yield pb.ListTasksResponse(tasks=batch)

    async def Submit(self, request: pb.SubmitRequest, context: Context) -> pb.SubmitResponse:
        async with refusing(context):
            accepted = await submit(await self._runs.started(request.run_id), request.groups)
            await self._runs.started(request.run_id)  # in case it was unloaded in the meantime
            return pb.SubmitResponse(accepted=accepted)

    async def Cancel(self, request: pb.CancelRequest, context: Context) -> pb.CancelResponse:
        async with refusing(context):
            run = await self._runs.get(request.run_id)
            ids = list(request.group_ids)
            others = sorted(set(ids) - run.ledger.groups.keys())
            for id in await self._log.read(self._log.reader.unknown_groups, run.state.id, others):
                raise NotFound(f"The group {id!r:.140} was never submitted.")
            return pb.CancelResponse(cancelled=await run.cancel(None if request.all else ids))

    async def Watch(
        self, request: pb.WatchRequest, context: Context
    ) -> AsyncIterator[pb.WatchResponse]:
        async with refusing(context):
            settings.check_enums(request)
            async for response in watch(self._log, request):
                yield response

    async def ListEvents(
        self, request: pb.ListEventsRequest, context: Context
    ) -> AsyncIterator[pb.ListEventsResponse]:
        async with refusing(context):
            async for page in self._log.stream(self._log.reader.pages(request)):
                yield pb.ListEventsResponse(events=page)
                await asyncio.sleep(0)

    async def Ack(self, request: pb.AckRequest, context: Context) -> pb.AckResponse:
        async with refusing(context):
            run = await self._runs.get(request.run_id)
            await run.outbox.change(lambda books, _: books.acknowledge(request.seq))
            return pb.AckResponse()

    async def Prune(self, request: pb.PruneRequest, context: Context) -> pb.PruneResponse:
        async with refusing(context):
            run = await self._settled(request.run_id)
            until = request.seq if request.HasField("seq") else run.acked_seq
            while not await self._log.write(retention.prune_some, run, until):
                pass
            return pb.PruneResponse(run=await self._stored(run.id))

    async def DeleteRun(
        self, request: pb.DeleteRunRequest, context: Context
    ) -> pb.DeleteRunResponse:
        async with refusing(context):
            with suppress(NotFound):
                run = await self._settled(request.run_id)
                while not await self._log.write(retention.delete_some, run):
                    pass
            await self._runs.forget(request.run_id)
            return pb.DeleteRunResponse()

    async def Rescore(self, request: pb.RescoreRequest, context: Context) -> None:
        async with refusing(context):
            rescoring = Rescoring(await self._runs.get(request.run_id), request)
            async with aclosing(rescoring.run()) as events:
                async for event in events:
                    if event.ByteSize() > MAX_PAYLOAD_BYTES:
                        data = event.SerializeToString()
                        event.large.CopyFrom(await self._put(Owner(request.run_id), data))
                    await context.write(pb.RescoreResponse(event=event))

    async def ReadBlob(
        self, request: pb.ReadBlobRequest, context: Context
    ) -> AsyncIterator[pb.ReadBlobResponse]:
        async with refusing(context):
            async for chunk in self._log.stream(self._log.reader.blob(request.sha256)):
                yield pb.ReadBlobResponse(data=chunk)

    async def WriteBlob(
        self, requests: AsyncIterator[pb.WriteBlobRequest], context: Context
    ) -> pb.WriteBlobResponse:
        async with refusing(context):
            data = bytearray()
            async for request in requests:
                data += request.data
                if len(data) > MAX_BLOB_BYTES:
                    raise InputError(f"A blob may take {MAX_BLOB_BYTES >> 20} MiB.")
            return pb.WriteBlobResponse(blob=await self._put(Owner(), bytes(data)))

    async def _stored(self, run_id: str) -> pb.Run:
        return await self._log.read(self._log.reader.run, run_id)

    async def _settled(self, run_id: str) -> pb.Run:
        """After a commit, which ends the leases of coordinators that have gone."""
        await (run := await self._runs.get(run_id)).outbox.flush()
        return run.state

    async def _put(self, owner: Owner, data: bytes) -> pb.BlobRef:
        return await self._log.put_file(owner, io.BytesIO(data))

    async def _small(self, run_id: str, task: pb.Task) -> pb.Task:
        if task.ByteSize() <= MAX_PAYLOAD_BYTES:
            return task
        return pb.Task(key=task.key, large=await self._put(Owner(run_id), task.SerializeToString()))
