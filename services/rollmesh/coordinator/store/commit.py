"""The one transaction in which a coordinator logs what it has done, and gets more to do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rollmesh import v1 as pb
from rollmesh.coordinator.store.books import Books, open_books
from rollmesh.coordinator.store.database import Database, StoreFailed
from rollmesh.coordinator.store.lease import Claim, Lease
from rollmesh.coordinator.store.rows import Row
from rollmesh.coordinator.store.shares import Standing
from rollmesh.core.errors import RollmeshError

Change = Callable[[Books, Lease], object]
"""To refuse, it raises a RollmeshError before it has changed anything."""


@dataclass(frozen=True)
class Fed:
    """Groups that move the feed on. They count only if it still stands at `before`."""

    before: pb.FeedState
    after: pb.FeedState
    rows: Sequence[Row]


@dataclass(frozen=True)
class Batch:
    run: pb.Run
    own: Standing
    running: int
    rows: Sequence[Row]
    fed: Fed | None
    trouble: str
    """A reason to end the feed."""
    changes: Sequence[Change]
    released: list[str]


@dataclass(frozen=True)
class Outcome:
    run: pb.Run
    updates: int
    updates_seen_by_others: int
    own: Standing
    slots: int
    """It may run this many at once. Its standing may count more, which it may just have started."""
    has_share: bool
    is_feeder: bool
    rows: list[Row]
    fed: Fed | None
    """These two are the batch's, as far as they counted."""
    kept: set[str] | None
    claims: list[Claim]
    results: list[object]
    """For each change, what it returned or raised."""


def commit(db: Database, batch: Batch, lease_seconds: float) -> Outcome:
    with open_books(db, batch.run) as books:
        lease = Lease(books, batch.own, lease_seconds)
        # Until it hears back, it goes on starting episodes in the slots that it had.
        in_use = min(max(batch.running, batch.own.slots), lease.own.episodes)
        books.append(rows := [row for row in batch.rows if is_kept(row, lease.kept)])
        lease.release(batch.released)
        fed = batch.fed if batch.fed and batch.fed.before == books.run.feed else None
        if fed:
            books.append(fed.rows)
            books.run.feed.CopyFrom(fed.after)
        if batch.trouble:
            books.end_feed(batch.trouble)
        results = [_attempt(change, books, lease) for change in batch.changes]
        shares = lease.claim_share()
        slots = shares.slots(lease.own.episodes)
        own = lease.save(max(slots, in_use))
    seen = [other.updates_seen for other in lease.others if other.episodes]
    return Outcome(
        run=books.run,
        updates=books.updates,
        updates_seen_by_others=min(seen, default=books.updates),
        own=own,
        slots=slots,
        has_share=shares.even > 0,
        is_feeder=shares.is_feeder,
        rows=rows,
        fed=fed,
        kept=lease.kept,
        claims=lease.claims,
        results=results,
    )


def is_kept(row: Row, kept: set[str] | None) -> bool:
    return kept is None or not row.group_id or row.group_id in kept


def _attempt(change: Change, books: Books, lease: Lease) -> object:
    try:
        return change(books, lease)
    except StoreFailed:
        raise
    except RollmeshError as refusal:
        return refusal
