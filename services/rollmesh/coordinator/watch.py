"""The two views of `Watch`. Both read only what is committed."""

import asyncio
from collections.abc import AsyncIterator, Iterator

from rollmesh import v1 as pb
from rollmesh.coordinator.history import read_parts
from rollmesh.coordinator.log import Log
from rollmesh.coordinator.store.books import is_idle
from rollmesh.coordinator.store.reader import NoSuchRun, Reader
from rollmesh.coordinator.store.rows import check_kinds
from rollmesh.core.errors import NotFound, OutOfRange
from rollmesh.rpc.sizes import batches


async def watch(log: Log, request: pb.WatchRequest) -> AsyncIterator[pb.WatchResponse]:
    cursor = await log.read(_Cursor, log.reader, request)
    yield pb.WatchResponse()  # even if nothing is new, the reader learns that it got through
    while True:
        change = log.next_change(request.run_id)
        async for response in log.stream(cursor.catch_up()):
            yield response
            await asyncio.sleep(0)
        if request.until_idle and cursor.is_at_idle_end:
            return
        await change.wait()


class _Cursor:
    def __init__(self, reader: Reader, request: pb.WatchRequest) -> None:
        self._reader, self._after = reader, request.after
        self._as_samples = request.view == pb.VIEW_SAMPLES
        self._kinds = ["group_ended"] if self._as_samples else list(request.kinds)
        check_kinds(self._kinds)
        self._run = run = reader.run(request.run_id)
        if self._after > run.last_seq:
            raise OutOfRange(f"The log of {run.id} ends at {run.last_seq}, before {self._after}.")
        self._refresh()

    @property
    def is_at_idle_end(self) -> bool:
        return self._after == self._run.last_seq and is_idle(self._run)

    def catch_up(self) -> Iterator[pb.WatchResponse]:
        self._refresh()
        while self._after < (until := self._run.last_seq):
            events = self._reader.page(self._run.id, self._after, until, self._kinds)
            self._refresh()
            if self._as_samples:
                for end in events:
                    yield from self._group(end)
            elif events:
                yield pb.WatchResponse(events=events)
            self._after = events[-1].seq if events else until

    def _group(self, end: pb.Event) -> Iterator[pb.WatchResponse]:
        try:
            for batch in batches(read_parts(self._reader, self._run, self._reader.whole(end))):
                yield pb.WatchResponse(samples=batch)
        except NotFound:
            self._refresh()
            raise
        self._refresh()
        yield pb.WatchResponse(events=[end])
        self._after = end.seq

    def _refresh(self) -> None:
        """After each read, since pruning may have taken a part of what was read."""
        run = self._reader.run(self._run.id)
        if run.created_at != self._run.created_at:
            raise NoSuchRun(run.id)
        if self._after < run.pruned_seq:
            raise OutOfRange(
                f"The log of {run.id} has been pruned up to {run.pruned_seq}, so it cannot be "
                f"watched from {self._after}. Start at Run.pruned_seq or later."
            )
        self._run = run
