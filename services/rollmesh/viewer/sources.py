"""Where runs are read from: a store, or a coordinator. Everything here blocks."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

import grpc

from rollmesh import v1 as pb
from rollmesh.coordinator.store import is_url, open_reader
from rollmesh.coordinator.store.sqlite import FILE_NAME
from rollmesh.core.errors import Unavailable
from rollmesh.rpc.connect import Address, make_stub, open_blocking_channel
from rollmesh.rpc.status import from_status
from rollmesh.v1.coordinator_pb2_grpc import CoordinatorServiceStub

_PATIENCE_SECONDS = 60

Pages = Generator[list[pb.Event], None, None]


class Source(Protocol):
    name: str

    def runs(self) -> list[pb.Run]: ...

    def run(self, run_id: str) -> pb.Run: ...

    def pages(self, wanted: pb.ListEventsRequest) -> Pages: ...

    def blob(self, sha256: str) -> bytes: ...


def events(source: Source, wanted: pb.ListEventsRequest) -> Generator[pb.Event, None, None]:
    """Large ones come whole, but images stay references."""
    with closing(source.pages(wanted)) as pages:
        for event in (event for page in pages for event in page):
            yield (
                event.FromString(source.blob(event.large.sha256))
                if event.HasField("large")
                else event
            )


class Store:
    """It is opened for each read, so that a folder of a thousand runs holds no files open."""

    def __init__(self, location: str) -> None:
        self._location = location
        self.name = "PostgreSQL" if is_url(location) else location  # a URL may hold a password

    def runs(self) -> list[pb.Run]:
        with open_reader(self._location) as reader:
            return reader.runs()

    def run(self, run_id: str) -> pb.Run:
        with open_reader(self._location) as reader:
            return reader.run(run_id)

    def pages(self, wanted: pb.ListEventsRequest) -> Pages:
        with open_reader(self._location) as reader:
            yield from reader.pages(wanted)

    def blob(self, sha256: str) -> bytes:
        with open_reader(self._location) as reader:
            return reader.read_blob(sha256)


def stores_at(location: str) -> list[Store]:
    """Itself, or for a folder such as `runs`, those directly inside it."""
    folder = Path(location)
    if is_url(location) or (folder / FILE_NAME).exists():
        return [Store(location)]
    inside = [Store(str(file.parent)) for file in sorted(folder.glob(f"*/{FILE_NAME}"))]
    return inside or [Store(location)]  # which says what is wrong when it is read


class Server:
    def __init__(self, address: str) -> None:
        self.name, parsed = address, Address(address)
        self._stub = make_stub(CoordinatorServiceStub, open_blocking_channel(parsed), parsed)

    def runs(self) -> list[pb.Run]:
        with self._refusals():
            listed = self._stub.ListRuns(pb.ListRunsRequest(), timeout=_PATIENCE_SECONDS)
            return [each.run for each in listed]

    def run(self, run_id: str) -> pb.Run:
        with self._refusals():
            request = pb.GetRunRequest(run_id=run_id)
            run: pb.Run = self._stub.GetRun(request, timeout=_PATIENCE_SECONDS).run
            return run

    def pages(self, wanted: pb.ListEventsRequest) -> Pages:
        call = self._stub.ListEvents(wanted, timeout=_PATIENCE_SECONDS)
        try:
            with self._refusals():
                yield from (list(response.events) for response in call)
        finally:
            call.cancel()

    def blob(self, sha256: str) -> bytes:
        with self._refusals():
            parts = self._stub.ReadBlob(
                pb.ReadBlobRequest(sha256=sha256), timeout=_PATIENCE_SECONDS
            )
            return b"".join(part.data for part in parts)

    @contextmanager
    def _refusals(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            if error.code().name not in ("UNAVAILABLE", "CANCELLED", "DEADLINE_EXCEEDED"):
                raise from_status(error) from None
            raise Unavailable(
                f"The coordinator at {self.name} does not answer. Is `rollmesh serve` running?"
            ) from None
