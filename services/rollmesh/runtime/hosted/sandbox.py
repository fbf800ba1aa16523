"""A provider's machine with our guest in it, and telling whose doing its end was."""

import asyncio
import errno
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from rollmesh import v1 as pb
from rollmesh.core.errors import NotReady, RollmeshError, SandboxDied, Unavailable
from rollmesh.guest import kit
from rollmesh.rpc.sizes import CHUNK_BYTES
from rollmesh.runtime import bundles, transfers
from rollmesh.runtime.backend import DEFAULT_WORKDIR
from rollmesh.runtime.hosted.fleet import Fleet
from rollmesh.runtime.hosted.parcels import INBOX
from rollmesh.runtime.hosted.provider import Ending, Machine, Program, Provider, run
from rollmesh.runtime.hosted.transport import ProgramTransport
from rollmesh.runtime.isolated import SYSTEM_PATH, IsolatedSandbox
from rollmesh.runtime.link import Link

# A provider may stop a machine's programs a little before it says that the machine is ending.
SETTLE_SECONDS = 2
_EXIT_SECONDS = 3
_INQUIRY_SECONDS = 30
_NEEDS = "A hosted sandbox's image needs sh, cat, id, mkdir, rm, tar and gzip."
_DESCRIBE = r'ids=$(id -u):$(id -g) && printf "%s\0" "$ids" "$PWD" && cat /proc/$$/environ'
_UNPACK = 'mkdir -p "$1" && tar -xzf "$2" -C "$1"'
# The image's LD_PRELOAD and locale would not suit the guest.
_START_GUEST = f'{_UNPACK} && rm "$2" && shift 2 && LD_PRELOAD= LC_ALL=C exec "$@"'
# These are about the shell that we asked, and its user.
_NOT_THE_IMAGES = ("HOME", "LOGNAME", "OLDPWD", "PWD", "SHLVL", "USER", "_")


class Image(NamedTuple):
    """No provider tells an image's settings, so we look at what it gives a program."""

    user: str
    workdir: str
    env: dict[str, str]

    @classmethod
    async def of(cls, machine: Machine) -> Self:
        try:
            said = os.fsdecode(await run(machine, _DESCRIBE))
        except NotReady as error:
            raise NotReady(f"{_NEEDS} {error}") from None
        user, workdir, *entries = said.rstrip("\0").split("\0")
        pairs = (entry.partition("=")[::2] for entry in entries)
        env = {name: value for name, value in pairs if name not in _NOT_THE_IMAGES}
        return cls("0" if user == "0:0" else user, "" if workdir == "/" else workdir, env)


class HostedSandbox(IsolatedSandbox):
    def __init__(
        self, provider: Provider, fleet: Fleet, machine: Machine, image: Image, spec: pb.SandboxSpec
    ) -> None:
        workdir = spec.workdir or image.workdir or spec.fallback_workdir or DEFAULT_WORKDIR
        shortages = {errno.EAGAIN, errno.ENOMEM}  # the whole machine is its own
        super().__init__(Link(), workdir, {"PATH": SYSTEM_PATH} | image.env, shortages)
        self.image = image
        self._provider, self._fleet, self._machine = provider, fleet, machine
        self._user, self._has_memory_limit = spec.user or image.user, bool(spec.memory_mb)
        self._is_let_go = self._has_crashed = False

    async def start_guest(self, silence_seconds: float) -> None:
        """From the kit in the machine's inbox. After this, call `let_go` or `destroy`."""
        argv = [
            "sh",
            "-c",
            _START_GUEST,
            "sh",
            kit.MOUNT,
            INBOX,
            *kit.COMMAND,
            str(silence_seconds),
        ]
        self._guest: Program = await self._machine.start(argv, as_root=True)
        self._transport = ProgramTransport(self._provider, self._guest, self._link, silence_seconds)

    async def furnish(self) -> None:
        try:
            await self.prepare(self._user, {})
        except NotReady as error:
            if self._has_crashed:
                raise NotReady(f"{error} {_NEEDS}") from None
            raise Unavailable(str(error)) from None  # another machine may well start

    async def add_bundle(self, bundle: pb.Bundle, parcel: Path) -> None:
        """Through the guest, since an SDK's upload may hold a whole file in memory."""
        self.bundle_folder = bundles.mount_point(bundle)
        unpack = pb.Command(argv=["sh", "-c", _UNPACK, "sh", self.bundle_folder, "-"], user="0")
        try:
            await transfers.upload(await self.start(unpack), _contents(parcel))
        except OSError as error:
            raise NotReady(f"Cannot unpack {bundle.name}: {error.strerror}") from None
        await bundles.check_runs_in(bundle, self)

    async def let_go(self) -> None:
        self._is_let_go = True
        await self._transport.aclose()

    async def destroy(self) -> None:
        await self.let_go()
        await self._fleet.remove(self._machine)

    async def _explain_end(self) -> RollmeshError:
        """The guest is not process 1 here, so root in the sandbox can kill it."""
        if self._is_let_go or self._link.fault:
            return Unavailable("The runtime let go of the sandbox.")
        lost = f"{self._provider.name} lost the sandbox."
        try:
            async with asyncio.timeout(_INQUIRY_SECONDS):
                with self._provider.calling():
                    return await self._inquire()
        except (RollmeshError, TimeoutError) as error:
            return Unavailable(f"{lost} {self._transport.problem or error}".strip())

    async def _inquire(self) -> RollmeshError:
        code, _ = await asyncio.gather(self._exit_code(), asyncio.sleep(SETTLE_SECONDS))
        was_signalled = code is not None and not 0 <= code <= 128
        if ending := await self._machine.ending():
            return self._blame(ending)
        if was_signalled and await self._runs_programs() and not await self._machine.ending():
            return SandboxDied("The sandbox is dead: something in it killed the guest.")
        if code == 0:
            return Unavailable("The guest heard nothing for runtime.orphan_seconds, and left.")
        if code is None or was_signalled:
            return Unavailable(
                f"The stream to the sandbox broke. {self._transport.problem}".strip()
            )
        self._has_crashed = True
        said = self._transport.complaints.decode(errors="replace").strip()
        return Unavailable(f"The guest ended with code {code}: {said}")

    def _blame(self, ending: Ending) -> RollmeshError:
        if ending.was_out_of_memory and self._has_memory_limit:
            return SandboxDied("The sandbox is dead: it ran out of memory.")
        if ending.was_killed_within:
            return SandboxDied("The sandbox is dead: something in it killed its main command.")
        fix = " Raise runtime.lifetime_seconds." * ending.was_too_old
        return Unavailable(f"{self._provider.name} ended the sandbox: {ending.reason}{fix}")

    async def _exit_code(self) -> int | None:
        with suppress(RollmeshError), self._provider.calling():
            return await asyncio.wait_for(self._guest.wait(), _EXIT_SECONDS)
        return None

    async def _runs_programs(self) -> bool:
        with suppress(RollmeshError), self._provider.calling():
            await run(self._machine, ":")
            return True
        return False


async def _contents(file: Path) -> AsyncIterator[bytes]:
    with file.open("rb") as source:
        while data := await asyncio.to_thread(source.read, CHUNK_BYTES):
            yield data
