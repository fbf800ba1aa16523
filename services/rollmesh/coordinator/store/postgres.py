"""A store in the schema `rollmesh` of a PostgreSQL database, which coordinators may share."""

import re
import secrets
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from rollmesh.coordinator.store import database
from rollmesh.coordinator.store.database import Database, StoreFailed
from rollmesh.core.errors import InputError

# Without these, a server that vanishes holds a connection for hours.
_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 5}
_DEFAULTS |= {"tcp_user_timeout": 30_000}
# Every query has its index, but tables grow from nothing faster than their statistics do.
_SESSION = "SET search_path = rollmesh; SET enable_seqscan = off; SET jit = off"
# With statistics of earlier runs, the planner takes a new one for tiny, and reads all of it.
_NO_STATISTICS = "".join(
    f"ALTER TABLE {table} ALTER run SET STATISTICS 0;"
    for table in ("events", "open_groups", "pruned_groups", "blob_owners")
)
_SCHEMA = f"""
    CREATE SCHEMA IF NOT EXISTS rollmesh;
    {database.TABLES.format(bytes="BYTEA")}
    {_NO_STATISTICS}
    CREATE TABLE format (version BIGINT NOT NULL);
    INSERT INTO format VALUES ({database.FORMAT_VERSION});
"""
# A statement that takes long to send would pass for that of a frozen coordinator.
_COPY_BYTES = 4 << 20
_TYPES = {str: "text", int: "int8", float: "float8", bytes: "bytea"}


class Postgres(Database):
    is_shared = True
    for_update = "FOR UPDATE"

    def __init__(self, url: str, *, writing: bool) -> None:
        super().__init__()
        self._id = secrets.token_hex(8)
        self._settings = _DEFAULTS | _read_url(url)
        try:
            self._check_schema(create=writing)
        except BaseException:
            self.close()
            raise

    def run(self, sql: str, *values: object) -> list[Any]:
        sql = sql.replace("IN ?", "= ANY(?)").replace("?", "%s")
        with self._failing():
            cursor = self._connection.execute(sql, list(map(_storable, values)), binary=True)
            return list(cursor.fetchall()) if cursor.rownumber is not None else []

    def insert(self, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
        left = deque(rows)
        while left:
            sql, room = f"COPY {table} FROM STDIN (FORMAT BINARY)", _COPY_BYTES
            with self._failing(), self._connection.cursor().copy(sql) as copy:
                copy.set_types([_TYPES[type(value)] for value in rows[0]])
                while left and room > 0:
                    copy.write_row(row := left.popleft())
                    room -= len(row[-1]) if isinstance(row[-1], bytes) else 100

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._failing(), self._connection.transaction():
            yield

    def now(self) -> float:
        return float(self.column("SELECT extract(epoch FROM clock_timestamp())")[0])

    def lock(self, table: str) -> None:
        self.run(f"LOCK TABLE {table} IN EXCLUSIVE MODE")

    def announce(self, run_id: str) -> None:
        self.run("SELECT pg_notify('rollmesh', ?)", f"{self._id} {run_id}")

    def announcements(self, seconds: float) -> Iterator[str]:
        with self._failing():
            self._connection.execute("LISTEN rollmesh")
            for notice in self._connection.notifies(timeout=seconds):
                sender, _, run_id = notice.payload.partition(" ")
                if sender != self._id:
                    yield run_id

    def interrupt_stalled(self, seconds: float) -> None:
        # The server's own idle timeout would miss one that froze in the middle of a statement.
        self.run(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE application_name = 'rollmesh' AND datname = current_database() "
            "AND usename = current_user AND xact_start IS NOT NULL AND wait_event_type = 'Client' "
            "AND state_change < clock_timestamp() - make_interval(secs => ?)",
            float(seconds),
        )

    def _connect(self) -> psycopg.Connection[Any]:
        settings: dict[str, Any] = self._settings | {"application_name": "rollmesh"}
        connection = psycopg.connect(autocommit=True, **settings)
        connection.execute(_SESSION)
        return connection

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            # The next use starts afresh, whatever state this has left the connection in.
            if connection := self._connections.pop(threading.get_ident(), None):
                connection.close()
            cause = " ".join(str(error).split())
            raise StoreFailed(f"Cannot use the store in PostgreSQL: {cause}") from None

    def _check_schema(self, *, create: bool) -> None:
        with self.transaction():
            self.run("SELECT pg_advisory_xact_lock(hashtext('rollmesh'))")  # replicas start at once
            if not self.run("SELECT 1 FROM pg_tables WHERE schemaname = 'rollmesh'"):
                if not create:
                    raise InputError("That database holds no rollmesh store.")
                self._connection.execute(_SCHEMA)
            database.check_format("The store", self.column("SELECT version FROM format")[0])


def _read_url(url: str) -> dict[str, Any]:
    """libpq's messages would quote a password that it took for something else."""
    with suppress(psycopg.Error):
        parts = conninfo_to_dict(url)
        has_port = re.fullmatch(r"[\d,]*", str(parts.get("port", "")))
        if has_port and "@" not in f"{parts.get('host')}{parts.get('dbname')}":
            return parts
    raise InputError(
        "The store's URL cannot be read. Write postgresql://USER@HOST:PORT/DATABASE, and put the "
        "password in PGPASSWORD, or percent-encode it."
    )


def _storable(value: object) -> object:
    """Its text can hold no NUL. Nor can an id, so one that a caller sends then matches nothing."""
    if isinstance(value, list):
        return list(map(_storable, value))
    return value.replace("\0", "\ufffd") if isinstance(value, str) else value
