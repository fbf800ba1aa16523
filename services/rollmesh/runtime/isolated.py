"""A sandbox that has a guest in it. A backend only starts the guest, and removes what it ran in."""

import asyncio
import errno
import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Set
from contextlib import suppress
from typing import Any

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, NotReady, RollmeshError, SandboxDied, Unavailable
from rollmesh.guest import wire
from rollmesh.runtime import transfers
from rollmesh.runtime.backend import HOST_FAULTS, LINGER_SECONDS, Output, Process
from rollmesh.runtime.connections import Connection
from rollmesh.runtime.link import Channel, Link

ANSWER_SECONDS = 30
HOSTNAME = "sandbox"
# Not in /tmp, which may be the workdir, and which agents clear.
PRIVATE_FOLDER = "/var/rollmesh"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class IsolatedSandbox(ABC):
    private_folder = PRIVATE_FOLDER
    bundle_folder = ""

    def __init__(
        self, link: Link, workdir: str, env: Mapping[str, str], shortages: Set[int] = frozenset()
    ) -> None:
        """`shortages` are the errnos that the sandbox's own limits can give the guest."""
        self.workdir = workdir
        self._link, self._env = link, env
        self._death = ""
        self._shortages = {errno.EMFILE, *shortages}
        self._ending: asyncio.Task[RollmeshError] | None = None
        link.on_end = self._ask_why_it_ended  # at once, while the evidence lasts

    @abstractmethod
    async def destroy(self) -> None: ...

    @abstractmethod
    async def _explain_end(self) -> RollmeshError:
        """Why the guest has gone: SandboxDied only if it was surely the sandbox's own doing."""

    @property
    def has_ended(self) -> bool:
        return self._link.ended.is_set()

    async def prepare(self, user: str, limits: dict[int, int]) -> None:
        """`limits` are those of `setrlimit`, for each command."""
        try:
            folders = {"workdir": self.workdir, "private_folder": self.private_folder}
            await self._ask(wire.PREPARE, user=user, limits=limits, **folders)
        except OSError as error:
            if error.errno == errno.ESRCH:
                raise InputError(f"The image has no user {user!r}. Check sandbox.user.") from None
            raise InputError(f"Cannot make the workdir {self.workdir}: {error.strerror}.") from None
        except (SandboxDied, Unavailable) as error:
            if self._link.fault:  # it was slow, and may not be next time
                raise
            raise NotReady(f"The sandbox did not start. {error}") from None

    async def start(self, command: pb.Command) -> Process:
        return self._start(command, is_transfer=bool(command.connect))

    async def set_user(self, user: str) -> None:
        try:
            await self._ask(wire.SET_USER, user=user, private_folder=self.private_folder)
        except OSError as error:
            if error.errno == errno.ESRCH:
                raise InputError(f"The sandbox has no user {user!r}.") from None
            cause = f"The sandbox is unusable: {self.private_folder}: {error.strerror}."
            raise (Unavailable if error.errno in HOST_FAULTS else SandboxDied)(cause) from None

    def read(self, path: str, user: str) -> AsyncGenerator[bytes, None]:
        return transfers.download(self._start_transfer("read", path, user=user))

    async def write(
        self, path: str, data: AsyncIterator[bytes], user: str, *, executable: bool
    ) -> None:
        verb = "write-executable" if executable else "write"
        await transfers.upload(self._start_transfer(verb, path, user=user), data)

    def read_archive(self, folder: str, name: str, user: str) -> AsyncGenerator[bytes, None]:
        return transfers.download(self._start_transfer("pack", folder, name, user=user))

    async def write_archive(
        self, folder: str, remove: str, data: AsyncIterator[bytes], user: str
    ) -> None:
        await transfers.upload(self._start_transfer("unpack", folder, remove, user=user), data)

    async def listen(self, accept: Callable[[Connection], None]) -> int:
        port = await self._ask(wire.LISTEN)
        self._link.listeners[port] = accept
        return port

    def _start_transfer(self, verb: str, path: str, *names: str, user: str = "") -> Process:
        argv = [verb, posixpath.join(self.workdir, path), *names]
        return self._start(pb.Command(argv=argv, user=user), is_transfer=True)

    def _start(self, command: pb.Command, *, is_transfer: bool) -> Process:
        if self._death:
            raise SandboxDied(self._death)
        channel = self._link.open(
            wire.START,
            transfer=is_transfer,
            argv=list(command.argv),
            cwd=posixpath.join(self.workdir, command.cwd),
            env={**self._env, **command.env},
            user=command.user,
            merge_stderr=command.merge_stderr,
            no_stdin=command.no_stdin,
        )
        return _Process(self._link, channel, self._why_not_run)

    async def _ask(self, kind: int, **request: Any) -> int:
        channel = self._link.open(kind, **request)
        with suppress(TimeoutError):
            await asyncio.wait_for(channel.until(lambda: False), ANSWER_SECONDS)
        if channel.outcome is None:
            if channel.is_open:
                self._link.hang_up(f"It did not answer within {ANSWER_SECONDS} s.")
            raise await self._why_not_run(None)
        answer, number = channel.outcome
        if answer == wire.ERROR:
            raise OSError(number, os.strerror(number))
        return number

    async def _why_not_run(self, number: int | None) -> RollmeshError:
        """From the guest's errno, or None if the guest has gone."""
        if number == errno.ENOTDIR:
            self._death = f"The sandbox is dead: its workdir {self.workdir} was removed."
        elif number in self._shortages:
            return SandboxDied("The sandbox has used up its processes, memory or open files.")
        if self._death:
            return SandboxDied(self._death)
        if number is not None:
            return Unavailable(f"The runtime's host cannot start a command: {os.strerror(number)}")
        ending = await asyncio.shield(self._ask_why_it_ended())
        if self._link.fault and not isinstance(ending, SandboxDied):
            return Unavailable(f"The sandbox's first process broke. {self._link.fault}")
        return ending

    def _ask_why_it_ended(self) -> asyncio.Task[RollmeshError]:
        self._ending = self._ending or asyncio.create_task(self._explain_end())
        return self._ending


class _Process:
    def __init__(
        self,
        link: Link,
        channel: Channel,
        why_not_run: Callable[[int | None], Awaitable[RollmeshError]],
    ) -> None:
        self._link, self._channel, self._why_not_run = link, channel, why_not_run
        self._is_new = True
        self._patience: asyncio.TimerHandle | None = None

    async def read(self) -> Output:
        channel = self._channel
        if self._is_new:
            self._is_new = False
            with suppress(TimeoutError):
                async with asyncio.timeout(LINGER_SECONDS):
                    await channel.until(lambda: False)
        await channel.until(lambda: channel.data or channel.stderr)
        stdout, stderr = channel.take(channel.data), channel.take(channel.stderr)
        if channel.is_open:
            return Output(stdout, stderr)
        kind, number = channel.outcome or (wire.ERROR, None)
        if kind != wire.EXIT or number is None:
            raise await self._why_not_run(number)
        return Output(stdout, stderr, number if number >= 0 else 128 - number, killed=number < 0)

    async def feed(self, stdin: AsyncIterator[bytes]) -> None:
        with suppress(ConnectionError):
            async for data in stdin:
                await self._channel.write(data)
            self._channel.finish()

    def kill(self) -> None:
        def give_up() -> None:
            if self._channel.is_open:
                self._link.hang_up(f"It could not kill a command within {ANSWER_SECONDS} s.")

        self._channel.send(wire.KILL)
        self._patience = asyncio.get_running_loop().call_later(ANSWER_SECONDS, give_up)

    def close(self) -> None:
        if self._patience:
            self._patience.cancel()
        self._channel.close()
