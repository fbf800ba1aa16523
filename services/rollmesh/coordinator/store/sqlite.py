"""A store in one file, to which only one process writes."""

import fcntl
import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rollmesh.coordinator.store import database
from rollmesh.coordinator.store.database import Database, StoreFailed
from rollmesh.core.errors import InputError

FILE_NAME = "rollmesh.db"
_APPLICATION_ID = 0x524D5348  # "RMSH"
_ROWS_PER_INSERT = 500
_SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    BEGIN;
    {database.TABLES.format(bytes="BLOB")}
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {database.FORMAT_VERSION};
    COMMIT;
"""


class Sqlite(Database):
    """Write from one thread at a time."""

    is_shared = False
    for_update = ""

    def __init__(self, folder: Path, *, writing: bool) -> None:
        super().__init__()
        self._path, self._held = folder / FILE_NAME, ExitStack()
        try:
            self._lock_folder(folder) if writing else _check_present(folder)
            self._check_file(create=writing)
        except BaseException:
            self.close()
            raise

    def run(self, sql: str, *values: object) -> list[Any]:
        sql = sql.replace("IN ?", "IN (SELECT value FROM json_each(?))")
        given = [json.dumps(each) if isinstance(each, list) else each for each in values]
        return self._execute(sql, given)

    def insert(self, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
        # Many rows to a statement, since each statement has to win back the interpreter lock.
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            batch = rows[start : start + _ROWS_PER_INSERT]
            slots = ",".join([f"({','.join('?' * len(batch[0]))})"] * len(batch))
            self._execute(f"INSERT INTO {table} VALUES {slots}", [v for row in batch for v in row])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            self.run("COMMIT")
        finally:
            self._connection.rollback()

    def now(self) -> float:
        return time.time()

    # With one writer, there is nobody to wait for, to tell or to hear from.

    def lock(self, table: str) -> None:
        pass

    def announce(self, run_id: str) -> None:
        pass

    def announcements(self, seconds: float) -> Iterator[str]:
        return iter(())

    def interrupt_stalled(self, seconds: float) -> None:
        pass

    def close(self) -> None:
        super().close()
        self._held.close()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        connection.execute(
            "PRAGMA synchronous = FULL"
        )  # an event that was sent outlives a power cut
        return connection

    def _execute(self, sql: str, values: Sequence[object]) -> list[Any]:
        try:
            return list(self._connection.execute(sql, values))
        except sqlite3.Error as error:
            raise StoreFailed(f"Cannot use the store: {error}") from None

    def _lock_folder(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = self._held.enter_context((folder / "lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another rollmesh process is writing to {folder}. "
                "Only a PostgreSQL store can have several coordinators."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None

    def _check_file(self, *, create: bool) -> None:
        try:
            db = self._connection
            if create and not db.execute("SELECT 1 FROM sqlite_master").fetchall():
                db.executescript(_SCHEMA)
            (application,) = db.execute("PRAGMA application_id").fetchone()
            (version,) = db.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            raise InputError(f"Cannot open {self._path}: {error}.") from None
        if application != _APPLICATION_ID:
            raise InputError(f"{self._path} is not a rollmesh store.")
        database.check_format(str(self._path), version)


def _check_present(folder: Path) -> None:
    if not (folder / FILE_NAME).is_file():
        inside = max(folder.glob(f"*/{FILE_NAME}"), default=None)
        hint = f" Did you mean {inside.parent}?" if inside else ""
        raise InputError(f"{folder} holds no stored run: it has no {FILE_NAME}.{hint}")
