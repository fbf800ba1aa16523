"""The RPCs of coordinator.proto."""

from collections.abc import AsyncIterator
from contextlib import aclosing

from rollmesh import v1 as pb
from rollmesh.coordinator.log import Log
from rollmesh.coordinator.rescore import Rescoring
from rollmesh.coordinator.run import Run
from rollmesh.coordinator.runs import Runs
from rollmesh.coordinator.submit import submit
from rollmesh.coordinator.tasks import PATIENCE_SECONDS, list_tasks, refusing_on_failure
from rollmesh.coordinator.watch import watch
from rollmesh.core.errors import InputError, NotFound, NotReady, OutOfRange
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
            return pb.CreateRunResponse(run=await self._committed(run))

    async def GetRun(self, request: pb.GetRunRequest, context: Context) -> pb.GetRunResponse:
        async with refusing(context):
            return pb.GetRunResponse(run=self._log.reader.run(request.run_id))

    async def ListRuns(
        self, request: pb.ListRunsRequest, context: Context
    ) -> AsyncIterator[pb.ListRunsResponse]:
        for run in self._log.reader.runs():
            yield pb.ListRunsResponse(run=run)

    async def UpdateRun(
        self, request: pb.UpdateRunRequest, context: Context
    ) -> pb.UpdateRunResponse:
        async with refusing(context):
            run = self._runs.get(request.run_id)
            self._runs.update(run, request)
            return pb.UpdateRunResponse(run=await self._committed(run))

    async def ListTasks(
        self, request: pb.ListTasksRequest, context: Context
    ) -> AsyncIterator[pb.ListTasksResponse]:
        async with refusing(context):
            run = self._runs.get(request.run_id)
            pages = list_tasks(run.services.taskset, run.state.config, request, PATIENCE_SECONDS)
            with refusing_on_failure():
                async with aclosing(pages):
                    async for page in pages:
                        for batch in batches([await self._small(task) for task in page]):
                            yield pb.ListTasksResponse(tasks=batch)

    async def Submit(self, request: pb.SubmitRequest, context: Context) -> pb.SubmitResponse:
        async with refusing(context):
            accepted = await submit(await self._runs.started(request.run_id), request.groups)
            await self._runs.started(request.run_id)  # in case it was unloaded in the meantime
            await self._log.flush()
            return pb.SubmitResponse(accepted=accepted)

    async def Cancel(self, request: pb.CancelRequest, context: Context) -> pb.CancelResponse:
        async with refusing(context):
            run = self._runs.get(request.run_id)
            not_open = set(request.group_ids) - run.ledger.groups.keys()
            for id in sorted(not_open - run.ledger.submissions(not_open).keys()):
                raise NotFound(f"The group {id!r:.140} was never submitted.")
            if request.all:
                self._runs.stop_feed(run)
            cancelled = run.cancel(run.ledger.groups if request.all else request.group_ids)
            await self._log.flush()
            return pb.CancelResponse(cancelled=cancelled)

    async def Watch(
        self, request: pb.WatchRequest, context: Context
    ) -> AsyncIterator[pb.WatchResponse]:
        async with refusing(context):
            async for response in watch(self._log, request):
                yield response

    async def Ack(self, request: pb.AckRequest, context: Context) -> pb.AckResponse:
        async with refusing(context):
            if request.seq > (last := self._log.reader.run(request.run_id).last_seq):
                raise OutOfRange(f"The log ends at {last}, before {request.seq}.")
            run = self._runs.get(request.run_id)
            run.ledger.acknowledge(request.seq)
            run.advance()
            await self._log.flush()
            return pb.AckResponse()

    async def Rescore(self, request: pb.RescoreRequest, context: Context) -> None:
        async with refusing(context):
            run = self._runs.get(request.run_id)
            if run.is_being_rescored:
                raise NotReady(f"The run {request.run_id} is being rescored. Wait for that to end.")
            run.is_being_rescored = True
            try:
                async with aclosing(Rescoring(run.ledger, run.services, request).run()) as events:
                    async for event in events:
                        if event.ByteSize() > MAX_PAYLOAD_BYTES:
                            event.large.CopyFrom(
                                await self._log.put_blob(event.SerializeToString())
                            )
                        await context.write(pb.RescoreResponse(event=event))
            finally:
                run.is_being_rescored = False

    async def ReadBlob(
        self, request: pb.ReadBlobRequest, context: Context
    ) -> AsyncIterator[pb.ReadBlobResponse]:
        async with refusing(context):
            for chunk in self._log.reader.blob(request.sha256):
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
            return pb.WriteBlobResponse(blob=await self._log.put_blob(bytes(data)))

    async def _committed(self, run: Run) -> pb.Run:
        await self._log.flush()
        return self._log.reader.run(run.state.id)

    async def _small(self, task: pb.Task) -> pb.Task:
        if task.ByteSize() <= MAX_PAYLOAD_BYTES:
            return task
        return pb.Task(key=task.key, large=await self._log.put_blob(task.SerializeToString()))
