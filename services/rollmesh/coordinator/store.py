"""The event log on disk: one SQLite file in a folder."""

import copy
import fcntl
import hashlib
import io
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, NotFound
from rollmesh.core.images import images_in, messages_in, put_back_images, take_out_images
from rollmesh.rpc.sizes import CHUNK_BYTES, MAX_PAYLOAD_BYTES, chunks, file_chunks

FILE_NAME = "rollmesh.db"
FORMAT_VERSION = 1
KINDS = {field.name: field.number for field in pb.Event.DESCRIPTOR.oneofs_by_name["kind"].fields}

_APPLICATION_ID = 0x524D5348  # "RMSH"
_ROWS_PER_INSERT = 500
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE runs (id TEXT PRIMARY KEY, run BLOB NOT NULL);
    CREATE TABLE events (
        run TEXT NOT NULL, seq INTEGER NOT NULL, kind INTEGER NOT NULL,
        group_id TEXT NOT NULL, episode_id TEXT NOT NULL, event BLOB NOT NULL
    );
    CREATE UNIQUE INDEX events_by_seq ON events (run, seq);
    CREATE INDEX events_by_episode ON events (run, group_id, episode_id);
    CREATE TABLE blobs (sha256 TEXT PRIMARY KEY, data BLOB NOT NULL);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


class Row(NamedTuple):
    """An event, serialized at the moment that it happened."""

    run: str
    seq: int
    kind: int
    group_id: str
    episode_id: str
    event: bytes
    images: Mapping[str, bytes]
    """Those that the event refers to, by their hashes."""

    @classmethod
    def of(cls, run_id: str, event: pb.Event) -> "Row":
        images = {}
        if images_in(messages_in(event)):
            event = copy.copy(event)
            images = take_out_images(messages_in(event))
        kind, data = KINDS[str(event.WhichOneof("kind"))], event.SerializeToString()
        return cls(run_id, event.seq, kind, event.group_id, event.episode_id, data, images)

    @property
    def size(self) -> int:
        return len(self.event) + sum(map(len, self.images.values()))

    def whole(self) -> pb.Event:
        event = pb.Event.FromString(self.event)
        put_back_images(messages_in(event), self.images.__getitem__)
        return event


class Reader:
    """Sees only what is committed, and may be open while a coordinator writes."""

    def __init__(self, folder: Path) -> None:
        if not (folder / FILE_NAME).is_file():
            inside = max(folder.glob(f"*/{FILE_NAME}"), default=None)
            hint = f" Did you mean {inside.parent}?" if inside else ""
            raise InputError(f"{folder} holds no stored run: it has no {FILE_NAME}.{hint}")
        self._db = _connect(folder)

    def close(self) -> None:
        self._db.close()

    def runs(self) -> list[pb.Run]:
        rows = self._db.execute("SELECT run FROM runs ORDER BY rowid")
        return [pb.Run.FromString(data) for (data,) in rows]

    def run(self, run_id: str) -> pb.Run:
        if row := self._db.execute("SELECT run FROM runs WHERE id = ?", [run_id]).fetchone():
            return pb.Run.FromString(row[0])
        raise NotFound(f"There is no run {run_id!r:.140}.")

    def page(self, run_id: str, after: int, until: int, kinds: Iterable[str]) -> list[pb.Event]:
        """As many as fit in a message. Large ones and images are references; see `whole`."""
        query = f"SELECT event FROM events WHERE run = ? AND seq > ? AND seq <= ? {_only(kinds)}"
        events: list[pb.Event] = []
        size = 0
        with closing(self._db.execute(f"{query} ORDER BY seq", [run_id, after, until])) as rows:
            for (data,) in rows:
                size += len(data) + 4
                if events and size > MAX_PAYLOAD_BYTES:
                    break
                events.append(pb.Event.FromString(data))
        return events

    def events(self, run_id: str, kinds: Iterable[str] = (), after: int = 0) -> Iterator[pb.Event]:
        until = self.run(run_id).last_seq
        while page := self.page(run_id, after, until, kinds):
            yield from map(self.whole, page)
            after = page[-1].seq

    def events_of(
        self, run_id: str, group_id: str, episode_id: str = "", kinds: Iterable[str] = ()
    ) -> list[pb.Event]:
        """Those of one episode or, without one, those about the group itself."""
        rows = self._db.execute(
            "SELECT event FROM events INDEXED BY events_by_episode "
            f"WHERE run = ? AND group_id = ? AND episode_id = ? {_only(kinds)} ORDER BY rowid",
            [run_id, group_id, episode_id],
        )
        return [self.whole(pb.Event.FromString(data)) for (data,) in rows.fetchall()]

    def following(self, run_id: str, seq: int, kind: str) -> Iterator[pb.Event]:
        """The events of this kind that come straight after `seq`, each read when it is wanted."""
        query = f"SELECT event FROM events WHERE run = ? AND seq = ? {_only([kind])}"
        while row := self._db.execute(query, [run_id, seq := seq + 1]).fetchone():
            yield self.whole(pb.Event.FromString(row[0]))

    def unfinished_groups(self, run_id: str) -> list[str]:
        rows = self._db.execute(
            "SELECT group_id FROM events INDEXED BY events_by_episode "
            "WHERE run = ? AND group_id != '' AND episode_id = '' "
            "GROUP BY group_id HAVING max(kind = ?) = 0 ORDER BY min(seq)",
            [run_id, KINDS["group_ended"]],
        )
        return [group_id for (group_id,) in rows]

    def count(self, run_id: str, after: int, until: int, kind: str) -> int:
        query = (
            f"SELECT count(*) FROM events WHERE run = ? AND seq > ? AND seq <= ? {_only([kind])}"
        )
        return int(self._db.execute(query, [run_id, after, until]).fetchone()[0])

    def whole(self, event: pb.Event) -> pb.Event:
        if event.HasField("large"):
            event = pb.Event.FromString(self.read_blob(event.large.sha256))
        put_back_images(messages_in(event), self.read_blob)
        return event

    def read_blob(self, sha256: str) -> bytes:
        return b"".join(self.blob(sha256))

    def blob(self, sha256: str) -> Iterator[bytes]:
        query = "SELECT rowid, length(data) FROM blobs WHERE sha256 = ?"
        if not (row := self._db.execute(query, [sha256]).fetchone()):
            raise NotFound(f"There is no blob {sha256!r:.80}.")
        for start in range(0, row[1], 16 * CHUNK_BYTES):
            # Not held open between chunks, which would pin every other reader to this moment.
            with self._db.blobopen("blobs", "data", row[0], readonly=True) as blob:
                blob.seek(start)
                data = blob.read(16 * CHUNK_BYTES)
            yield from chunks(data)


class Writer:
    """There is only ever one for a folder. Use it from one thread at a time."""

    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._lock = (folder / "lock").open("w")
        except OSError as error:
            raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise InputError(f"Another rollmesh process is writing to {folder}.") from None
        self._db = _connect(folder, create=True)
        self._db.execute("PRAGMA synchronous = FULL")  # an event that was sent outlives a power cut

    def close(self) -> None:
        self._db.close()
        self._lock.close()

    def commit(self, runs: Sequence[tuple[str, bytes]], rows: Sequence[Row]) -> None:
        """The runs' states and their events change together or not at all."""
        with self._db:
            images = {sha256: data for row in rows for sha256, data in row.images.items()}
            self._db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", images.items())
            small = [
                row if len(row.event) <= MAX_PAYLOAD_BYTES else self._stub(row) for row in rows
            ]
            # Many rows to a statement, since each statement has to win back the interpreter lock.
            for start in range(0, len(small), _ROWS_PER_INSERT):
                batch = small[start : start + _ROWS_PER_INSERT]
                slots = ",".join(["(?,?,?,?,?,?)"] * len(batch))
                values = [value for row in batch for value in row[:6]]
                self._db.execute(f"INSERT INTO events VALUES {slots}", values)
            upsert = (
                "INSERT INTO runs VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET run = excluded.run"
            )
            self._db.executemany(upsert, runs)

    def put_file(self, file: BinaryIO) -> pb.BlobRef:
        with self._db:
            return self._insert_blob(file)

    def _insert_blob(self, file: BinaryIO) -> pb.BlobRef:
        digest = hashlib.sha256()
        for data in file_chunks(file):
            digest.update(data)
        ref = pb.BlobRef(sha256=digest.hexdigest(), size=file.tell())
        insert = "INSERT OR IGNORE INTO blobs VALUES (?, zeroblob(?))"
        added = self._db.execute(insert, [ref.sha256, ref.size])
        if added.rowcount and added.lastrowid:
            with self._db.blobopen("blobs", "data", added.lastrowid) as blob:
                for data in file_chunks(file):
                    blob.write(data)
        return ref

    def _stub(self, row: Row) -> Row:
        event = pb.Event.FromString(row.event)
        event.large.CopyFrom(self._insert_blob(io.BytesIO(row.event)))
        return row._replace(event=event.SerializeToString())


def _connect(folder: Path, *, create: bool = False) -> sqlite3.Connection:
    path = folder / FILE_NAME
    try:
        db = sqlite3.connect(path, check_same_thread=False)
        if create and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            db.execute("PRAGMA journal_mode = WAL")
            db.executescript(_SCHEMA)
        (application,) = db.execute("PRAGMA application_id").fetchone()
        (version,) = db.execute("PRAGMA user_version").fetchone()
    except sqlite3.DatabaseError as error:
        raise InputError(f"Cannot open {path}: {error}.") from None
    if application != _APPLICATION_ID:
        raise InputError(f"{path} is not a rollmesh store.")
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, but this release reads {FORMAT_VERSION}. Upgrade."
        )
    return db


def _only(kinds: Iterable[str]) -> str:
    numbers = ",".join(str(KINDS[kind]) for kind in kinds)
    return f"AND kind IN ({numbers})" if numbers else ""
