"""A Dockerfile's context: the files beside it, less those that its .dockerignore names."""

import functools
import hashlib
import os
import time
from pathlib import Path
from typing import BinaryIO

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError

MAX_CONTEXT_BYTES = 8 << 30
# Thousands of tasks may share a context, and a service outlives edits to it.
_DIGEST_SECONDS = 10


def describe_build(path: Path) -> pb.Build:
    """`path` is a Dockerfile, or a folder that has one."""
    dockerfile = (path / "Dockerfile" if path.is_dir() else path).absolute()
    digest = _recent_digest(dockerfile, int(time.monotonic() / _DIGEST_SECONDS))
    return pb.Build(dockerfile=str(dockerfile), digest=digest)


def write_context(build: pb.Build, out: BinaryIO) -> None:
    from docker.utils.build import create_archive

    dockerfile = Path(build.dockerfile)
    if _digest(dockerfile) != build.digest:
        raise InputError(
            f"{dockerfile.parent} has changed since the task was listed. Put it back, or start a "
            "new run. A .dockerignore can leave out the files that change."
        )
    create_archive(str(dockerfile.parent), _names(dockerfile), fileobj=out)


@functools.lru_cache(maxsize=1024)
def _recent_digest(dockerfile: Path, _period: int) -> str:
    return _digest(dockerfile)


def _digest(dockerfile: Path) -> str:
    if not dockerfile.is_file():
        raise InputError(f"There is no {dockerfile}. Check the task's `dockerfile`.")
    digest, size = hashlib.sha256(os.fsencode(dockerfile.name)), 0
    for name in _names(dockerfile):
        path = dockerfile.parent / name
        status = path.lstat()
        if (size := size + status.st_size) > MAX_CONTEXT_BYTES:
            raise InputError(
                f"A build's context may take {MAX_CONTEXT_BYTES >> 30} GiB. Give {dockerfile} "
                "a folder of its own, or a .dockerignore."
            )
        content = ""
        if path.is_symlink():
            content = str(path.readlink())
        elif path.is_file():
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()
        digest.update(repr((name, status.st_mode, content)).encode())
    return digest.hexdigest()


def _names(dockerfile: Path) -> list[str]:
    from docker.utils.build import exclude_paths  # slow to import, and few tasks have a build

    ignore = dockerfile.with_name(".dockerignore")
    lines = ignore.read_text(encoding="utf-8-sig").splitlines() if ignore.is_file() else []
    patterns = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    return sorted(exclude_paths(str(dockerfile.parent), patterns, dockerfile.name))
