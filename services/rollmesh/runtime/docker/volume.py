"""The volume that shows every container the guest's kit."""

import hashlib
import io
import platform
import secrets
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from docker.types import Mount

from rollmesh.core.background import Shared
from rollmesh.core.errors import NotFound, NotReady
from rollmesh.guest import archives, kit
from rollmesh.runtime.docker import sweep
from rollmesh.runtime.docker.engine import Engine
from rollmesh.runtime.docker.images import Images
from rollmesh.runtime.kits import own_kit

DEFAULT_PYTHON_IMAGE = "python:3.12-slim"
_GUEST = Path(kit.__file__).parent
_LABEL = "rollmesh.kit"


class KitVolume:
    """Runtimes share a finished volume. Each fills only one of its own, so none needs a lock."""

    def __init__(self, engine: Engine, images: Images, python_image: str | None) -> None:
        self._engine, self._images = engine, images
        ours_fits = (sys.platform, platform.machine()) == ("linux", engine.info["Architecture"])
        self._python_image = python_image or (None if ours_fits else DEFAULT_PYTHON_IMAGE)
        self._name = ""
        self._finding = Shared[str]()

    async def name(self, any_image: str) -> str:
        """Files reach a volume only through a container, and that needs an image."""
        with suppress(NotFound):  # `docker volume prune` may have taken it
            if self._name:
                await self._engine.call(self._engine.api.inspect_volume, self._name)
                return self._name
        self._name = await self._finding.run("volume", lambda: self._find_or_fill(any_image))
        return self._name

    async def _find_or_fill(self, image: str) -> str:
        call, api = self._engine.call, self._engine.api
        sources = [path.read_bytes() for path in sorted(_GUEST.glob("*.py"))]
        python = self._python_image or sys.version
        version = hashlib.sha256(b"\0".join([python.encode(), *sources])).hexdigest()[:16]
        for volume in (await call(api.volumes, {"label": f"{_LABEL}={version}"}))["Volumes"] or ():
            async with self._container(image, volume["Name"]) as container:
                with suppress(NotFound):
                    stream, _ = await call(api.get_archive, container, f"/kit/{kit.LAST_FILE}")
                    await call(list, stream)
                    return str(volume["Name"])
        name = f"rollmesh-kit-{version}-{secrets.token_hex(3)}"
        await call(api.create_volume, name, labels={_LABEL: version})
        if self._python_image:
            await self._make_kit_in(self._python_image, name)
        else:
            await self._copy_own_kit(image, name)
        return name

    async def _copy_own_kit(self, image: str, volume: str) -> None:
        call, api, folder = self._engine.call, self._engine.api, await own_kit()
        async with self._container(image, volume) as container:
            with tempfile.TemporaryFile() as archive:
                await call(archives.pack, str(folder), ".", archive)
                archive.seek(0)
                await call(api.put_archive, container, "/kit", archive)

    async def _make_kit_in(self, python_image: str, volume: str) -> None:
        call, api, source = self._engine.call, self._engine.api, io.BytesIO()
        await call(archives.pack, str(_GUEST.parent), _GUEST.name, source)
        image = await self._images.pulled(python_image)
        async with self._container(image["Id"], volume) as container:
            await call(api.put_archive, container, "/", source.getvalue())
            await call(api.start, container)
            if (await call(api.wait, container))["StatusCode"]:
                log = (await call(api.logs, container))[-500:].decode(errors="replace")
                raise NotReady(
                    f"Cannot pack the Python of {python_image}. runtime.python_image must have "
                    f"`ldd`, and `python3` 3.11 or later. {log}"
                )

    @asynccontextmanager
    async def _container(self, image: str, volume: str) -> AsyncIterator[Any]:
        call, api = self._engine.call, self._engine.api
        host = api.create_host_config(mounts=[Mount("/kit", volume)], network_mode="none")
        container = await call(
            api.create_container,
            image,
            ["/kit"],
            entrypoint=["python3", "-I", "-S", f"/{_GUEST.name}/kit.py"],
            user="0",
            labels=sweep.labels("kit"),
            host_config=host,
        )
        try:
            yield container
        finally:
            await call(api.remove_container, container, v=True, force=True)
