"""A provider's program, as the transport of a link to the guest."""

import asyncio
from contextlib import suppress

from rollmesh.core.errors import RollmeshError
from rollmesh.guest import wire
from rollmesh.runtime.hosted.provider import Program, Provider
from rollmesh.runtime.link import Link

# The agent's clock runs on while a write waits, so a long wait loses the attempt.
STALL_SECONDS = 30
_CLOSE_SECONDS = 5
_WRITE_BYTES = 1 << 20
_PINGS_TO_A_SILENCE = 8


class ProgramTransport(asyncio.Transport):
    """Each write is a round trip to the provider, so it takes all that waits for it."""

    def __init__(
        self, provider: Provider, program: Program, link: Link, silence_seconds: float
    ) -> None:
        super().__init__()
        self.problem = ""
        """Why the provider's stream broke, if it did."""
        self.complaints = b""
        self._provider, self._program, self._link = provider, program, link
        self._ping_seconds = silence_seconds / _PINGS_TO_A_SILENCE
        self._unsent = bytearray()
        self._has_unsent = asyncio.Event()
        self._is_closing = False
        link.connection_made(self)
        self._listening = asyncio.create_task(self._hear_complaints())
        self._carrying = [asyncio.create_task(self._send()), asyncio.create_task(self._receive())]
        for task in self._carrying:
            task.add_done_callback(self._stopped)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._unsent += data
        self._has_unsent.set()
        if len(self._unsent) >= _WRITE_BYTES:
            self._link.pause_writing()

    def is_closing(self) -> bool:
        return self._is_closing

    def abort(self) -> None:
        if not self._is_closing:
            self._is_closing = True
            for task in self._carrying:
                task.cancel()
            asyncio.get_running_loop().call_soon(self._link.connection_lost, None)

    async def aclose(self) -> None:
        self.abort()
        self._listening.cancel()
        with suppress(RollmeshError), self._provider.calling():
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self._program.aclose()

    def _stopped(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self.problem = self.problem or str(error)
        self.abort()

    async def _send(self) -> None:
        while not self._is_closing:  # an SDK may swallow a cancellation
            if not self._unsent:
                self._has_unsent.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._ping_seconds):
                        await self._has_unsent.wait()
            data = bytes(self._unsent[:_WRITE_BYTES]) or wire.pack(wire.PING, 0)
            del self._unsent[:_WRITE_BYTES]
            if not self._link.is_writable and len(self._unsent) < _WRITE_BYTES:
                self._link.resume_writing()
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    with self._provider.calling():
                        await self._program.write(data)
            except TimeoutError:
                self.problem = f"{self._provider.name} took no input for {STALL_SECONDS} s."
                return

    async def _receive(self) -> None:
        with self._provider.calling():
            async for data in self._program.stdout:
                if self._is_closing:
                    return
                self._link.data_received(data)

    async def _hear_complaints(self) -> None:
        with suppress(RollmeshError), self._provider.calling():
            async for data in self._program.stderr:
                self.complaints = (self.complaints + data)[-1000:]
