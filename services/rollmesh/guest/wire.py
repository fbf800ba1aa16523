"""The frames between the runtime and a guest: many channels over one stream.

A channel is a command, a file transfer or a TCP connection. Neither side has more than WINDOW_BYTES
of a channel's data on their way, so both can always read on, and no channel holds up another.
"""

import struct

# To the guest. Requests are marshalled; answers never are, since the guest is not trusted.
PREPARE = 0  # the user, the workdir and the limits; answered by DONE or ERROR
START = 1  # answered by output and EXIT, or by ERROR
LISTEN = 2  # answered by DONE with the port
KILL = 3
PING = 4
# Both ways.
DATA = 5
END = 6  # no more DATA follows
TAKEN = 7  # this many bytes have left the window
CLOSE = 8
# From the guest.
STDERR = 9
EXIT = 10  # the exit code, negative if KILL is what ended it
ACCEPTED = 11  # opens an odd-numbered channel; holds the port that was called
DONE = 12
ERROR = 13  # an errno
# To the guest.
SET_USER = 14  # answered by DONE or ERROR

WINDOW_BYTES = 512 << 10
MAX_FRAME_BYTES = 2 << 20
SILENCE_SECONDS = 3600
"""A guest that hears nothing for this long ends its sandbox."""

NUMBER = struct.Struct("<i")
_HEADER = struct.Struct("<BII")


def pack(kind: int, channel: int, payload: bytes = b"") -> bytes:
    return _HEADER.pack(kind, channel, len(payload)) + payload


def unpack(buffer: bytearray) -> list[tuple[int, int, bytes]]:
    """Takes the whole frames out of the buffer: kind, channel and payload."""
    frames = []
    while len(buffer) >= _HEADER.size:
        kind, channel, size = _HEADER.unpack_from(buffer)
        if size > MAX_FRAME_BYTES:
            raise ValueError(f"a frame of {size} bytes")
        if len(buffer) < (end := _HEADER.size + size):
            break
        frames.append((kind, channel, bytes(buffer[_HEADER.size : end])))
        del buffer[:end]
    return frames
