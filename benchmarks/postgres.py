"""A real PostgreSQL with default settings, in a temporary folder and on a Unix socket."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import psycopg

_DEBIANS = ":".join(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
INITDB = shutil.which("initdb", path=f"{os.environ['PATH']}:{_DEBIANS}")


class Postgres:
    def __init__(self) -> None:
        if not INITDB:
            raise SystemExit("This needs PostgreSQL's server, with `initdb` on the PATH.")
        self._folder = Path(tempfile.mkdtemp(prefix="rollmesh-pg-"))
        self._server = Path(INITDB).with_name("postgres")
        self._numbers = itertools.count()
        self._how: dict[str, Any] = {"cwd": self._folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # as which it refuses to run
            shutil.chown(self._folder, "nobody")
            self._how["user"] = "nobody"
        subprocess.run(
            [INITDB, "-Utest", "-Atrust", "-EUTF8", "-N", "data"], check=True, **self._how
        )
        self.start()

    def new_database(self) -> str:
        """Gives its URL."""
        name = f"store{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def start(self) -> None:
        argv: list[str | Path] = [self._server, "-D", "data", "-k", self._folder, "-h", ""]
        self.process = subprocess.Popen(argv, stderr=subprocess.DEVNULL, **self._how)
        while self.process.poll() is None:
            try:
                return psycopg.connect(self._url("postgres")).close()
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise RuntimeError("PostgreSQL did not start.")

    def crash(self) -> None:
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def close(self) -> None:
        self.crash()
        shutil.rmtree(self._folder)

    def _url(self, database: str) -> str:
        return f"postgresql://test@/{database}?host={self._folder}"
