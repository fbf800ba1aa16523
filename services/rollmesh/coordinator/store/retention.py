"""Removing what is no longer wanted, a little at a time so that runs go on meanwhile."""

import time

from rollmesh import v1 as pb
from rollmesh.coordinator.store import blobs
from rollmesh.coordinator.store.books import Books, is_idle, open_books
from rollmesh.coordinator.store.database import Database
from rollmesh.coordinator.store.lease import being_rescored
from rollmesh.coordinator.store.rows import KINDS, RESCORED
from rollmesh.core.errors import NotReady

GROUPS_AT_A_TIME = 100
UPLOAD_SECONDS = 7 * 24 * 3600
"""How long a blob from a client is kept if no event holds it."""


def prune_some(db: Database, run: pb.Run, until: int) -> bool:
    """Says whether it has reached `until`."""
    with open_books(db, run) as books:
        if until > books.run.acked_seq:
            raise NotReady(
                f"Only what has been acknowledged can be pruned: up to {books.run.acked_seq}."
            )
        return _prune(books, until)


def delete_some(db: Database, run: pb.Run) -> bool:
    """Says whether the run is gone."""
    with open_books(db, run) as books:
        if not is_idle(books.run):
            raise NotReady(f"The run {run.id} has not finished. Cancel all of it first.")
        books.end_feed()  # or one that ended in an error would be tried again meanwhile
        books.acknowledge(books.run.last_seq)
        if not _prune(books, books.run.last_seq):
            return False
        for table in ("events", "pruned_groups", "leases"):
            db.run(f"DELETE FROM {table} WHERE run = ?", run.id)
        blobs.delete_unowned(db, "run = ?", run.id)
        db.run("DELETE FROM runs WHERE id = ?", run.id)
        books.is_news = True
        return True


def _prune(books: Books, until: int) -> bool:
    """Groups go whole, by where they ended. The earlier events of those that end later stay."""
    db, run = books.db, books.run
    if db.run("SELECT 1 FROM leases WHERE run = ? AND is_rescoring = 1", run.id):
        raise being_rescored(run.id)
    if until <= run.pruned_seq:
        return True
    within = "FROM events WHERE run = ? AND seq > ? AND seq <= ?"
    ends = db.run(
        f"SELECT seq, group_id {within} AND kind = ? ORDER BY seq LIMIT {GROUPS_AT_A_TIME}",
        *(run.id, run.pruned_seq, until, KINDS["group_ended"]),
    )
    reach, ids = until if len(ends) < GROUPS_AT_A_TIME else ends[-1][0], [id for _, id in ends]
    rescored = f"kind IN {RESCORED}"
    db.run(f"DELETE FROM events WHERE run = ? AND group_id IN ? AND NOT {rescored}", run.id, ids)
    db.run(f"DELETE {within} AND (group_id = '' OR {rescored})", run.id, run.pruned_seq, reach)
    db.insert("pruned_groups", [(run.id, id) for id in ids])
    blobs.delete_unowned(db, "run = ? AND group_id IN ?", run.id, ids)
    blobs.delete_unowned(db, "run = '' AND since < ?", time.time() - UPLOAD_SECONDS)
    run.pruned_seq = reach
    return reach == until
