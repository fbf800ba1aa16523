"""The durable state of runs, in SQLite or PostgreSQL. Everything here blocks."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from rollmesh.coordinator.store.database import Database
from rollmesh.coordinator.store.reader import Reader
from rollmesh.coordinator.store.sqlite import Sqlite
from rollmesh.core.errors import InputError, require


def is_url(location: str | Path) -> bool:
    return "://" in str(location)


def open_database(location: str | Path, *, writing: bool = False) -> Database:
    """A folder, or a URL. Opening it for writing creates what is missing."""
    if not is_url(location):
        return Sqlite(Path(location), writing=writing)
    if not str(location).startswith(("postgresql://", "postgres://")):
        raise InputError("A store is a folder, or a URL that starts with postgresql://.")
    require("psycopg", "postgres")
    from rollmesh.coordinator.store.postgres import Postgres

    return Postgres(str(location), writing=writing)


@contextmanager
def open_reader(location: str | Path) -> Iterator[Reader]:
    with closing(open_database(location)) as db:
        yield Reader(db)
