"""The client for programs without an event loop."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self, TypeVar

import grpc

from rollmesh import v1 as pb
from rollmesh.core.errors import Unavailable
from rollmesh.core.images import images_in, messages_in, put_back_images
from rollmesh.rpc.connect import make_stub, open_blocking_channel
from rollmesh.rpc.sizes import batches
from rollmesh.v1.coordinator_pb2_grpc import CoordinatorServiceStub
from rollmesh_client import requests
from rollmesh_client.batches import Batch, Batcher, Keep
from rollmesh_client.requests import Split, TaskOrRow
from rollmesh_client.samples import Assembler, Group

T = TypeVar("T")


class Client:
    """Every call and stream outlasts a coordinator that is away for up to `reconnect_seconds`.

    `address` defaults to ROLLMESH_SERVER, and then to 127.0.0.1:7400. `token` defaults to
    ROLLMESH_TOKEN, and for a local address to the token that `rollmesh serve` made.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        reconnect_seconds: float = 600,
    ) -> None:
        self._server = requests.Server(address, reconnect_seconds)
        self._channel = open_blocking_channel(self._server.address)
        self._stub = make_stub(CoordinatorServiceStub, self._channel, self._server.address, token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def create_run(self, run_id: str | None = None, **settings: Any) -> "Run":
        """Settings are as in a TOML file: `taskset="arithmetic", limits={"turns": 5}`."""
        request = requests.create_run(run_id, settings)
        self._call(lambda: self._stub.CreateRun(request))
        return Run(self, request.run_id)

    def run(self, run_id: str) -> "Run":
        return Run(self, run_id)

    def runs(self) -> list[pb.Run]:
        return self._call(lambda: [each.run for each in self._stub.ListRuns(pb.ListRunsRequest())])

    def read_blob(self, blob: pb.BlobRef) -> bytes:
        """Such as an artifact's tar archive."""
        request = pb.ReadBlobRequest(sha256=blob.sha256)
        return self._call(lambda: b"".join(r.data for r in self._stub.ReadBlob(request)))

    def _call(self, call: Callable[[], T]) -> T:
        while True:
            try:
                result = call()
            except grpc.RpcError as error:
                time.sleep(self._server.delay_after(error))
            else:
                self._server.answered()
                return result

    def _stream(self, method: Any, request: object) -> Iterator[Any]:
        """Gives None at each break, and then goes on with `request` as the caller has left it."""
        while True:
            call = method(request)
            try:
                for response in call:
                    self._server.answered()
                    yield response
                return
            except grpc.RpcError as error:
                time.sleep(self._server.delay_after(error))
                yield None
            finally:
                call.cancel()

    def _whole(self, item: requests.MaybeLarge) -> requests.MaybeLarge:
        if item.HasField("large"):
            item = item.FromString(self.read_blob(item.large))
        if isinstance(item, pb.Event):
            blobs = [image.blob for image in images_in(messages_in(item)) if image.blob.sha256]
            images = {blob.sha256: self.read_blob(blob) for blob in blobs}
            put_back_images(messages_in(item), images.__getitem__)
        return item


class Run:
    def __init__(self, client: Client, id: str) -> None:
        self.id = id
        self._client = client
        self._stub = client._stub

    def state(self) -> pb.Run:
        run: pb.Run = self._unary(self._stub.GetRun, pb.GetRunRequest(run_id=self.id)).run
        return run

    def update(
        self,
        *,
        paused: bool | None = None,
        policy_version: int | None = None,
        concurrency: int | None = None,
        endpoints: Sequence[str] = (),
    ) -> pb.Run:
        request = requests.update_run(self.id, paused, policy_version, concurrency, endpoints)
        run: pb.Run = self._unary(self._stub.UpdateRun, request).run
        return run

    def tasks(
        self,
        split: Split = "train",
        *,
        limit: int | None = None,
        offset: int = 0,
        shuffle_seed: int | None = None,
        mix_name: str = "",
    ) -> Iterator[pb.Task]:
        request = requests.list_tasks(self.id, split, offset, limit, shuffle_seed, mix_name)
        for response in self._client._stream(self._stub.ListTasks, request):
            for task in response.tasks if response else ():
                requests.advance(request)
                yield self._client._whole(task)

    def submit(
        self,
        tasks: Iterable[TaskOrRow],
        group_size: int = 1,
        ids: Sequence[str] | None = None,
        *,
        mix_name: str = "",
    ) -> list[str]:
        """A group for each task, or dict of a task's fields. Returns the groups' ids.

        Give `ids` to make submitting safe to repeat after your own program restarts.
        """
        groups = requests.groups(tasks, group_size, ids, mix_name)
        for task in requests.too_large(groups):
            task.CopyFrom(pb.Task(large=self._upload(task)))
        for batch in batches(groups):
            self._unary(self._stub.Submit, pb.SubmitRequest(run_id=self.id, groups=batch))
        return [group.id for group in groups]

    def cancel(self, group_ids: Iterable[str]) -> int:
        """Returns how many episodes it ended."""
        responses = [self._unary(self._stub.Cancel, r) for r in requests.cancel(self.id, group_ids)]
        return sum(response.cancelled for response in responses)

    def cancel_all(self) -> int:
        """Also ends the run's feed."""
        return int(
            self._unary(self._stub.Cancel, pb.CancelRequest(run_id=self.id, all=True)).cancelled
        )

    def events(
        self, after: int = 0, *, kinds: Sequence[str] = (), until_idle: bool = False
    ) -> Iterator[pb.Event]:
        """Every event once and in order, for ever or `until_idle`."""
        request = pb.WatchRequest(run_id=self.id, after=after, kinds=kinds, until_idle=until_idle)
        for response in self._client._stream(self._stub.Watch, request):
            for event in response.events if response else ():
                request.after = event.seq
                yield self._client._whole(event)

    def groups(self, after: int = 0, *, until_idle: bool = False) -> Iterator[Group]:
        """Every finished group once, in the order of finishing, for ever or `until_idle`.

        One that has passed the run's `max_staleness` by the time it is read is marked, and has
        no samples.
        """
        has_limit = (self.state()).config.HasField("max_staleness")
        for group in self._groups(after, until_idle):
            yield group.as_of(self.state()) if has_limit else group

    def batches(self, size: int, after: int = 0, *, keep: Keep | None = None) -> Iterator[Batch]:
        """`size` groups at a time: those that have samples, are fresh, and pass `keep`.

        Each group is acknowledged as it is read. A run with a feed is followed until that ends,
        and any other until it is idle. The last batch may be short.
        """
        batcher, read_from = Batcher(self.state(), size, keep), None
        self.ack(after)  # or a feed could wait for groups that will never be read
        while read_from != after:  # once more, for groups submitted after the run fell idle
            read_from = after
            for group in self._groups(after, until_idle=True):
                self.ack(after := group.seq)
                if batch := batcher.add(group, self.state()):
                    yield batch
        for batch in batcher.rest(self.state()):
            yield batch

    def rescore(self, **settings: Any) -> Iterator[pb.Event]:
        """Scores the finished groups again, for as long as its events are read.

        The settings are `taskset`, `runtime`, `concurrency`, `judge`, `rewards` and `metrics`.
        """
        request = requests.rescore(self.id, settings)
        for response in self._client._stream(self._stub.Rescore, request):
            if response is None:
                raise Unavailable(requests.RESCORING_CUT_OFF)
            yield self._client._whole(response.event)

    def ack(self, seq: int) -> None:
        self._unary(self._stub.Ack, pb.AckRequest(run_id=self.id, seq=seq))

    def prune(self, seq: int | None = None) -> pb.Run:
        """Removes the groups that ended by `seq`. Default: all that have been acknowledged."""
        run: pb.Run = self._unary(self._stub.Prune, pb.PruneRequest(run_id=self.id, seq=seq)).run
        return run

    def delete(self) -> None:
        """Removes the run, which must be idle."""
        self._unary(self._stub.DeleteRun, pb.DeleteRunRequest(run_id=self.id))

    def _groups(self, after: int, until_idle: bool) -> Iterator[Group]:
        request = pb.WatchRequest(
            run_id=self.id, after=after, view=pb.VIEW_SAMPLES, until_idle=until_idle
        )
        assembler = Assembler()
        for response in self._client._stream(self._stub.Watch, request):
            if response is None:
                assembler = Assembler()
                continue
            assembler.add(response.samples)
            for event in response.events:
                request.after = event.seq
                yield assembler.end(self._client._whole(event))

    def _unary(self, method: Any, request: object) -> Any:
        return self._client._call(lambda: method(request))

    def _upload(self, task: pb.Task) -> pb.BlobRef:
        blob: pb.BlobRef = self._client._call(
            lambda: self._stub.WriteBlob(requests.blob_of(task))
        ).blob
        return blob
