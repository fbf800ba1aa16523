"""The `docker` backend: a container for each sandbox."""

import asyncio
from collections.abc import AsyncIterator
from typing import ClassVar

import pydantic

from rollmesh import v1 as pb
from rollmesh.core.background import Background
from rollmesh.core.errors import InputError, NotFound, Unavailable
from rollmesh.guest import kit
from rollmesh.runtime import bundles
from rollmesh.runtime.backend import Backend, Sandbox
from rollmesh.runtime.docker import sweep
from rollmesh.runtime.docker.bundle_volume import BundleVolume
from rollmesh.runtime.docker.container import Blueprint, Container
from rollmesh.runtime.docker.deaths import Deaths
from rollmesh.runtime.docker.engine import THREADS, Engine
from rollmesh.runtime.docker.images import Images
from rollmesh.runtime.docker.kit_volume import KitVolume
from rollmesh.runtime.pool import WarmPool

# Docker only warns when it cannot keep a limit. These are its names for being able to.
_CAPABILITIES = {"cpus": "CpuCfsQuota", "memory_mb": "MemoryLimit", "processes": "PidsLimit"}


class Docker(Backend):
    """A container for each sandbox, from the task's image or Dockerfile."""

    isolates_network: ClassVar[bool] = True
    isolates_files: ClassVar[bool] = True
    has_users: ClassVar[bool] = True
    has_sidecars: ClassVar[bool] = True
    shows_bundles: ClassVar[bool] = True

    image: str = pydantic.Field(default="python:3.12", min_length=1)
    """For a task that names none."""
    warm: int = pydantic.Field(default=0, ge=0, le=256)
    """Containers to keep ready for each image in use."""
    oci_runtime: str | None = None
    """As `docker run --runtime`, such as runsc for gVisor."""
    python_image: str | None = None
    """Where the guest's Python comes from, in place of the runtime's own."""

    async def check(self) -> None:
        self._engine = await Engine.connect()
        self._images = Images(self._engine)
        self._kit = KitVolume(self._engine, self._images, self.python_image)
        self._bundles: dict[str, BundleVolume] = {}
        self._pool = WarmPool(self.warm, self._boot)
        # More at once would only wait inside Docker, and might pass their time to start.
        self._booting = asyncio.Semaphore(THREADS // 4)
        self._deaths = Deaths(self._engine)
        self._background = Background()
        self._background.spawn(self._deaths.listen_forever())
        self._background.spawn(sweep.sweep_forever(self._engine))

    async def create(self, request: pb.CreateSandboxRequest) -> Sandbox:
        for sidecar in request.sidecars:
            if sidecar.build.digest:  # the caller hears that it is missing before anything starts
                await self._images.built(sidecar.build.digest)
        return await self._create(request, beside="")

    async def create_beside(self, sandbox: Sandbox, request: pb.CreateSandboxRequest) -> Sandbox:
        assert isinstance(sandbox, Container)
        return await self._create(request, beside=sandbox.id)

    def image_of(self, sandbox: Sandbox) -> pb.ImageDefaults:
        assert isinstance(sandbox, Container)
        return sandbox.blueprint.defaults

    async def _create(self, request: pb.CreateSandboxRequest, beside: str) -> Container:
        for field, capability in _CAPABILITIES.items():
            if getattr(request.spec, field) and not self._engine.info.get(capability):
                raise InputError(
                    f"This Docker engine cannot keep sandbox.{field}: it lacks the cgroup "
                    f"controller. Enable that, or do without: sandbox.{field}=0."
                )
        bundle = self._volume_of(request.bundle) if request.HasField("bundle") else None
        if request.build_digest:
            image = await self._images.built(request.build_digest)
        else:
            image = await self._images.pulled(request.image or self.image)
        try:
            volumes, bundle_folder = {kit.MOUNT: await self._kit.name(image["Id"])}, ""
            if bundle:
                bundle_folder = bundles.mount_point(request.bundle)
                volumes[bundle_folder] = await bundle.name(image["Id"])
            blueprint = Blueprint(
                image, request.spec, volumes, bundle_folder, self.oci_runtime, beside
            )
            warm = None if beside else self._pool.take(blueprint, request.owner)
            container = warm or await self._boot(blueprint, request.owner)
        except NotFound as error:  # someone removed the image or the container meanwhile
            raise Unavailable(str(error)) from None
        try:
            if bundle:
                await bundle.check_runs_in(container, image["Id"])
        except BaseException:
            await asyncio.shield(container.destroy())
            raise
        return container

    async def build(self, digest: str, dockerfile: str, context: AsyncIterator[bytes]) -> None:
        await self._images.build(digest, dockerfile, context)

    async def close(self) -> None:
        await self._pool.close()
        await self._background.close()

    def _volume_of(self, bundle: pb.Bundle) -> BundleVolume:
        if (key := bundles.identity(bundle)) not in self._bundles:
            self._bundles[key] = BundleVolume(self._engine, bundle)
        return self._bundles[key]

    async def _boot(self, blueprint: Blueprint, owner: str) -> Container:
        container = Container(self._engine, blueprint)
        async with self._booting:
            booting = asyncio.create_task(container.boot(owner, self._deaths))
            try:
                await asyncio.shield(booting)
            except BaseException:
                # A call in a thread cannot be taken back, so it ends before we undo it.
                await asyncio.gather(booting, return_exceptions=True)
                await container.destroy()
                raise
        return container
