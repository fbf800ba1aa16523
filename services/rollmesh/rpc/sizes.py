"""Keeping every message under the size that stock gRPC clients accept."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO, TypeVar

from google.protobuf.message import Message

M = TypeVar("M", bound=Message)
S = TypeVar("S", bytes, list[int], list[str])

MAX_MESSAGE_BYTES = 1 << 20
# What one item or one batch may hold, leaving room for whatever is wrapped around it.
MAX_PAYLOAD_BYTES = 900 << 10
CHUNK_BYTES = 256 << 10


def chunks(data: S, size: int = CHUNK_BYTES) -> Iterator[S]:
    for start in range(0, len(data), size):
        yield data[start : start + size]


def file_chunks(file: BinaryIO) -> Iterator[bytes]:
    """From its start."""
    file.seek(0)
    return iter(lambda: file.read(CHUNK_BYTES), b"")


def batches(items: Iterable[M]) -> Iterator[list[M]]:
    """As many as fit in a message. An item that is too large by itself comes alone."""
    batch: list[M] = []
    total = 0
    for item in items:
        size = item.ByteSize() + 4  # its tag and length
        if batch and total + size > MAX_PAYLOAD_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch
