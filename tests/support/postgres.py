import atexit
import functools

import pytest

from benchmarks.postgres import INITDB, Postgres

needs_postgres = pytest.mark.skipif(not INITDB, reason="PostgreSQL's server is not installed")


@functools.cache
def shared_server():
    if not INITDB:
        pytest.skip(**needs_postgres.kwargs)
    atexit.register((server := Postgres()).close)
    return server
