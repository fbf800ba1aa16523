"""The runtime's folder on this host, and clearing up after a runtime that was killed.

Run as a program, this is the janitor: it waits on a pipe, which closes however the runtime ends.
Should both be killed, the next runtime finds the folder unlocked, and sweeps it.
"""

import fcntl
import functools
import itertools
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from rollmesh.guest import folders, marks

_PREFIX = "rollmesh-runtime-"


class Scratch:
    def __init__(self) -> None:
        # Resolved, so that a workdir is what `pwd` prints.
        parent = Path(tempfile.gettempdir()).resolve()
        number = marks.new_block_number()
        self.folder = parent / f"{_PREFIX}{number}"
        self.marks = iter(marks.block(number))
        self._names = itertools.count(1)
        self._claim()
        self._janitor = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of a signal to the runtime's group
        )
        threading.Thread(target=_sweep, args=[parent], daemon=True).start()

    def new_folder(self, kind: str) -> Path:
        if not self.folder.is_dir():  # a command that nothing isolates may have emptied TMPDIR
            self._claim()
        folder = self.folder / f"{kind}-{next(self._names)}"
        folder.mkdir(0o700)
        return folder

    def _claim(self) -> None:
        draft = Path(tempfile.mkdtemp(dir=self.folder.parent))  # no sweep may see it unlocked
        _lock(draft)
        draft.rename(self.folder)


@functools.cache
def scratch() -> Scratch:
    return Scratch()


def _lock(folder: Path) -> int:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(fd)
        raise
    return fd


def _sweep(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError, ValueError):
            if folder.lstat().st_uid == os.getuid():
                os.close(_lock(folder))
                _clear(folder)


def _clear(folder: Path) -> None:
    marks.kill(marks.block(int(folder.name.removeprefix(_PREFIX))))
    with suppress(OSError):
        folders.remove(folder)


if __name__ == "__main__":
    sys.stdin.read()
    _clear(Path(sys.argv[1]))
