"""What the hosted backends share, which is all but their SDK's calls."""

import asyncio
import re
from abc import abstractmethod
from collections.abc import AsyncIterator
from typing import ClassVar

import pydantic

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.runtime.backend import Backend, Sandbox
from rollmesh.runtime.hosted.fleet import Fleet
from rollmesh.runtime.hosted.parcels import INBOX, Parcels
from rollmesh.runtime.hosted.provider import IDLE_MINUTES, Order, Provider
from rollmesh.runtime.hosted.sandbox import HostedSandbox, Image

# Modal writes it into a Dockerfile.
_IMAGE_NAME = r"^[A-Za-z0-9][A-Za-z0-9._:/@-]{0,499}$"
_NO_BUILDS = (
    "The {} runtime builds no Dockerfile. Push the image to a registry, and give the task "
    "`image` in place of `dockerfile`. Or choose docker."
)


class Hosted(Backend):
    isolates_network: ClassVar[bool] = True
    isolates_files: ClassVar[bool] = True
    has_users: ClassVar[bool] = True
    shows_bundles: ClassVar[bool] = True

    image: str = pydantic.Field(default="python:3.12", pattern=_IMAGE_NAME)
    """For a task that names none."""
    gpu: str | None = pydantic.Field(default=None, pattern=r"^[^:\s]+$")
    """The provider's name for the kind of GPU that `sandbox.gpus` counts."""
    region: str | None = None
    lifetime_seconds: int = pydantic.Field(default=6 * 3600, ge=IDLE_MINUTES * 60, le=24 * 3600)
    """The provider ends a sandbox at this age, whatever has become of us."""
    orphan_seconds: float = pydantic.Field(default=300, ge=5, le=3600)
    """A guest that hears nothing for this long leaves, and the provider ends its idle sandbox."""
    starts: int = pydantic.Field(default=64, ge=1)
    """Sandboxes that start at once. Their uploads share the uplink with those that are running."""
    python_image: str | None = pydantic.Field(default=None, pattern=_IMAGE_NAME)
    """Where the guest's Python comes from, in place of the runtime's own."""

    @abstractmethod
    async def _new_provider(self) -> Provider: ...

    async def check(self) -> None:
        self._provider = await self._new_provider()
        with self._provider.calling():
            await self._provider.connect()
        self._fleet = Fleet(self._provider)
        self._parcels = Parcels(self._fleet, self.python_image)
        self._starting = asyncio.Semaphore(self.starts)

    async def create(self, request: pb.CreateSandboxRequest) -> Sandbox:
        order = self._order(request)
        bundle = await self._parcels.bundle(request.bundle) if request.HasField("bundle") else None
        kit = await self._parcels.kit()
        async with self._starting, self._fleet.starting(order) as machine:
            image = await Image.of(machine)
            await machine.upload(kit, INBOX)
            sandbox = HostedSandbox(self._provider, self._fleet, machine, image, request.spec)
            await sandbox.start_guest(self.orphan_seconds)
            try:
                await sandbox.furnish()
                if bundle:
                    await sandbox.add_bundle(request.bundle, bundle)
            except BaseException:
                await asyncio.shield(sandbox.let_go())
                raise
        return sandbox

    def image_of(self, sandbox: Sandbox) -> pb.ImageDefaults:
        assert isinstance(sandbox, HostedSandbox)
        return pb.ImageDefaults(user=sandbox.image.user, program_is_unknown=True)

    async def build(self, digest: str, dockerfile: str, context: AsyncIterator[bytes]) -> None:
        raise InputError(_NO_BUILDS.format(self._id))

    async def close(self) -> None:
        await self._fleet.aclose()
        await self._provider.aclose()

    @property
    def _id(self) -> str:
        return type(self).__name__.lower()

    def _order(self, request: pb.CreateSandboxRequest) -> Order:
        spec, image = request.spec, request.image or self.image
        if request.build_digest:
            raise InputError(_NO_BUILDS.format(self._id))
        if not re.fullmatch(_IMAGE_NAME, image):
            raise InputError(f"{image!r:.80} cannot name an image. Give one like 'python:3.12'.")
        if spec.processes:
            raise InputError(
                f"The {self._id} runtime cannot give sandbox.processes = {spec.processes}. "
                "Choose one that can, such as docker, or do without: sandbox.processes=0."
            )
        if spec.gpus and not self.gpu:
            raise InputError(
                f"For sandbox.gpus = {spec.gpus}, set runtime.gpu to the kind that you want, by "
                f"{self._provider.name}'s name for it."
            )
        owner = re.sub("[^A-Za-z0-9_.-]", "-", request.owner)[:160] or "unknown"
        return Order(image, owner, spec.cpus, spec.memory_mb, spec.gpus)
