"""One worker process, as its supervisor holds it."""

import asyncio
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rollmesh.core.errors import IN_A_PACKAGES_ENVIRONMENT
from rollmesh.workers import wire


class WorkerProcess(asyncio.Protocol):
    """Takes frames at once: those sent while it starts wait for it."""

    def __init__(self, module: str, on_frame: Callable[[wire.Frame], None]) -> None:
        self._module = module
        self._on_frame = on_frame
        self._received = bytearray()
        self._unsent: list[bytes] = []
        self._transport: asyncio.Transport | None = None
        self._pid: int | None = None
        self._killed = False
        self._cpu_times: list[bytes] = []
        self._closed = asyncio.Event()

    async def run(self, environment: Path | None, *arguments: str) -> str:
        """Returns how the process ended, after the last of its frames."""
        python = str(environment / "bin/python") if environment else sys.executable
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                process = await asyncio.create_subprocess_exec(
                    *(python, "-P", "-m", self._module, *arguments),
                    env=_variables_in(environment) if environment else None,
                    stdin=theirs.fileno(),
                    start_new_session=True,
                )
        except OSError as error:
            ours.close()
            return f"could not start: {error}"
        self._pid = process.pid
        try:
            await asyncio.get_running_loop().connect_accepted_socket(lambda: self, ours)
            if not self._killed:
                await process.wait()
        finally:
            self.kill()  # also whatever it started
            code = await process.wait()
        with suppress(TimeoutError):  # a daemon that it started may hold the socket open
            await asyncio.wait_for(self._closed.wait(), 1)
        if self._transport:
            self._transport.abort()
        return f"got {_signal_name(-code)}" if code < 0 else f"exited with status {code}"

    def send(self, frame: bytes) -> None:
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(frame)

    def kill(self) -> None:
        self._killed = True
        if self._pid is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)

    def has_computed(self) -> bool:
        """Since this was last asked. Where the system does not say, it is taken to have."""
        try:
            stat = Path(f"/proc/{self._pid}/stat").read_bytes()
        except OSError:
            return True
        before, self._cpu_times = self._cpu_times, stat.rpartition(b")")[2].split()[11:13]
        return self._cpu_times != before

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport
        self._flush()

    def data_received(self, data: bytes) -> None:
        self._received += data
        for frame in wire.unpack(self._received):
            self._on_frame(frame)

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed.set()

    def _flush(self) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(b"".join(self._unsent))
            self._unsent.clear()


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:  # most real-time signals have none
        return f"signal {number}"


def _variables_in(environment: Path) -> dict[str, str]:
    """It sees none of the service's modules, and keeps the bytecode that its installer skipped."""
    left_out = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    path = f"{environment}/bin:{os.environ.get('PATH', os.defpath)}"
    kept = {name: value for name, value in os.environ.items() if name not in left_out}
    return kept | {"PATH": path, "VIRTUAL_ENV": str(environment), IN_A_PACKAGES_ENVIRONMENT: "1"}
