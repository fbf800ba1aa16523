"""The frames that a supervisor and its worker exchange over their socket."""

import enum
import struct
from collections.abc import Iterator
from typing import NamedTuple

BEAT_SECONDS = 0.25
LOOP_ON_MAIN_THREAD = "--loop-on-main-thread"
_HEADER = struct.Struct("<BQI")


class Kind(enum.IntEnum):
    ITEM = enum.auto()
    """Either way: one serialized item of the service's proto."""
    OPEN = enum.auto()
    """To the worker: a job's first item."""
    OPEN_EXCLUSIVE = enum.auto()
    """The same, with the promise that no other job comes until it ends."""
    BEAT = enum.auto()
    """The worker's event loop is running."""
    ENTER = enum.auto()
    """The job is entering users' code. The payload is its deadline in seconds, and its name."""
    LEAVE = enum.auto()
    END = enum.auto()
    """The job's last item."""
    RETIRE = enum.auto()
    """The worker is stuck with a thread that it cannot stop, and asks to be killed.

    With a key, it is also that job's END.
    """


class Frame(NamedTuple):
    kind: int
    key: int
    """The supervisor's number for the job."""
    payload: bytes


def pack(kind: Kind, key: int = 0, payload: bytes = b"") -> bytes:
    return _HEADER.pack(kind, key, len(payload)) + payload


def unpack(buffer: bytearray) -> Iterator[Frame]:
    """Removes the complete frames from the front of `buffer`."""
    while len(buffer) >= _HEADER.size:
        kind, key, size = _HEADER.unpack_from(buffer)
        end = _HEADER.size + size
        if len(buffer) < end:
            return
        payload = bytes(buffer[_HEADER.size : end])
        del buffer[:end]
        yield Frame(kind, key, payload)
