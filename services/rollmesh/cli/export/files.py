"""Writing files whole or not at all, and never in the place of another."""

import hashlib
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from rollmesh.cli.export.rows import Row, to_json
from rollmesh.core.errors import InputError

IMAGE_SUFFIXES = {
    "image/png": ".png",
    "image/jpeg": ".jpg",
    "image/gif": ".gif",
    "image/webp": ".webp",
}
_MAX_NAME_CHARS = 100


def write_lines(rows: Iterable[Row], file: BinaryIO) -> None:
    for row in rows:
        file.write(to_json(row) + b"\n")


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """It gets its name once it is complete."""
    partial = path.parent / f".rollmesh-{secrets.token_hex(4)}.partial"
    try:
        _refuse_existing(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            try:
                yield file
                file.flush()
                _refuse_existing(path)  # a long export gives another time to appear
                partial.rename(path)
            finally:
                partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


def _refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists. Remove it, or choose another name.")


def file_name(id: str) -> str:
    """Harmless, and another for each id, also where the file system ignores case."""
    plain = re.sub(r"[^a-z0-9_.-]|^[.-]", "_", id.lower())[:_MAX_NAME_CHARS]
    return plain if plain == id else f"{plain}~{hashlib.sha256(id.encode()).hexdigest()[:12]}"


@dataclass(frozen=True)
class ImageFolder:
    """Holds each image once, under its hash. Several exports can share it."""

    folder: Path
    base: Path = Path()
    """What `folder`, and so each image's path, counts from."""

    def save(self, data: bytes, media_type: str) -> str:
        name = hashlib.sha256(data).hexdigest() + IMAGE_SUFFIXES.get(media_type, "")
        if not (path := self.base / self.folder / name).exists():
            with new_file(path) as file:
                file.write(data)
        return str(self.folder / name)
