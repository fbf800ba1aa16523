"""The batched streams of job.proto, as both of their ends handle them."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.rpc.decoding import decode
from rollmesh.rpc.sizes import MAX_PAYLOAD_BYTES, batches, chunks
from rollmesh.v1 import harness_pb2_grpc, scoring_pb2_grpc, taskset_pb2_grpc

In = TypeVar("In", pb.HarnessInput, pb.TasksetInput, pb.ScoringInput)
Out = TypeVar("Out", pb.HarnessOutput, pb.TasksetOutput, pb.ScoringOutput)

HEARTBEAT_SECONDS = 0.5
# A message costs far more than an item in it, so a stream pauses after one: the longer, the busier.
PAUSE_SECONDS_PER_ITEM = 0.003
MAX_PAUSE_SECONDS = 0.015
RESOURCE_EXHAUSTED = 8
MAX_ITEM_BYTES = 1 << 30


@dataclass(frozen=True)
class JobService(Generic[In, Out]):
    """The generated names of one of the three services that carry jobs."""

    name: str
    method: str
    input: type[In]
    output: type[Out]
    request: type[Any]
    response: type[Any]
    stub: type[Any]
    register: Callable[[Any, Any], None]


HARNESS = JobService(
    "harness",
    "RunAgents",
    pb.HarnessInput,
    pb.HarnessOutput,
    pb.RunAgentsRequest,
    pb.RunAgentsResponse,
    harness_pb2_grpc.HarnessServiceStub,
    harness_pb2_grpc.add_HarnessServiceServicer_to_server,
)
TASKSET = JobService(
    "taskset",
    "RunTasks",
    pb.TasksetInput,
    pb.TasksetOutput,
    pb.RunTasksRequest,
    pb.RunTasksResponse,
    taskset_pb2_grpc.TasksetServiceStub,
    taskset_pb2_grpc.add_TasksetServiceServicer_to_server,
)
SCORING = JobService(
    "scoring",
    "ScoreTraces",
    pb.ScoringInput,
    pb.ScoringOutput,
    pb.ScoreTracesRequest,
    pb.ScoreTracesResponse,
    scoring_pb2_grpc.ScoringServiceStub,
    scoring_pb2_grpc.add_ScoringServiceServicer_to_server,
)


class Outbox:
    """Items gather here while the stream is busy, which is what makes the batches."""

    def __init__(self, message: type[Any]) -> None:
        self._message = message
        self._items: list[Any] = []
        self._wanted = asyncio.Event()
        self._paused_until = 0.0

    def put(self, item: Any) -> None:
        self._items.append(item)
        self._wanted.set()

    def beat(self) -> None:
        """Have a message sent even if there is nothing to put in it."""
        self._wanted.set()

    async def take(self) -> Iterator[Any]:
        await self._wanted.wait()
        if (early := self._paused_until - time.monotonic()) > 0:
            await asyncio.sleep(early)
        self._wanted.clear()
        items, self._items = self._items, []
        pause = min(len(items) * PAUSE_SECONDS_PER_ITEM, MAX_PAUSE_SECONDS)
        self._paused_until = time.monotonic() + pause
        return self._messages(items) if items else iter([self._message()])

    def _messages(self, items: list[Any]) -> Iterator[Any]:
        for batch in batches(items):
            if len(batch) > 1 or batch[0].ByteSize() <= MAX_PAYLOAD_BYTES:
                yield self._message(items=batch)
                continue
            *slices, last = chunks(batch[0].SerializeToString())
            yield from (self._message(fragment=pb.Fragment(data=data)) for data in slices)
            yield self._message(fragment=pb.Fragment(data=last, last=True))


class Inbox:
    """Puts fragments back together."""

    def __init__(self, item: type[Any]) -> None:
        self._item = item
        self._partial = bytearray()

    def items(self, message: Any) -> Iterable[Any]:
        if not message.HasField("fragment"):
            items: Iterable[Any] = message.items
            return items
        self._partial += message.fragment.data
        if len(self._partial) > MAX_ITEM_BYTES:
            raise InputError(f"An item may take {MAX_ITEM_BYTES >> 20} MiB.")
        if not message.fragment.last:
            return ()
        whole, self._partial = bytes(self._partial), bytearray()
        return (decode(self._item, whole),)
