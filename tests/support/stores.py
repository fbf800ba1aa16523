"""Copying a stored run, and damaging it to see that `rollmesh audit` notices."""

import sqlite3
from contextlib import closing

from rollmesh import v1 as pb
from rollmesh.coordinator.store import open_database, open_reader
from rollmesh.coordinator.store.books import open_books
from rollmesh.coordinator.store.rows import KINDS, Row
from rollmesh.coordinator.store.sqlite import FILE_NAME


def copy_run(store, run_id, folder):
    """Out of a store that other tests share."""
    with open_reader(store) as reader, closing(open_database(folder, writing=True)) as db:
        run = reader.run(run_id)
        events = (event for event in reader.events(run_id) if event.seq <= run.last_seq)
        with open_books(db, pb.Run(id=run_id), create=True) as books:
            books.append(list(map(Row.of, events)))
            books.run.CopyFrom(run)
    return folder


def change_events(folder, kind, change):
    """Gives `change` the store's events of a kind, in order, and keeps what it does to them."""
    with closing(sqlite3.connect(folder / FILE_NAME)) as db, db:
        query = "SELECT rowid, event FROM events WHERE kind = ? ORDER BY rowid"
        rows = db.execute(query, [KINDS[kind]])
        events = {rowid: pb.Event.FromString(data) for rowid, data in rows}
        result = change(list(events.values()))
        changed = [(event.SerializeToString(), rowid) for rowid, event in events.items()]
        db.executemany("UPDATE events SET event = ? WHERE rowid = ?", changed)
    return result


def change_node(folder, change, *, sampled=True):
    """Changes the last node that the model sampled, or else did not. Returns its event."""

    def last(events):
        event = [e for e in events if e.HasField("node") and e.node.sampled == sampled][-1]
        change(event.node)
        return event

    return change_events(folder, "node", last)


def change_one_token(folder, *, sampled=True, position=-1):
    """Puts a neighbouring id in the place of one, by default the very last that was sampled."""

    def change(node):
        node.token_ids[position] ^= 1

    return change_node(folder, change, sampled=sampled)
