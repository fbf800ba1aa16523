"""A guest is inside the sandbox, so the runtime must outlast whatever it sends."""

import asyncio
import socket
from contextlib import suppress

import pytest

from rollmesh.guest import wire
from rollmesh.runtime.link import Link


@pytest.fixture
async def ends():
    ours, theirs = socket.socketpair()
    _, link = await asyncio.get_running_loop().create_unix_connection(Link, sock=ours)
    reader, writer = await asyncio.open_unix_connection(sock=theirs)
    yield link, reader, writer
    link.hang_up()
    writer.close()


@pytest.mark.parametrize(
    "nonsense",
    [
        b"\xff" * 9,
        wire.pack(wire.EXIT, 2, b"no number"),
        wire.pack(wire.DATA, 2, bytes(1 << 20)) * 8,
    ],
    ids=["a huge frame", "a malformed frame", "more than the window"],
)
async def test_nonsense_ends_the_link(ends, nonsense):
    link, _, writer = ends
    channel = link.open(wire.START)
    writer.write(nonsense)
    with suppress(ConnectionError):
        await writer.drain()
    await asyncio.wait_for(link.ended.wait(), 30)
    assert "nonsense" in link.fault
    assert (channel.is_open, channel.outcome) == (False, None)


async def test_a_connection_to_a_port_that_nobody_opened_is_closed(ends):
    link, reader, writer = ends
    writer.write(wire.pack(wire.ACCEPTED, 1, wire.NUMBER.pack(80)))
    assert await reader.read(100) == wire.pack(wire.CLOSE, 1)
    assert not link.channels


async def test_a_guest_cannot_take_the_number_of_our_next_channel(ends):
    link, reader, writer = ends
    link.listeners[80] = lambda channel: channel.finish()
    writer.write(wire.pack(wire.ACCEPTED, 2, wire.NUMBER.pack(80)))
    assert await reader.read(100) == wire.pack(wire.CLOSE, 2)


async def test_a_guest_that_grants_room_but_never_reads_holds_the_writer_up(ends):
    link, _, writer = ends
    channel = link.open(wire.START)
    writer.transport.pause_reading()
    writer.write(wire.pack(wire.TAKEN, 2, wire.NUMBER.pack(2**31 - 1)))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(channel.write(bytes(16 << 20)), 0.3)
