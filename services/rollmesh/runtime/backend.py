"""What a kind of sandbox provides.

Leases, capacity, deadlines, output caps, `spec.env` and network policy are the service's.
Besides what each method names, any may raise Unavailable for a fault of the host's.
"""

import errno
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import closing
from typing import ClassVar, NamedTuple, Protocol

import pydantic

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.runtime.connections import Connection

# The host ran short, which says nothing about the command or the file that was asked for.
HOST_FAULTS = frozenset({errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM})
# Most commands end this soon. Leaving their output until then makes one wake-up and one response.
LINGER_SECONDS = 0.02
DEFAULT_PROCESSES = 4096
DEFAULT_WORKDIR = "/workspace"


class Output(NamedTuple):
    stdout: bytes = b""
    stderr: bytes = b""
    code: int | None = None
    """Set on a command's last output."""
    killed: bool = False
    """`Process.kill` is what ended it."""


class Process(Protocol):
    """One command."""

    async def read(self) -> Output:
        """Wait for more output, or for the command itself to end. Unread output makes it wait."""

    async def feed(self, stdin: AsyncIterator[bytes]) -> None:
        """Pass on its input, then close that. Returns early if the command stops reading."""

    def kill(self) -> None:
        """Have it killed with all that it started, unless it has already ended."""

    def close(self) -> None:
        """Kill it as above. What it left behind lives on, and may print without harm."""


class Sandbox(Protocol):
    """Any use raises SandboxDied once it was destroyed from within, as by removing its workdir."""

    workdir: str
    private_folder: str
    """Outside the workdir, and writable by its user, though perhaps not yet made."""
    bundle_folder: str
    """Where it sees the request's bundle. Empty if there is none."""

    async def start(self, command: pb.Command) -> Process:
        """With `no_stdin`, its input is empty and is never fed. Only an isolated one `connect`s."""

    def read(self, path: str, user: str) -> AsyncGenerator[bytes, None]:
        """In chunks of at most CHUNK_BYTES. Raises OSError as `open` does."""

    async def write(
        self, path: str, data: AsyncIterator[bytes], user: str, *, executable: bool
    ) -> None:
        """Raises OSError as `open` does."""

    def read_archive(self, folder: str, name: str, user: str) -> AsyncGenerator[bytes, None]:
        """As `read`. See ReadArchive."""

    async def write_archive(
        self, folder: str, remove: str, data: AsyncIterator[bytes], user: str
    ) -> None:
        """As `write`. See WriteArchive."""

    async def set_user(self, user: str) -> None:
        """Called only if the backend `has_users`. Raises InputError if there is no such user."""

    async def listen(self, accept: Callable[[Connection], None]) -> int:
        """Opens a port on its 127.0.0.1 for as long as it lives, and returns the number."""

    async def destroy(self) -> None:
        """Called once, perhaps while commands run, and never cancelled."""


class Backend(pydantic.BaseModel, ABC):
    """A plugin in the group `rollmesh.runtimes`. Its fields are its settings."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)

    isolates_network: ClassVar[bool] = False
    """Its sandboxes reach nothing but the ports of `Sandbox.listen`, so policies can be kept."""
    isolates_files: ClassVar[bool] = False
    """Its sandboxes have a `/` of their own."""
    has_users: ClassVar[bool] = False
    """A command or a transfer may name its user. Otherwise the service refuses one that does."""
    has_sidecars: ClassVar[bool] = False
    """It has `create_beside`, and honours `spec.hostnames`. Otherwise the service refuses both."""
    shows_bundles: ClassVar[bool] = False
    """`create` honours `request.bundle` (see bundles.py). Otherwise the service refuses one."""

    async def check(self) -> None:
        """Called before any other method. Raises NotReady, with how to get what is missing."""

    async def check_can_restrict(self) -> None:
        """Raises InputError if, here, `isolates_network` turns out not to hold."""

    @abstractmethod
    async def create(self, request: pb.CreateSandboxRequest) -> Sandbox:
        """Raises InputError for what it cannot give. Failed or cancelled, it leaves nothing."""

    async def create_beside(self, sandbox: Sandbox, request: pb.CreateSandboxRequest) -> Sandbox:
        """As `create`, but on the loopback of `sandbox`, before which it is destroyed."""
        raise NotImplementedError

    def image_of(self, sandbox: Sandbox) -> pb.ImageDefaults | None:
        return None

    async def build(self, digest: str, dockerfile: str, context: AsyncIterator[bytes]) -> None:
        """Until this has been called for a `build_digest`, `create` raises NotFound."""
        raise InputError("This runtime has no images. Choose one that has, such as docker.")

    async def close(self) -> None:
        """The service is stopping, and has destroyed the sandboxes."""


async def run_briefly(sandbox: Sandbox, argv: list[str]) -> tuple[int, str]:
    """A command of the runtime's own. Gives its exit code, and how its stderr begins."""
    said = b""
    with closing(await sandbox.start(pb.Command(argv=argv, no_stdin=True))) as process:
        while True:
            output = await process.read()
            said = (said + output.stderr)[:300]
            if output.code is not None:
                return output.code, said.decode(errors="replace")


def refuse_unsupported(request: pb.CreateSandboxRequest, runtime: str, *fields: str) -> None:
    """For a backend that has no images, and cannot honour these fields of the spec."""
    if request.image or request.build_digest:
        field = "image" if request.image else "dockerfile"
        raise InputError(
            f"The {runtime} runtime has no images. Choose one that has, such as docker, "
            f"or remove `{field}` from the task."
        )
    for field in fields:
        if value := getattr(request.spec, field):
            waive = "" if isinstance(value, str) else f", or do without: sandbox.{field}=0"
            raise InputError(
                f"The {runtime} runtime cannot give sandbox.{field} = {value!r}. "
                f"Choose one that can, such as docker{waive}."
            )
