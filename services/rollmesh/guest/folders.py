"""Removing a folder, whatever a command has made of it."""

import os
import time
from contextlib import suppress
from pathlib import Path

_TRIES = 5
_MAX_PATH_BYTES = 512


def remove(folder: Path) -> None:
    """It tries again, because a process that was just killed may finish one more write."""
    for tries_left in reversed(range(_TRIES)):
        try:
            if folder.is_symlink() or not folder.is_dir():
                folder.unlink(missing_ok=True)
            else:
                _empty(folder)
                folder.rmdir()
            return
        except OSError:
            if not tries_left:
                raise
            time.sleep(0.05)


def _empty(top: Path) -> None:
    pending, emptied = [top], []
    while pending:
        emptied.append(folder := pending.pop())
        with suppress(OSError):  # the rest can still go, and the caller sees what is left
            folder.chmod(0o700)
        for entry in list(os.scandir(folder)):
            path = Path(entry)
            with suppress(OSError):
                if not entry.is_dir(follow_symlinks=False):
                    path.unlink()
                elif len(bytes(path)) - len(bytes(top)) < _MAX_PATH_BYTES:
                    pending.append(path)
                else:  # it moves up to the top, so that no nesting is too deep to name
                    path.chmod(0o700)
                    pending.append(path.rename(top / os.urandom(8).hex()))
    for folder in reversed(emptied[1:]):
        with suppress(OSError):
            folder.rmdir()
