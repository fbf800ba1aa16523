"""What we send to each machine, as compressed archives that are made once."""

import asyncio
import platform
import sys
import tarfile
from collections.abc import Awaitable, Callable
from pathlib import Path

from rollmesh import v1 as pb
from rollmesh.core.background import Shared
from rollmesh.core.errors import InputError, NotReady
from rollmesh.guest import kit
from rollmesh.runtime import bundles
from rollmesh.runtime.hosted.fleet import Fleet
from rollmesh.runtime.hosted.provider import Order, run
from rollmesh.runtime.kits import DEFAULT_PYTHON_IMAGE, own_kit
from rollmesh.runtime.scratch import scratch

INBOX = "/tmp/rollmesh.tar.gz"
"""Where a machine gets an archive."""
_RUNS_OURS = (sys.platform, platform.machine()) == ("linux", "x86_64")
_MAKE_KIT = (
    'mkdir /guest && tar -xzf "$1" -C /guest && python3 -I -S /guest/kit.py /kit >&2 '
    "&& tar -czf - -C /kit ."
)


class Parcels:
    def __init__(self, fleet: Fleet, python_image: str | None) -> None:
        self._fleet = fleet
        self._python_image = python_image or (None if _RUNS_OURS else DEFAULT_PYTHON_IMAGE)
        self._made: dict[str, Path] = {}
        self._making = Shared[None]()

    async def kit(self) -> Path:
        async def make(file: Path) -> None:
            if self._python_image:
                await self._make_kit_in(self._python_image, file)
            else:
                await asyncio.to_thread(_pack, await own_kit(), file)

        return await self._once("kit", make)

    async def bundle(self, bundle: pb.Bundle) -> Path:
        if not _RUNS_OURS:
            raise InputError(
                f"{bundle.name} would be installed for {sys.platform} {platform.machine()}, but "
                "hosted sandboxes run linux x86_64. Run the runtime service on such a machine."
            )
        folder = await bundles.installed(bundle)
        return await self._once(folder.name, lambda file: asyncio.to_thread(_pack, folder, file))

    async def _once(self, name: str, make: Callable[[Path], Awaitable[None]]) -> Path:
        async def make_and_keep() -> None:
            await make(file := scratch().new_folder("parcel") / "parcel.tar.gz")
            self._made[name] = file

        if not (name in self._made and self._made[name].exists()):
            await self._making.run(name, make_and_keep)
        return self._made[name]

    async def _make_kit_in(self, image: str, file: Path) -> None:
        await asyncio.to_thread(_pack, Path(kit.__file__).parent, file)
        async with self._fleet.starting(Order(image, "kit")) as machine:
            await machine.upload(file, INBOX)
            try:
                made = await run(machine, _MAKE_KIT, INBOX, as_root=True)
            except NotReady as error:
                raise NotReady(
                    f"Cannot pack the Python of {image}. runtime.python_image must have `ldd`, and "
                    f"`python3` 3.11 or later. {error}"
                ) from None
        await self._fleet.remove(machine)
        file.write_bytes(made)


def _pack(folder: Path, file: Path) -> None:
    def as_roots(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    with tarfile.open(file, "w:gz", compresslevel=3, format=tarfile.GNU_FORMAT) as tar:
        tar.add(folder, ".", filter=as_roots)
