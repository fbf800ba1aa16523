"""The little that we need of a provider: machines, uploads, and programs with open streams."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol

from rollmesh.core.errors import NotReady, RollmeshError, Unavailable
from rollmesh.core.masking import Mask

OWNER = "rollmesh.owner"
IDLE_MINUTES = 2
"""A provider ends a machine in which no program of ours has run for this long."""


class Order(NamedTuple):
    """For a number, 0 leaves it to the provider."""

    image: str
    owner: str
    cpus: float = 0
    memory_mb: int = 0
    gpus: int = 0


class Ending(NamedTuple):
    """Why a provider says that a machine has ended."""

    reason: str
    was_out_of_memory: bool = False
    was_killed_within: bool = False
    was_too_old: bool = False


class Program(Protocol):
    """Its streams are byte-exact, or they raise."""

    @property
    def stdout(self) -> AsyncIterable[bytes]: ...

    @property
    def stderr(self) -> AsyncIterable[bytes]: ...

    async def write(self, data: bytes) -> None: ...

    async def wait(self) -> int:
        """Its exit code, which is negative or above 128 if a signal ended it."""

    async def aclose(self) -> None:
        """Lets go of it, and leaves it running."""


class Machine(Protocol):
    """What the provider calls a sandbox. It reaches no network."""

    async def wait_until_usable(self) -> None: ...

    async def upload(self, file: Path, path: str) -> None: ...

    async def start(self, argv: Sequence[str], *, as_root: bool) -> Program:
        """If not as root, then as the user that the provider picks for the image."""

    async def ending(self) -> Ending | None:
        """None while it runs, and is not about to end."""

    async def remove(self) -> None:
        """One that has gone already is no error."""


class Provider(ABC):
    """It, its machines and their programs raise the SDK's errors, so use them in `calling`."""

    name: ClassVar[str]
    secrets: Mapping[str, str] = {}
    """By the variables that hold them. An SDK may quote one in an error, and errors are stored."""

    @abstractmethod
    async def connect(self) -> None:
        """Checks the key."""

    @abstractmethod
    async def make(self, order: Order) -> Machine:
        """Returns as soon as there is something to remove."""

    @abstractmethod
    async def aclose(self) -> None: ...

    @abstractmethod
    def _judge(self, error: Exception) -> tuple[type[RollmeshError], str]:
        """What kind of error it is, and its fix if we know one."""

    @contextmanager
    def calling(self) -> Iterator[None]:
        try:
            yield
        except RollmeshError:
            raise
        except Exception as error:  # SDKs let the errors of their own libraries through
            kind, fix = self._judge(error)
            said = f"{type(error).__name__}: {error}".encode(errors="replace")
            masked = Mask(self.secrets).apply(said, is_last=True).decode()
            raise kind(f"{self.name}: {masked:.1000} {fix}".rstrip()) from None


async def run(machine: Machine, script: str, *arguments: str, as_root: bool = False) -> bytes:
    """What a shell script printed. It raises NotReady if the script fails on a sound machine."""
    program = await machine.start(["sh", "-c", script, "sh", *arguments], as_root=as_root)
    async with aclosing(program):
        stdout, stderr = await asyncio.gather(_read(program.stdout), _read(program.stderr))
        code = await program.wait()
    if not code:
        return stdout
    if ending := await machine.ending():
        raise Unavailable(f"The sandbox ended while it was starting: {ending.reason}")
    raise NotReady(f"Exit code {code}: {stderr[-500:].decode(errors='replace').strip()}")


async def _read(stream: AsyncIterable[bytes]) -> bytes:
    return b"".join([data async for data in stream])
