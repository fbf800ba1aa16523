"""A real PostgreSQL of our own, on a Unix socket."""

import atexit
import functools
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import pytest

_DEBIANS = ":".join(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
INITDB = shutil.which("initdb", path=f"{os.environ['PATH']}:{_DEBIANS}")
needs_postgres = pytest.mark.skipif(not INITDB, reason="PostgreSQL's server is not installed")


class Postgres:
    def __init__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="rollmesh-pg-"))
        self._as = {"cwd": self._folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # as which it refuses to run
            shutil.chown(self._folder, "nobody")
            self._as["user"] = "nobody"
        self._numbers = itertools.count()
        subprocess.run(
            [INITDB, *["-U", "test", "-A", "trust", "-E", "UTF8", "-N", "data"]],
            check=True,
            **self._as,
        )
        self.start()

    def url(self, database):
        return f"postgresql://test@/{database}?host={self._folder}"

    def new_database(self):
        name = f"store{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        argv = [Path(INITDB).with_name("postgres"), "-D", "data", "-k", self._folder, "-h", ""]
        self.process = subprocess.Popen(argv, stderr=subprocess.DEVNULL, **self._as)
        while self.process.poll() is None:
            try:
                return psycopg.connect(self.url("postgres")).close()
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise AssertionError("PostgreSQL did not start")

    def crash(self):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def close(self):
        self.crash()
        shutil.rmtree(self._folder)


@functools.cache
def shared_server():
    if not INITDB:
        pytest.skip(**needs_postgres.kwargs)
    atexit.register((server := Postgres()).close)
    return server
