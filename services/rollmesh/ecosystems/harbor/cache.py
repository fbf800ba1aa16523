"""Where fetched tasks are kept. Each folder is named by its content, so none goes stale."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def root() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    return cache / "rollmesh/harbor"


@contextmanager
def locked(*names: str) -> Iterator[Path]:
    """A path in the cache, which may not exist yet, and which no other process is filling."""
    path = root().joinpath(*names)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f"{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield path
