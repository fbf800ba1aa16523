"""Running a command within its time limit and its output cap, in any backend."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import closing, nullcontext

from rollmesh import v1 as pb
from rollmesh.core.background import running
from rollmesh.core.errors import InputError
from rollmesh.core.masking import Mask
from rollmesh.core.specs import check_env
from rollmesh.rpc.sizes import CHUNK_BYTES
from rollmesh.runtime.backend import Sandbox
from rollmesh.runtime.leases import STALL_SECONDS

DEFAULT_TIMEOUT_SECONDS = 600.0
DEFAULT_MAX_OUTPUT_BYTES = 16 << 20
_COUNTDOWN_STEPS = 20


def complete(command: pb.Command) -> None:
    """Check it, and fill in the defaults."""
    if not (command.connect or (command.argv and command.argv[0])):
        raise InputError("The first message needs a command whose argv names a program.")
    if "\0" in "".join([*command.argv, command.cwd, command.user]):
        raise InputError("A command's argv, cwd and user can hold no NUL. Pass such data on stdin.")
    check_env(command.env)
    if not command.HasField("timeout_seconds"):
        command.timeout_seconds = DEFAULT_TIMEOUT_SECONDS
    if not command.timeout_seconds > 0:
        raise InputError(f"The timeout must be above 0 seconds, not {command.timeout_seconds:g}.")
    if not command.HasField("max_output_bytes"):
        command.max_output_bytes = DEFAULT_MAX_OUTPUT_BYTES


async def run(
    sandbox: Sandbox,
    command: pb.Command,
    stdin: AsyncIterator[bytes],
    send: Callable[[pb.ExecResponse], Awaitable[None]],
    secrets: Mapping[str, str],
) -> pb.ExecResponse:
    """Sends output as it comes, and returns the last response, which has the exit."""
    stdout, stderr = (_Cap(command.max_output_bytes, Mask(secrets)) for _ in range(2))
    with closing(await sandbox.start(command)) as process:
        # A timer, so that the limit holds even while `send` waits on a caller that does not read.
        deadline = _Countdown(command.timeout_seconds, process.kill)
        try:
            async with nullcontext() if command.no_stdin else running(process.feed(stdin)):
                while True:
                    output = await process.read()
                    is_last = output.code is not None
                    kept = stdout.keep(output.stdout, is_last), stderr.keep(output.stderr, is_last)
                    responses = [*_split(*kept)]
                    if is_last:
                        break
                    for response in responses:
                        await send(response)
        finally:
            deadline.cancel()
    last = responses.pop() if responses else pb.ExecResponse()
    for response in responses:
        await send(response)
    truncated = stdout.exceeded or stderr.exceeded
    last.exit.CopyFrom(pb.Exit(code=output.code, timed_out=output.killed, truncated=truncated))
    return last


class _Countdown:
    """Leaves out the time for which this process stood still, when no command was fed or read."""

    def __init__(self, seconds: float, on_zero: Callable[[], None]) -> None:
        self._loop, self._on_zero = asyncio.get_running_loop(), on_zero
        self._step_seconds = seconds / _COUNTDOWN_STEPS
        self._count(_COUNTDOWN_STEPS, self._loop.time())

    def cancel(self) -> None:
        self._timer.cancel()

    def _count(self, steps: int, due: float) -> None:
        if not steps:
            return self._on_zero()
        if (now := self._loop.time()) - due > STALL_SECONDS:
            due = now
        due += self._step_seconds
        self._timer: asyncio.TimerHandle = self._loop.call_at(due, self._count, steps - 1, due)
        return None


class _Cap:
    def __init__(self, room: int, mask: Mask) -> None:
        self._room, self._mask = room, mask
        self.exceeded = False

    def keep(self, data: bytes, is_last: bool) -> bytes:
        data = self._mask.apply(data, is_last=is_last)
        kept = data[: self._room]
        self._room -= len(kept)
        self.exceeded |= len(kept) < len(data)
        return kept


def _split(stdout: bytes, stderr: bytes) -> Iterator[pb.ExecResponse]:
    for start in range(0, max(len(stdout), len(stderr)), CHUNK_BYTES):
        part = slice(start, start + CHUNK_BYTES)
        yield pb.ExecResponse(stdout=stdout[part], stderr=stderr[part])
