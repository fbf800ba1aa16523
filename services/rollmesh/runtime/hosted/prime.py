"""Prime Intellect, through its SDK."""

import math
import re
import secrets
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import prime_sandboxes as prime

from rollmesh.core.errors import Full, InputError, NotReady, RollmeshError, Unavailable
from rollmesh.runtime.hosted.provider import IDLE_MINUTES, OWNER, Ending, Order, Provider

if TYPE_CHECKING:
    from rollmesh.runtime.hosted import Prime

_START_POLLS = 300  # the SDK's measure of ten minutes
_LOG_IN = "Where the runtime service runs, set PRIME_API_KEY, or run `prime login`."


class PrimeProvider(Provider):
    name = "Prime Intellect"

    def __init__(self, settings: "Prime") -> None:
        self._settings = settings

    async def connect(self) -> None:
        try:
            key = (prime.Config().api_key or "").strip()
        except ValueError as error:
            raise NotReady(f"Cannot read Prime Intellect's settings: {error}") from None
        if not (key and key.isascii() and key.isprintable()):
            raise NotReady(f"There is no usable key for Prime Intellect. {_LOG_IN}")
        self.secrets = {"PRIME_API_KEY": key}
        self._client = prime.AsyncSandboxClient(api_key=key)
        try:
            await self._client.list(per_page=1)
        except BaseException:
            await self._client.aclose()
            raise

    async def make(self, order: Order) -> "_Machine":
        settings = self._settings
        request = prime.CreateSandboxRequest(
            name=f"rollmesh-{secrets.token_hex(8)}",
            docker_image=order.image,
            checkpoint_id=None,
            labels=["rollmesh", f"{OWNER}={order.owner}"],
            network_allowlist=[],
            timeout_minutes=math.ceil(settings.lifetime_seconds / 60),
            idle_timeout_minutes=IDLE_MINUTES,
            cpu_cores=order.cpus or 1,
            memory_gb=order.memory_mb / 1024 or 1,
            disk_size_gb=settings.disk_gb,
            gpu_count=order.gpus,
            gpu_type=settings.gpu if order.gpus else None,
            region=settings.region,
        )
        return _Machine(self._client, (await self._client.create(request)).id)

    async def aclose(self) -> None:
        await self._client.aclose()

    def _judge(self, error: Exception) -> tuple[type[RollmeshError], str]:
        match error, _status_of(error):
            case _, 429:
                return Full, ""
            case (prime.UnauthorizedError(), _) | (_, 403):
                return NotReady, _LOG_IN
            case prime.PaymentRequiredError(), _:
                return NotReady, ""
            case prime.SandboxImagePullError(), _:
                return NotReady, "Check the image's name, and that Prime Intellect can pull it."
            case prime.SandboxDiskFullError(), _:
                return NotReady, "Raise runtime.disk_gb."
            case _, 400 | 422:
                return InputError, ""
        return Unavailable, ""


class _Machine:
    def __init__(self, client: prime.AsyncSandboxClient, id: str) -> None:
        self._client, self._id = client, id

    async def wait_until_usable(self) -> None:
        await self._client.wait_for_creation(self._id, max_attempts=_START_POLLS)
        # An empty list is easily taken for no list, which would leave the network open.
        if (await self._client.get_network(self._id)).policy.allowlist != []:
            raise NotReady(
                "Prime Intellect did not close the sandbox's network, as it was asked to."
            )

    async def upload(self, file: Path, path: str) -> None:
        await self._client.upload_file(self._id, path, str(file))

    async def start(self, argv: Sequence[str], *, as_root: bool) -> "_Program":
        command, user = f"exec {shlex.join(argv)}", "root" if as_root else None
        return _Program(await self._client.open_process(self._id, command, user=user))

    async def ending(self) -> Ending | None:
        sandbox = await self._client.get(self._id)
        if sandbox.status == "RUNNING":
            return None
        details = (sandbox.error_type, sandbox.error_message, sandbox.termination_reason)
        return Ending(
            ": ".join(filter(None, (sandbox.status, *details))),
            was_out_of_memory=sandbox.error_type == "OOM_KILLED",
            was_too_old="TIMEOUT" in (sandbox.status, sandbox.error_type),
        )

    async def remove(self) -> None:
        try:
            await self._client.delete(self._id)
        except prime.APIError as error:
            if _status_of(error) != 404:
                raise


class _Program:
    def __init__(self, process: prime.AsyncSandboxProcess) -> None:
        self.stdout, self.stderr = process.stdout, process.stderr
        self._process = process

    async def write(self, data: bytes) -> None:
        await self._process.write_stdin(data)

    async def wait(self) -> int:
        return await self._process.wait()

    async def aclose(self) -> None:
        await self._process.detach()


def _status_of(error: Exception) -> int:
    """The SDK gives an HTTP status only in its message."""
    found = re.match(r"(?:Upload failed: )?HTTP (\d{3})", str(error))
    return int(found[1]) if found else 0
