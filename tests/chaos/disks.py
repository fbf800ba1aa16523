"""Two ways for the store to run out of room. Neither touches the machine's own disk."""

import errno
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager

import psutil

from rollmesh.coordinator.store.sqlite import FILE_NAME
from tests.support.cluster import eventually

SPARE_BYTES = 8 << 20


class Quota:
    """Needs no privilege: the kernel refuses the coordinator's writes to any file."""

    name = "a limit on file size"

    def __init__(self, folder):
        self.folder = folder

    @contextmanager
    def full(self, pid):
        process = psutil.Process(pid)
        before = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (0, before[1]))
        yield
        process.rlimit(psutil.RLIMIT_FSIZE, before)


class Tmpfs:
    name = "a full tmpfs"

    def __init__(self, folder):
        self.folder = folder

    @contextmanager
    def full(self, pid):
        assert self.folder.is_mount()
        # To fill all of it takes seconds, in which the episodes that it should hit would end.
        total, used, _ = shutil.disk_usage(self.folder)
        self._resize(used + SPARE_BYTES)
        # Or commits would go on for a while in the room that the write-ahead log already has.
        with closing(sqlite3.connect(self.folder / FILE_NAME)) as db:
            eventually(lambda: db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0)
        ballast = self.folder / "ballast"
        with ballast.open("wb", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 20))
            except OSError as error:
                assert error.errno == errno.ENOSPC
        yield
        self._resize(total)
        ballast.unlink()

    def _resize(self, size):
        subprocess.run(["mount", "-o", f"remount,size={size}", self.folder], check=True)


@contextmanager
def disk_at(folder, tmpfs_mb):
    """A tmpfs of that size, if one is wanted and we may mount it."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={tmpfs_mb}m", "chaos", folder]
    if not (tmpfs_mb and os.geteuid() == 0) or subprocess.run(mount).returncode:
        yield Quota(folder)
        return
    try:
        yield Tmpfs(folder)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
