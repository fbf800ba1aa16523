import asyncio
from contextlib import nullcontext, suppress
from types import SimpleNamespace

from rollmesh.guest import wire
from rollmesh.runtime.hosted.transport import ProgramTransport
from rollmesh.runtime.link import Link


class Stubborn:
    """It swallows a cancellation, as `asyncio.wait_for` may in Python 3.11."""

    def __init__(self):
        self.writes, self.is_writing = [], asyncio.Event()
        self.stdout, self.stderr = self._silence(), self._silence()

    async def _silence(self):
        yield await asyncio.Future()

    async def write(self, data):
        self.writes.append(data)
        if not self.is_writing.is_set():
            self.is_writing.set()
            with suppress(asyncio.CancelledError):
                await asyncio.Future()

    async def aclose(self):
        pass


async def test_no_ping_keeps_a_guest_alive_once_we_have_let_go():
    program, link = Stubborn(), Link()
    transport = ProgramTransport(SimpleNamespace(calling=nullcontext), program, link, 0.008)
    await program.is_writing.wait()
    await transport.aclose()
    await link.ended.wait()
    await asyncio.sleep(0.05)
    assert program.writes == [wire.pack(wire.PING, 0)]
