"""A stream says the same wherever it is cut, and what was written is what is read."""

from types import SimpleNamespace

from rollmesh.core.masking import Mask
from rollmesh.ecosystems.openreward.session import Session
from rollmesh.guest import wire
from rollmesh.runtime.link import Link
from rollmesh.workers import wire as worker_wire
from tests.fuzz.target import as_text, in_pieces, target, wait_for

PORT = 80
FRAMES = [
    wire.pack(wire.DATA, 2, b"out"),
    wire.pack(wire.STDERR, 2, b"err"),
    wire.pack(wire.TAKEN, 4, wire.NUMBER.pack(9)),
    wire.pack(wire.ACCEPTED, 1, wire.NUMBER.pack(PORT)),
    wire.pack(wire.END, 1),
    wire.pack(wire.EXIT, 2, wire.NUMBER.pack(0)),
    wire.pack(wire.ERROR, 4, wire.NUMBER.pack(2)),
]


@target([b"".join(FRAMES)], [frame.decode() for frame in FRAMES])
def guest(data):
    whole, pieces = (wait_for(through_link(cut)) for cut in ([data], in_pieces(data)))
    assert whole == pieces


async def through_link(pieces):
    """What the runtime has learned, or None if it hung up."""
    link, written = Link(), []
    link.connection_made(
        SimpleNamespace(write=written.append, is_closing=lambda: False, abort=lambda: None)
    )
    channels = [link.open(wire.START), link.open(wire.START)]
    link.listeners[PORT] = channels.append
    for piece in pieces:
        if not link.fault:
            link.data_received(piece)
    channels += [link.open(wire.START) for _ in range(8)]
    learned = [(each.data, each.stderr, each.outcome, each.is_open) for each in channels]
    link.connection_lost(None)
    assert not any(each.is_open for each in channels), "a reader would wait for ever"
    return None if link.fault else (learned, written)


@target([worker_wire.pack(worker_wire.Kind.OPEN, 7, b"item") + worker_wire.pack(4)], ["\0" * 13])
def worker(data):
    buffer, frames = bytearray(), []
    for piece in in_pieces(data):
        buffer += piece
        frames += worker_wire.unpack(buffer)
    assert frames == list(worker_wire.unpack(bytearray(data)))
    assert b"".join(worker_wire.pack(*frame) for frame in frames) + buffer == data


@target(
    ["event: task_id\r\ndata: 1\r\n\r\n: ping\n\nevent: chunk\ndata:  é\ndata\n\n"],
    ["event:", "data:", "data: ", "\n\n", "end"],
)
def openreward(data):
    assert wait_for(events_in([data])) == wait_for(events_in(in_pieces(data)))
    text = as_text(data).replace("\r", "")
    written = "".join(f"data: {line}\r\n" for line in text.split("\n"))
    stream = f"event: end\r\n{written}\r\n".encode()
    assert wait_for(events_in(in_pieces(stream))) == [("end", text)]


async def events_in(pieces):
    async def iter_any():
        for piece in pieces:
            yield piece

    response = SimpleNamespace(content=SimpleNamespace(iter_any=iter_any))
    return [event async for event in Session("", None, {})._events("/call", response)]


SECRETS = {"A": "abababab", "B": "ababababcd", "C": "cdcdcdcd"}


@target(["x abababab y ababababcdcdcdcd abababa"], ["ab", "cd", *SECRETS.values()])
def masking(data):
    mask = Mask(SECRETS)
    shown = b"".join(mask.apply(piece, is_last=False) for piece in in_pieces(data))
    shown += mask.apply(b"", is_last=True)
    assert shown == Mask(SECRETS).apply(data, is_last=True)
    assert not any(secret.encode() in shown for secret in SECRETS.values())
