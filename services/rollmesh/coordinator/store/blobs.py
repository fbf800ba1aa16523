"""Bytes stored once by their hash, for as long as they have an owner."""

import hashlib
import time
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from rollmesh import v1 as pb
from rollmesh.coordinator.store.database import Database
from rollmesh.core.errors import NotFound

PART_BYTES = 2 << 20


class Owner(NamedTuple):
    """A group, or else a whole run. With neither, it is a client that has yet to use the blob."""

    run: str = ""
    group_id: str = ""


def put_file(db: Database, owner: Owner, file: BinaryIO) -> pb.BlobRef:
    digest = hashlib.sha256()
    for data in _parts_of(file):
        digest.update(data)
    ref = pb.BlobRef(sha256=digest.hexdigest(), size=file.tell())
    with db.transaction():
        put(db, owner, ref.sha256, file)
    return ref


def put(db: Database, owner: Owner, sha256: str, file: BinaryIO) -> None:
    """Within a transaction. The owner comes first, since that keeps `delete_unowned` waiting."""
    db.run(
        "INSERT INTO blob_owners VALUES (?, ?, ?, ?) "
        "ON CONFLICT (run, group_id, sha256) DO UPDATE SET since = excluded.since",
        *(*owner, sha256, time.time()),
    )
    if not db.run("SELECT 1 FROM blobs WHERE sha256 = ? AND part = 0", sha256):
        for part, data in enumerate(_parts_of(file)):
            db.run("INSERT INTO blobs VALUES (?, ?, ?) ON CONFLICT DO NOTHING", sha256, part, data)


def parts(db: Database, sha256: str) -> Iterator[bytes]:
    number, is_last = 0, False
    while not is_last:
        found = db.column("SELECT data FROM blobs WHERE sha256 = ? AND part = ?", sha256, number)
        if not found:
            raise NotFound(f"There is no blob {sha256!r:.80}.")
        number, is_last = number + 1, len(found[0]) < PART_BYTES
        yield found[0]


def delete_unowned(db: Database, condition: str, *values: object) -> None:
    """Removes the owners that meet the condition, and the blobs that then have none."""
    if not db.run(f"SELECT 1 FROM blob_owners WHERE {condition} LIMIT 1", *values):
        return
    db.lock("blob_owners")
    theirs = db.column(f"SELECT DISTINCT sha256 FROM blob_owners WHERE {condition}", *values)
    db.run(f"DELETE FROM blob_owners WHERE {condition}", *values)
    db.run(
        "DELETE FROM blobs WHERE sha256 IN ? "
        "AND NOT EXISTS (SELECT 1 FROM blob_owners WHERE blob_owners.sha256 = blobs.sha256)",
        theirs,
    )


def _parts_of(file: BinaryIO) -> Iterable[bytes]:
    """The last is short, even if it must be empty, so that a reader knows the blob to be whole."""
    file.seek(0)
    while len(data := file.read(PART_BYTES)) == PART_BYTES:
        yield data
    yield data
