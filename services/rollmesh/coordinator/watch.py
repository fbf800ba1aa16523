"""The two views of `Watch`. Both read only what is committed."""

import asyncio
from collections.abc import AsyncIterator, Iterator

from rollmesh import v1 as pb
from rollmesh.coordinator.history import read_parts
from rollmesh.coordinator.ledger import is_idle
from rollmesh.coordinator.log import Log
from rollmesh.coordinator.store import KINDS, Reader
from rollmesh.core.errors import OutOfRange, unknown
from rollmesh.rpc.sizes import batches


async def watch(log: Log, request: pb.WatchRequest) -> AsyncIterator[pb.WatchResponse]:
    reader, run_id, after = log.reader, request.run_id, request.after
    as_samples = request.view == pb.VIEW_SAMPLES
    kinds = ["group_ended"] if as_samples else request.kinds
    for kind in set(kinds) - KINDS.keys():
        raise unknown("kind of event", kind, KINDS)
    if after > (last := reader.run(run_id).last_seq):
        raise OutOfRange(f"The log of {run_id} ends at {last}, before {after}.")
    yield pb.WatchResponse()  # even if nothing is new, the reader learns that it got through
    while True:
        run = reader.run(run_id)
        if after == run.last_seq:
            if request.until_idle and is_idle(run):
                return
            await log.next_commit()
        while events := reader.page(run_id, after, run.last_seq, kinds):
            after = events[-1].seq
            if as_samples:
                for response in _with_samples(reader, run_id, events):
                    yield response
            else:
                yield pb.WatchResponse(events=events)
            await asyncio.sleep(0)
        after = run.last_seq


def _with_samples(reader: Reader, run_id: str, ends: list[pb.Event]) -> Iterator[pb.WatchResponse]:
    for end in ends:
        for batch in batches(read_parts(reader, run_id, reader.whole(end))):
            yield pb.WatchResponse(samples=batch)
        yield pb.WatchResponse(events=[end])
