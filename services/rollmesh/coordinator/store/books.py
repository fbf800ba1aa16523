"""One run within a transaction. Every change to it is made here, with the event that says so."""

import hashlib
import io
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rollmesh import v1 as pb
from rollmesh.coordinator.store import blobs
from rollmesh.coordinator.store.database import Database
from rollmesh.coordinator.store.reader import NoSuchRun, Reader
from rollmesh.coordinator.store.rows import KINDS, RESCORED, Row
from rollmesh.core.errors import OutOfRange
from rollmesh.rpc.sizes import MAX_PAYLOAD_BYTES

_Blob = tuple[str, blobs.Owner, bytes]


class Books:
    """Only one transaction at a time has a run's books, so its events are numbered without gaps."""

    def __init__(self, db: Database, run: pb.Run, updates: int) -> None:
        self.db, self.reader = db, Reader(db)
        self.run = run
        self.updates = updates
        self.is_news = False
        """Whether other coordinators should hear of it, even if the run is as it was."""

    def append(self, rows: Sequence[Row]) -> None:
        run, added = self.run, Counter[str]()
        events, opened, ended = [], [], []
        kept: list[_Blob] = []
        for seq, row in enumerate(rows, run.last_seq + 1):
            events.append(
                (run.id, seq, row.kind, row.group_id, row.episode_id, self._stored(seq, row, kept))
            )
            if row.counts:
                added.update(row.counts)
            if row.kind == KINDS["group_submitted"]:
                opened.append((run.id, row.group_id, seq, row.counts["episodes"], "", 0, 0))
            elif row.kind == KINDS["group_ended"]:
                ended.append(row.group_id)
        for sha256, owner, data in sorted(kept):  # or two runs could wait for each other
            blobs.put(self.db, owner, sha256, io.BytesIO(data))
        self.db.insert("events", events)
        self.db.insert("open_groups", opened)
        if ended:
            self.db.run("DELETE FROM open_groups WHERE run = ? AND id IN ?", run.id, ended)
        run.last_seq += len(rows)
        for name, amount in added.items():
            setattr(run.counts, name, getattr(run.counts, name) + amount)

    def log(self, **fields: Any) -> None:
        self.append([Row.of(pb.Event(time=time.time(), **fields))])

    def changed(self) -> None:
        """Call after creating the run, or changing what `UpdateRun` can change."""
        self.updates += 1
        self.log(run_changed=self.run)

    def acknowledge(self, seq: int) -> None:
        run = self.run
        if seq > run.last_seq:
            raise OutOfRange(f"The log ends at {run.last_seq}, before {seq}.")
        if seq > run.acked_seq:
            run.counts.acked_groups += self.reader.count(run.id, run.acked_seq, seq, "group_ended")
            run.acked_seq = seq

    def end_feed(self, error: str = "") -> None:
        """Without an error it ends for good, even if an error had ended it for now."""
        feed = self.run.feed
        if is_feeding(self.run) or (feed.error and not error):
            feed.ended, feed.error = True, error
            self.log(feed_ended=feed)

    def retry_feed(self) -> None:
        if self.run.feed.error:
            self.run.feed.ended, self.run.feed.error = False, ""

    def _stored(self, seq: int, row: Row, kept: list[_Blob]) -> bytes:
        """Gives what goes in the table, and adds the rest to `kept`."""
        data = pb.Event(seq=seq).SerializeToString() + row.event  # joined messages parse as one
        if not row.images and len(data) <= MAX_PAYLOAD_BYTES:
            return data
        # A rescored event may outlive the rest of its group.
        owner = blobs.Owner(self.run.id, "" if row.kind in RESCORED else row.group_id)
        kept += [(sha256, owner, image) for sha256, image in row.images.items()]
        if len(data) <= MAX_PAYLOAD_BYTES:
            return data
        stub = pb.Event.FromString(data)
        stub.large.CopyFrom(pb.BlobRef(sha256=hashlib.sha256(data).hexdigest(), size=len(data)))
        kept.append((stub.large.sha256, owner, data))
        return stub.SerializeToString()


@contextmanager
def open_books(db: Database, run: pb.Run, *, create: bool = False) -> Iterator[Books]:
    """Those of the run with this id and time of creation. With `create`, any that has the id."""
    with db.transaction():
        if create:
            insert = "INSERT INTO runs VALUES (?, ?, 0, 0, ?) ON CONFLICT DO NOTHING"
            db.run(insert, run.id, run.created_at, run.SerializeToString())
        found = db.run(f"SELECT run, updates FROM runs WHERE id = ? {db.for_update}", run.id)
        before, updates = found[0] if found else (b"", 0)
        books = Books(db, state := pb.Run.FromString(before), updates)
        if not found or (state.created_at != run.created_at and not create):
            raise NoSuchRun(run.id)
        yield books
        if is_changed := state != pb.Run.FromString(before):
            db.run(
                "UPDATE runs SET is_unfinished = ?, updates = ?, run = ? WHERE id = ?",
                *(int(not is_idle(state) or bool(state.feed.error)), books.updates),
                *(state.SerializeToString(), run.id),
            )
        if is_changed or books.is_news:
            db.announce(run.id)


def is_feeding(run: pb.Run) -> bool:
    return run.config.HasField("feed") and not run.feed.ended


def is_idle(run: pb.Run) -> bool:
    return run.counts.ended_groups == run.counts.groups and not is_feeding(run)


def unfinished_episodes(run: pb.Run) -> int:
    counts = run.counts
    return counts.episodes - counts.scored - counts.failed - counts.cancelled
