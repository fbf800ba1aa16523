"""A command that runs as a child of this process."""

import asyncio
import os
import signal
import subprocess
import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, suppress

from rollmesh import v1 as pb
from rollmesh.guest import marks
from rollmesh.runtime import pipes
from rollmesh.runtime.backend import LINGER_SECONDS, Output

_STDIN, _STDOUT, _STDERR = range(3)


class Child:
    """Raises OSError if the program cannot be started."""

    def __init__(
        self, command: pb.Command, cwd: str, env: Mapping[str, str], mark: int, drain: pipes.Drain
    ) -> None:
        self._mark = mark
        self._drain = drain
        self._pipes: dict[int, int] = {}  # our ends, by the child's descriptor
        self._killed = False
        self._is_new = True
        with ExitStack() as on_failure, ExitStack() as their_ends:
            on_failure.callback(self._release_pipes)
            stdin = subprocess.DEVNULL if command.no_stdin else self._connect(_STDIN, their_ends)
            stdout = self._connect(_STDOUT, their_ends)
            stderr = stdout if command.merge_stderr else self._connect(_STDERR, their_ends)
            # Popen uses vfork. The event loop's own subprocesses fork, at several times the cost.
            with ExitStack() as marking:
                marking.callback(marks.wear, marks.wear(mark))
                self._process = subprocess.Popen(
                    command.argv,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=cwd,
                    env=env,
                    start_new_session=True,
                )
            on_failure.callback(self.kill)
            self._exited = exit_descriptor(self._process)
            on_failure.pop_all()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_reaped(self) -> bool:
        return self._process.returncode is not None

    async def read(self) -> Output:
        if self._is_new:
            self._is_new = False
            await pipes.readable([self._exited], LINGER_SECONDS)
        else:
            outputs = [fd for stream, fd in self._pipes.items() if stream != _STDIN]
            await pipes.readable([self._exited, *outputs])
        if (status := self._process.poll()) is None:
            return Output(self._read_some(_STDOUT), self._read_some(_STDERR))
        return Output(
            self._read_held(_STDOUT),
            self._read_held(_STDERR),
            code=status if status >= 0 else 128 - status,
            killed=self._killed and status == -signal.SIGKILL,
        )

    async def feed(self, stdin: AsyncIterator[bytes]) -> None:
        with suppress(BrokenPipeError):
            async for data in stdin:
                await pipes.write_all(self._pipes[_STDIN], data)
        os.close(self._pipes.pop(_STDIN))

    def kill(self) -> None:
        if self._process.poll() is None:
            self._killed = True
            marks.kill_group(self.pid)
            marks.kill({self._mark})

    def close(self) -> None:
        self.kill()
        self._release_pipes()
        if self.is_reaped:
            os.close(self._exited)
        else:
            asyncio.get_running_loop().add_reader(self._exited, self._reap)

    def _connect(self, stream: int, their_ends: ExitStack) -> int:
        read_end, write_end = os.pipe()
        ours, theirs = (write_end, read_end) if stream == _STDIN else (read_end, write_end)
        their_ends.callback(os.close, theirs)
        self._pipes[stream] = ours
        os.set_blocking(ours, False)
        return theirs

    def _read_some(self, stream: int) -> bytes:
        data = pipes.read_some(self._pipes[stream]) if stream in self._pipes else b""
        if data is None:
            os.close(self._pipes.pop(stream))
        return data or b""

    def _read_held(self, stream: int) -> bytes:
        return pipes.read_held(self._pipes[stream]) if stream in self._pipes else b""

    def _release_pipes(self) -> None:
        if _STDIN in self._pipes:
            os.close(self._pipes.pop(_STDIN))
        while self._pipes:
            self._drain.adopt(self._pipes.popitem()[1])

    def _reap(self) -> None:
        asyncio.get_running_loop().remove_reader(self._exited)
        os.close(self._exited)
        self._process.poll()


class NeverStarted:
    """Ends as it would in a shell."""

    def __init__(self, command: pb.Command, error: OSError) -> None:
        message = f"{error.filename}: {error.strerror}\n".encode(errors="replace")
        is_missing = isinstance(error, FileNotFoundError) and error.filename == command.argv[0]
        streams = (message, b"") if command.merge_stderr else (b"", message)
        self._output = Output(*streams, code=127 if is_missing else 126)

    async def read(self) -> Output:
        return self._output

    async def feed(self, stdin: AsyncIterator[bytes]) -> None:
        pass

    def kill(self) -> None:
        pass

    def close(self) -> None:
        pass


def exit_descriptor(process: subprocess.Popen[bytes]) -> int:
    """One that becomes readable when the process ends. Without pidfds, that takes a thread."""
    with suppress(AttributeError, OSError):
        return os.pidfd_open(process.pid)
    read_end, write_end = os.pipe()

    def wait() -> None:
        process.wait()
        os.close(write_end)

    threading.Thread(target=wait, daemon=True).start()
    return read_end
