"""Modal, through its SDK."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import modal
from modal import exception
from modal.config import config
from modal.container_process import ContainerProcess
from modal.types import SandboxTerminationReason as Reason

from rollmesh.core.errors import Full, InputError, NotReady, RollmeshError, Unavailable
from rollmesh.core.keys import SANDBOX_KEY_VARIABLES
from rollmesh.runtime.hosted.provider import IDLE_MINUTES, OWNER, Ending, Order, Provider

if TYPE_CHECKING:
    from rollmesh.runtime.hosted import Modal

# A sandbox ends with its main command. This one outlives an agent's `killall sleep`.
_MAIN = ("sh", "-c", "while :; do sleep 3600; done")
_LOG_IN = (
    "Where the runtime service runs, set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET, "
    "or run `modal token new`."
)


class ModalProvider(Provider):
    name = "Modal"

    def __init__(self, settings: "Modal") -> None:
        self._settings = settings
        self._images: dict[str, modal.Image] = {}
        self.secrets = {
            name: (config.get(name.removeprefix("MODAL_").lower()) or "").strip()
            for name in SANDBOX_KEY_VARIABLES
            if name.startswith("MODAL_")
        }

    async def connect(self) -> None:
        self._app = await modal.App.lookup.aio(self._settings.app, create_if_missing=True)
        self._login = None
        if name := self._settings.registry_secret:
            try:
                self._login = await modal.Secret.from_name(name).hydrate.aio()
            except exception.NotFoundError:
                raise InputError(
                    f"runtime.registry_secret: Modal has no Secret {name!r}."
                ) from None

    async def make(self, order: Order) -> "_Machine":
        settings = self._settings
        # One that has been built costs no more calls. One whose build failed is not kept.
        image = self._images.get(order.image) or self._image(order.image)
        sandbox = await modal.Sandbox.create.aio(
            *_MAIN,
            app=self._app,
            image=image,
            tags={OWNER: order.owner},
            block_network=True,
            timeout=settings.lifetime_seconds,
            idle_timeout=IDLE_MINUTES * 60,
            # A lone number would be a request, with no limit.
            cpu=(order.cpus, order.cpus) if order.cpus else None,
            memory=(order.memory_mb, order.memory_mb) if order.memory_mb else None,
            gpu=f"{settings.gpu}:{order.gpus}" if order.gpus else None,
            region=settings.region,
            runtime="vm" if settings.vm else None,
        )
        self._images[order.image] = image
        return _Machine(sandbox)

    async def aclose(self) -> None:
        """The SDK's client belongs to the process, and closes with it."""

    def _image(self, name: str) -> modal.Image:
        return modal.Image.from_registry(name, self._login, platform="linux/amd64").entrypoint([])

    def _judge(self, error: Exception) -> tuple[type[RollmeshError], str]:
        match error:
            case exception.ResourceExhaustedError():
                return Full, ""
            case exception.AuthError() | exception.PermissionDeniedError():
                return NotReady, _LOG_IN
            case exception.ImageBuildError():
                return NotReady, "Check the image's name. If private, set runtime.registry_secret."
            case exception.VersionError():
                return NotReady, ""
            case exception.ConflictError():  # an InvalidError, but about a sandbox that has ended
                return Unavailable, ""
            case exception.InvalidError():
                return InputError, ""
        return Unavailable, ""


class _Machine:
    def __init__(self, sandbox: modal.Sandbox) -> None:
        self._sandbox = sandbox

    async def wait_until_usable(self) -> None:
        """`exec` does the waiting."""

    async def upload(self, file: Path, path: str) -> None:
        await self._sandbox.filesystem.copy_from_local.aio(file, path)

    async def start(self, argv: Sequence[str], *, as_root: bool) -> "_Program":
        """Modal has no choice of user."""
        return _Program(await self._sandbox.exec.aio(*argv, text=False))

    async def ending(self) -> Ending | None:
        status = await self._sandbox.status.aio()
        if (reason := status.termination_reason) is None:
            return None
        return Ending(
            f"{status.termination_reason_name}. {status.message or ''}".strip(),
            # Not MEMORY_CONTENTION, which is the host's shortage.
            was_out_of_memory=reason in (Reason.MEMORY_LIMIT, Reason.MEMORY_THRASHING),
            was_killed_within=reason == Reason.FAILED and status.exit_code in (137, 143),
            was_too_old=reason == Reason.TIMEOUT,
        )

    async def remove(self) -> None:
        with suppress(exception.NotFoundError):
            await self._sandbox.terminate.aio()
        await self._sandbox.detach.aio()  # type: ignore[no-untyped-call]


class _Program:
    def __init__(self, process: "ContainerProcess[bytes]") -> None:
        self._process = process
        self.stdout, self.stderr = process.stdout, process.stderr

    async def write(self, data: bytes) -> None:
        self._process.stdin.write(data)
        await self._process.stdin.drain.aio()

    async def wait(self) -> int:
        return await self._process.wait.aio()

    async def aclose(self) -> None:
        """Its streams go with the sandbox's connection."""
