"""The tables, and the little in which SQLite and PostgreSQL differ."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from rollmesh.core.errors import InputError, Unavailable

FORMAT_VERSION = 1
TABLES = """
    -- `updates` counts the changes that every holder must take in before UpdateRun returns.
    CREATE TABLE runs (
        id TEXT PRIMARY KEY, created_at DOUBLE PRECISION NOT NULL, is_unfinished BIGINT NOT NULL,
        updates BIGINT NOT NULL, run {bytes} NOT NULL
    );
    CREATE TABLE events (
        run TEXT NOT NULL, seq BIGINT NOT NULL, kind BIGINT NOT NULL,
        group_id TEXT NOT NULL, episode_id TEXT NOT NULL, event {bytes} NOT NULL
    );
    CREATE UNIQUE INDEX events_by_seq ON events (run, seq);
    CREATE INDEX events_by_episode ON events (run, group_id, episode_id, seq);

    -- Those that have not ended. `holder` is '' while one waits to be claimed.
    CREATE TABLE open_groups (
        run TEXT NOT NULL, id TEXT NOT NULL, seq BIGINT NOT NULL, size BIGINT NOT NULL,
        holder TEXT NOT NULL, claims BIGINT NOT NULL, is_seized BIGINT NOT NULL,
        PRIMARY KEY (run, id)
    );
    CREATE INDEX open_groups_by_holder ON open_groups (run, holder, seq);
    -- So that submitting one again still changes nothing.
    CREATE TABLE pruned_groups (run TEXT NOT NULL, id TEXT NOT NULL, PRIMARY KEY (run, id));
    CREATE TABLE leases (
        run TEXT NOT NULL, holder TEXT NOT NULL, expires_at DOUBLE PRECISION NOT NULL,
        commits BIGINT NOT NULL, updates_seen BIGINT NOT NULL, is_working BIGINT NOT NULL,
        episodes BIGINT NOT NULL, slots BIGINT NOT NULL, is_rescoring BIGINT NOT NULL,
        has_lost_some BIGINT NOT NULL, PRIMARY KEY (run, holder)
    );

    CREATE TABLE blobs (
        sha256 TEXT NOT NULL, part BIGINT NOT NULL, data {bytes} NOT NULL,
        PRIMARY KEY (sha256, part)
    );
    CREATE TABLE blob_owners (
        run TEXT NOT NULL, group_id TEXT NOT NULL, sha256 TEXT NOT NULL,
        since DOUBLE PRECISION NOT NULL, PRIMARY KEY (run, group_id, sha256)
    );
    CREATE INDEX blob_owners_by_blob ON blob_owners (sha256);
"""


class StoreFailed(Unavailable):
    """If it ends a transaction, that may or may not have been committed."""


class Database(ABC):
    """Each thread has a connection of its own. SQL takes values at `?`, and a list at `IN ?`."""

    is_shared: bool
    """Whether other coordinators may be writing to it."""
    for_update: str
    """Added to a SELECT, it keeps other transactions from its rows until this one ends."""

    def __init__(self) -> None:
        self._connections: dict[int, Any] = {}

    @abstractmethod
    def run(self, sql: str, *values: object) -> list[Any]:
        """Gives its rows, if it has any."""

    @abstractmethod
    def insert(self, table: str, rows: Sequence[tuple[Any, ...]]) -> None: ...

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def now(self) -> float:
        """By a clock that all coordinators share."""

    @abstractmethod
    def lock(self, table: str) -> None:
        """Waits for the transactions that write to it, and keeps others out until this one ends."""

    @abstractmethod
    def announce(self, run_id: str) -> None:
        """Tells the other coordinators, once this transaction commits, that the run has changed."""

    @abstractmethod
    def announcements(self, seconds: float) -> Iterator[str]:
        """Those of the others, as they come, for that long."""

    @abstractmethod
    def interrupt_stalled(self, seconds: float) -> None:
        """Rolls back the transactions whose coordinator has been silent for that long."""

    @abstractmethod
    def _connect(self) -> Any: ...

    def column(self, sql: str, *values: object) -> list[Any]:
        return [value for (value,) in self.run(sql, *values)]

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    @property
    def _connection(self) -> Any:
        if (thread := threading.get_ident()) not in self._connections:
            self._connections[thread] = self._connect()
        return self._connections[thread]


def check_format(name: str, version: int) -> None:
    if version != FORMAT_VERSION:
        raise InputError(
            f"{name} has format {version}, but this release reads {FORMAT_VERSION}. Upgrade."
        )
