"""The `subprocess` backend: a private folder on this host, and no isolation at all."""

import asyncio
import functools
import os
import secrets
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import Path

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, SandboxDied, Unavailable
from rollmesh.runtime import files, folders, marks, pipes
from rollmesh.runtime.backend import HOST_FAULTS, Backend, Process, Sandbox
from rollmesh.runtime.child import Child, NeverStarted
from rollmesh.runtime.janitor import Janitor

_janitor = Janitor()


class Subprocess(Backend):
    """Runs commands on this host, as this user, in a temporary folder. It isolates nothing."""

    async def create(self, request: pb.CreateSandboxRequest) -> Sandbox:
        if request.image:
            raise InputError(
                f"The task names the image {request.image!r}, but the subprocess runtime has no "
                "containers. Choose a runtime that has, or remove `image` from the task."
            )
        return HostSandbox()


class HostSandbox:
    def __init__(self) -> None:
        self._folder = _temporary_folder() / f"rollmesh-sandbox-{secrets.token_hex(8)}"
        self.workdir = str(self._folder)
        self._env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": self.workdir,
            "TMPDIR": self.workdir,
            "LANG": "C.UTF-8",
        }
        self._marks = marks.new_block()
        self._commands_started = 0
        self._children: list[Child] = []
        self._drain = pipes.Drain()
        self._died = False
        _janitor.watch(self._folder, self._marks)  # first, so that no folder is ever unwatched
        try:
            self._folder.mkdir(0o700)
        except OSError:
            _janitor.forget(self._folder)
            raise

    async def start(self, command: pb.Command) -> Process:
        self._check_alive()
        cwd = str(self._folder / command.cwd) if command.cwd else self.workdir
        mark = self._marks[self._commands_started % len(self._marks)]
        self._commands_started += 1
        try:
            child = Child(command, cwd, {**self._env, **command.env}, mark, self._drain)
        except OSError as error:
            self._check_alive()
            if error.errno in HOST_FAULTS or error.filename is None:
                raise Unavailable(f"The runtime's host cannot start a command: {error}") from None
            return NeverStarted(command, error)
        self._children = [*filter(_needs_group_kill, self._children), child]
        return child

    async def read(self, path: str) -> AsyncGenerator[bytes, None]:
        self._check_alive()
        for data in files.read(self._folder / path):
            yield data

    async def write(self, path: str, data: AsyncIterator[bytes], *, executable: bool) -> None:
        self._check_alive()
        await files.write(self._folder / path, data, executable=executable)

    async def destroy(self) -> None:
        for child in filter(_needs_group_kill, self._children):
            marks.kill_group(child.pid)
        if self._commands_started:
            marks.kill(self._marks)
        self._drain.close()
        try:
            self._folder.rmdir()  # an empty one is not worth a thread
        except OSError:
            await asyncio.to_thread(folders.remove, self._folder)
        _janitor.forget(self._folder)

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


@functools.cache
def _temporary_folder() -> Path:
    """Resolved, so that `workdir` is what `pwd` prints."""
    return Path(tempfile.gettempdir()).resolve()
