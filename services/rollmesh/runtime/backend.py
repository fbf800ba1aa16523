"""What a kind of sandbox provides. Leases, capacity, deadlines and output caps are the service's.

Besides what each method names, any may raise Unavailable for a fault of the host's.
"""

import errno
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator
from typing import NamedTuple, Protocol

import pydantic

from rollmesh import v1 as pb

# The host ran short, which says nothing about the command or the file that was asked for.
HOST_FAULTS = frozenset({errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM})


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
    """`start`, `read` and `write` raise SandboxDied once it was destroyed from within."""

    workdir: str

    async def start(self, command: pb.Command) -> Process:
        """With `no_stdin`, its input is empty and is never fed."""

    def read(self, path: str) -> AsyncGenerator[bytes, None]:
        """In chunks of at most CHUNK_BYTES. Raises OSError as `open` does."""

    async def write(self, path: str, data: AsyncIterator[bytes], *, executable: bool) -> None:
        """Raises OSError as `open` does."""

    async def destroy(self) -> None:
        """Called once, perhaps while commands run, and never cancelled."""


class Backend(pydantic.BaseModel, ABC):
    """A plugin in the group `rollmesh.runtimes`. Its fields are its settings."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)

    @abstractmethod
    async def create(self, request: pb.CreateSandboxRequest) -> Sandbox:
        """Raises InputError for what it cannot give. Failed or cancelled, it leaves nothing."""
