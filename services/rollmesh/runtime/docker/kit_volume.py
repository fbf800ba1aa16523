"""The volume that shows every container the guest's kit."""

import hashlib
import io
import sys
from pathlib import Path

from rollmesh.core.errors import NotReady
from rollmesh.guest import archives, kit
from rollmesh.runtime.docker.engine import Engine
from rollmesh.runtime.docker.images import Images
from rollmesh.runtime.docker.volume import FOLDER, Volume
from rollmesh.runtime.kits import DEFAULT_PYTHON_IMAGE, own_kit

_GUEST = Path(kit.__file__).parent


class KitVolume(Volume):
    def __init__(self, engine: Engine, images: Images, python_image: str | None) -> None:
        self._images = images
        self._python_image = python_image or (None if engine.runs_ours else DEFAULT_PYTHON_IMAGE)
        sources = [path.read_bytes() for path in sorted(_GUEST.glob("*.py"))]
        python = self._python_image or sys.version
        version = hashlib.sha256(b"\0".join([python.encode(), *sources])).hexdigest()[:16]
        super().__init__(engine, "kit", version)

    async def _fill(self, image: str, volume: str) -> None:
        if self._python_image:
            await self._make_kit_in(self._python_image, volume)
        else:
            await self._copy(await own_kit(), image, volume)

    async def _make_kit_in(self, python_image: str, volume: str) -> None:
        call, api, source = self._engine.call, self._engine.api, io.BytesIO()
        await call(archives.pack, str(_GUEST.parent), _GUEST.name, source)
        image = await self._images.pulled(python_image)
        command = ["python3", "-I", "-S", f"/{_GUEST.name}/kit.py", FOLDER]
        async with self._container(image["Id"], volume, command) as container:
            await call(api.put_archive, container, "/", source.getvalue())
            await call(api.start, container)
            if (await call(api.wait, container))["StatusCode"]:
                log = (await call(api.logs, container))[-500:].decode(errors="replace")
                raise NotReady(
                    f"Cannot pack the Python of {python_image}. runtime.python_image must have "
                    f"`ldd`, and `python3` 3.11 or later. {log}"
                )
