"""Using a sandbox by its handle, as hooks, rewards and harnesses do."""

import asyncio
import copy
import functools
import io
import math
import os
import tempfile
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Callable,
    Coroutine,
    Iterable,
    Mapping,
    Sequence,
)
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Concatenate, ParamSpec, TypeVar

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, SandboxOverran, unknown
from rollmesh.guest import archives
from rollmesh.rpc.connect import Address
from rollmesh.rpc.sandbox_calls import UNLIMITED, Data, Requests, SandboxCalls, parts_of
from rollmesh.rpc.sizes import file_chunks

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class ExecResult:
    exit_code: int
    stdout_bytes: bytes
    stderr_bytes: bytes
    timed_out: bool
    truncated: bool

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.timed_out

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True)
class Progress:
    """Of a spawned command."""

    exit_code: int | None
    """None while it runs."""
    output: str
    """The end of it."""


def _counted(
    method: Callable[Concatenate["Sandbox", P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Sandbox", P], Coroutine[Any, Any, T]]:
    """Notices a missing `await`, which would leave every episode without its files."""

    async def begin(self: "Sandbox", /, *args: P.args, **kwargs: P.kwargs) -> T:
        self._main.unawaited -= 1
        return await method(self, *args, **kwargs)

    @functools.wraps(method)
    def call(self: "Sandbox", /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        self._main.unawaited += 1
        return begin(self, *args, **kwargs)

    return call


class Sandbox(SandboxCalls):
    """Any method raises SandboxDied if the sandbox was destroyed from within."""

    def __init__(self, handle: pb.Sandbox) -> None:
        super().__init__(Address(handle.replica, handle.server_name))
        self.workdir = handle.workdir
        self.image = handle.image
        """The `entrypoint`, `command` and `user` that its image names."""
        self.is_isolated, self.has_users = handle.is_isolated, handle.has_users
        self.hostnames = {name.lower() for name in handle.hostnames}
        self.unawaited = 0
        self._handle = handle
        self._id = handle.id
        self._loop = asyncio.get_running_loop()

    def sidecar(self, name: str) -> "Sandbox":
        """One of the task's `sidecars`."""
        if name not in self._handle.sidecars:
            raise unknown("sidecar", name, self._handle.sidecars)
        sidecar = copy.copy(self)
        sidecar._handle = handle = self._handle.sidecars[name]
        sidecar._id, sidecar.workdir, sidecar.image = handle.id, handle.workdir, handle.image
        return sidecar

    @_counted
    async def exec(
        self,
        command: str | Sequence[str],
        *,
        stdin: Data = b"",
        stdout: BinaryIO | None = None,
        cwd: str = "",
        user: str = "",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        max_output_bytes: int | None = None,
        merge_stderr: bool = False,
    ) -> ExecResult:
        """Run a shell command, or a program with its arguments. Its failing is no exception.

        With `stdout`, the output goes to that file as it comes, and has no cap by default.
        """
        if stdout and max_output_bytes is None:
            max_output_bytes = UNLIMITED
        left = self._seconds_left or math.inf
        cut_short = left < (math.inf if timeout is None else timeout)
        spec = pb.Command(
            sandbox_id=self._id,
            argv=_argv(command),
            cwd=cwd,
            user=user,
            env=env,
            timeout_seconds=left if cut_short else timeout,
            max_output_bytes=max_output_bytes,
            merge_stderr=merge_stderr,
        )
        outputs, errors = io.BytesIO(), io.BytesIO()
        end = await self._run(spec, stdin, stdout or outputs, errors)
        self._main.has_overrun |= end.timed_out
        if end.timed_out and cut_short:
            raise SandboxOverran(f"The command {command!r:.80} was still running at the deadline.")
        return ExecResult(
            end.code, outputs.getvalue(), errors.getvalue(), end.timed_out, end.truncated
        )

    @_counted
    async def spawn(
        self,
        command: str | Sequence[str] | None = None,
        *,
        user: str = "",
        env: Mapping[str, str] | None = None,
    ) -> int:
        """Starts a command, by default the image's own, and gives its number for `poll`."""
        argv = [*self.image.entrypoint, *self.image.command] if command is None else _argv(command)
        if command is None and self.image.program_is_unknown:
            raise InputError("This runtime cannot read an image's command. Give `spawn` one.")
        if not argv:
            raise InputError("The sandbox's image names no command. Give `spawn` one.")
        spec = pb.Command(sandbox_id=self._id, argv=argv, user=user, env=env)
        with self._calling(call := self._runtime.Spawn(pb.SpawnRequest(command=spec))):
            return int((await call).number)

    @_counted
    async def poll(self, number: int) -> Progress:
        request = pb.PollRequest(sandbox_id=self._id, number=number)
        with self._calling(call := self._runtime.Poll(request)):
            state = await call
        code = state.exit.code if state.HasField("exit") else None
        return Progress(code, state.output.decode(errors="replace"))

    @_counted
    async def update(
        self,
        *,
        user: str = "",
        env: Mapping[str, str] | None = None,
        network: str | Sequence[str] = (),
        secrets: Mapping[str, str] | None = None,
    ) -> None:
        """Changes its settings from now on, except those that the run sets. Nothing is stored.

        In what commands print, each value of `secrets` is replaced by `${KEY}`.
        """
        request = pb.UpdateSandboxRequest(sandbox_id=self._id, user=user, env=env, secrets=secrets)
        request.network.extend([network] if isinstance(network, str) else network)
        with self._calling(call := self._runtime.UpdateSandbox(request)):
            await call

    @_counted
    async def read(self, path: str, *, max_bytes: int = 256 << 20, user: str = "") -> bytes:
        """Raises FileNotFoundError and its kin, as `open` does, and OSError past `max_bytes`."""
        return b"".join([data async for data in self._read(path, max_bytes, user)])

    @_counted
    async def write(
        self, path: str, data: Data, *, executable: bool = False, user: str = ""
    ) -> None:
        """Makes folders as needed, and raises OSError as `open` does."""
        parts = parts_of(data)
        first = pb.WriteFileRequest(
            sandbox_id=self._id, path=path, executable=executable, user=user, data=next(parts, b"")
        )
        rest = (pb.WriteFileRequest(data=part) for part in parts)
        await self._send(self._runtime.WriteFile, Requests(first, rest))

    @_counted
    async def upload(self, source: str | Path, path: str, *, user: str = "") -> None:
        """Copies a file from here to `path`, or all that a folder holds into `path`."""
        if not Path(source).is_dir():
            with Path(source).open("rb") as file:
                return await self.write(
                    path, file, executable=os.access(source, os.X_OK), user=user
                )
        with tempfile.TemporaryFile() as archive:
            await asyncio.to_thread(archives.pack, str(Path(source).resolve()), ".", archive)
            return await self.write_archive(path, file_chunks(archive), user=user)

    @_counted
    async def download(self, path: str, target: str | Path, *, max_bytes: int = 4 << 30) -> None:
        """The reverse of `upload`. Links that lead out of the folder are left out."""
        with tempfile.TemporaryFile() as raw, tempfile.TemporaryFile() as kept:
            try:
                async for data in self.read_archive(path, ".", max_bytes=max_bytes):
                    raw.write(data)
            except NotADirectoryError:
                with Path(target).open("wb") as file:
                    async for data in self._read(path, max_bytes):
                        file.write(data)
                return
            raw.seek(0)
            await asyncio.to_thread(archives.copy_harmless, raw, ".", kept)
            kept.seek(0)
            await asyncio.to_thread(archives.unpack, kept, str(target))

    @_counted
    async def tunnel(self, target: str) -> str:
        """The address inside that leads to HOST:PORT or unix:PATH, as the runtime reaches that."""
        request = pb.OpenTunnelRequest(sandbox_id=self._id, target=target)
        with self._calling(call := self._runtime.OpenTunnel(request)):
            return str((await call).address)

    def converse(
        self, argv: Sequence[str], stdin: AsyncIterable[bytes], *, env: Mapping[str, str]
    ) -> AsyncGenerator[pb.ExecResponse, None]:
        """Streams to and from a program, up to its exit. Closing the generator kills it.

        It has no limit of time or output, and outlives `deadline`.
        """
        return self._converse(pb.Command(sandbox_id=self._id, argv=argv, env=env), stdin)

    def connect(
        self, target: str, sent: AsyncIterable[bytes]
    ) -> AsyncGenerator[pb.ExecResponse, None]:
        """As `converse`, with HOST:PORT as the sandbox reaches it. The exit code is an errno."""
        return self._converse(pb.Command(sandbox_id=self._id, connect=target), sent)

    def read_archive(
        self, folder: str, name: str, *, max_bytes: int, user: str = ""
    ) -> AsyncGenerator[bytes, None]:
        """As the RPC of that name. The sandbox made the archive, so it is not to be trusted."""
        request = pb.ReadArchiveRequest(sandbox_id=self._id, folder=folder, name=name, user=user)
        return self._receive(self._runtime.ReadArchive, request, f"{folder}/{name}", max_bytes)

    async def write_archive(
        self, folder: str, parts: Iterable[bytes], *, remove: str = "", user: str = ""
    ) -> None:
        """As the RPC of that name."""
        first = pb.WriteArchiveRequest(sandbox_id=self._id, folder=folder, remove=remove, user=user)
        rest = (pb.WriteArchiveRequest(data=part) for part in parts)
        await self._send(self._runtime.WriteArchive, Requests(first, rest))

    def _read(self, path: str, room: int, user: str = "") -> AsyncGenerator[bytes, None]:
        request = pb.ReadFileRequest(sandbox_id=self._id, path=path, user=user)
        return self._receive(self._runtime.ReadFile, request, path, room)


def _blocking(
    method: Callable[Concatenate[Sandbox, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["BlockingSandbox", P], T]:
    @functools.wraps(method)
    def wait(self: "BlockingSandbox", /, *args: P.args, **kwargs: P.kwargs) -> T:
        call = method(self._sandbox, *args, **kwargs)
        return asyncio.run_coroutine_threadsafe(call, self._sandbox._loop).result()

    return wait


class BlockingSandbox:
    """What a `def` hook gets: the methods of Sandbox, without `await`."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self.workdir, self.image = sandbox.workdir, sandbox.image
        self.is_isolated, self.has_users = sandbox.is_isolated, sandbox.has_users

    def sidecar(self, name: str) -> "BlockingSandbox":
        return BlockingSandbox(self._sandbox.sidecar(name))

    exec = _blocking(Sandbox.exec)
    spawn = _blocking(Sandbox.spawn)
    poll = _blocking(Sandbox.poll)
    update = _blocking(Sandbox.update)
    read = _blocking(Sandbox.read)
    write = _blocking(Sandbox.write)
    upload = _blocking(Sandbox.upload)
    download = _blocking(Sandbox.download)
    tunnel = _blocking(Sandbox.tunnel)


def _argv(command: str | Sequence[str]) -> Sequence[str]:
    return ["sh", "-c", "--", command] if isinstance(command, str) else command
