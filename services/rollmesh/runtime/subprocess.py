"""The `subprocess` backend: a private folder on this host, and no isolation at all."""

import asyncio
import os
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from pathlib import Path
from typing import ClassVar

from rollmesh import v1 as pb
from rollmesh.core.errors import SandboxDied, Unavailable
from rollmesh.guest import files, folders, marks
from rollmesh.runtime import bundles, pipes, transfers
from rollmesh.runtime.backend import HOST_FAULTS, Backend, Process, Sandbox, refuse_unsupported
from rollmesh.runtime.child import Child, NeverStarted
from rollmesh.runtime.connections import Connection, SocketConnection
from rollmesh.runtime.scratch import scratch


class Subprocess(Backend):
    """Runs commands on this host, as this user, in a temporary folder. It isolates nothing."""

    shows_bundles: ClassVar[bool] = True

    async def create(self, request: pb.CreateSandboxRequest) -> Sandbox:
        unsupported = ("cpus", "memory_mb", "processes", "gpus", "user", "workdir")
        refuse_unsupported(request, "subprocess", *unsupported)
        has_bundle = request.HasField("bundle")
        return HostSandbox(str(await bundles.installed(request.bundle)) if has_bundle else "")


class HostSandbox:
    def __init__(self, bundle_folder: str) -> None:
        self._folder = scratch().new_folder("sandbox")
        self.workdir = str(self._folder)
        self.private_folder = f"{self.workdir}-private"
        self.bundle_folder = bundle_folder
        self._env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": self.workdir,
            "TMPDIR": self.workdir,
            "LANG": "C.UTF-8",
        }
        self._marks: set[int] = set()
        self._children: list[Child] = []
        self._servers: list[asyncio.Server] = []
        self._drain = pipes.Drain()
        self._died = False

    async def start(self, command: pb.Command) -> Process:
        return self._start(command, {**self._env, **command.env})

    async def read(self, path: str, user: str) -> AsyncGenerator[bytes, None]:
        self._check_alive()
        for data in files.read(str(self._folder / path)):
            yield data

    async def write(
        self, path: str, data: AsyncIterator[bytes], user: str, *, executable: bool
    ) -> None:
        self._check_alive()
        with files.create(str(self._folder / path), executable=executable) as file:
            async for chunk in data:
                file.write(chunk)

    def read_archive(self, folder: str, name: str, user: str) -> AsyncGenerator[bytes, None]:
        return transfers.download(self._start_transfer("pack", folder, name))

    async def write_archive(
        self, folder: str, remove: str, data: AsyncIterator[bytes], user: str
    ) -> None:
        await transfers.upload(self._start_transfer("unpack", folder, remove), data)

    async def set_user(self, user: str) -> None:
        raise NotImplementedError

    async def listen(self, accept: Callable[[Connection], None]) -> int:
        server = await asyncio.start_server(
            lambda reader, writer: accept(SocketConnection(reader, writer)), "127.0.0.1"
        )
        self._servers.append(server)
        return int(server.sockets[0].getsockname()[1])

    async def destroy(self) -> None:
        for server in self._servers:
            server.close()
        for child in filter(_needs_group_kill, self._children):
            marks.kill_group(child.pid)
        if self._marks:
            marks.kill(self._marks)
        self._drain.close()
        try:
            self._folder.rmdir()  # an empty one is not worth a thread
        except OSError:
            await asyncio.to_thread(folders.remove, self._folder)
        if os.path.lexists(self.private_folder):
            await asyncio.to_thread(folders.remove, Path(self.private_folder))

    def _start(self, command: pb.Command, env: dict[str, str]) -> Process:
        self._check_alive()
        cwd = str(self._folder / command.cwd) if command.cwd else self.workdir
        self._marks.add(mark := next(scratch().marks))
        try:
            child = Child(command, cwd, env, mark, self._drain)
        except OSError as error:
            self._check_alive()
            if error.errno in HOST_FAULTS or error.filename is None:
                raise Unavailable(f"The runtime's host cannot start a command: {error}") from None
            return NeverStarted(command, error)
        self._children = [*filter(_needs_group_kill, self._children), child]
        return child

    def _start_transfer(self, verb: str, folder: str, name: str) -> Process:
        program = [sys.executable, "-P", "-m", "rollmesh.guest.transfers"]
        command = pb.Command(argv=[*program, verb, str(self._folder / folder), name])
        return self._start(command, dict(os.environ))

    def _check_alive(self) -> None:
        self._died = self._died or not self._folder.is_dir()
        if self._died:
            raise SandboxDied(f"The sandbox is dead: its workdir {self.workdir} was removed.")


def _needs_group_kill(child: Child) -> bool:
    """Without marks, its group is all that leads to what an ended command left behind."""
    if not child.is_reaped:
        return True
    # Once a group is empty its number is free, so a process that has it is a stranger.
    return not marks.supported() and _exists(-child.pid) and not _exists(child.pid)


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
