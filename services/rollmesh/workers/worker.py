"""The inside of a worker process.

The event loop has a thread of its own. That leaves the main thread, the only one where
signals work, to the blocking functions of a job that has the worker to itself. For a package whose
coroutines use signals, the two threads change places.
"""

import asyncio
import ctypes
import math
import os
import queue
import signal
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Generic, NoReturn, TypeVar

import uvloop

from rollmesh import v1 as pb
from rollmesh.core import logs
from rollmesh.core.errors import Failed, explain
from rollmesh.workers import wire
from rollmesh.workers.wire import Kind

In = TypeVar("In", pb.HarnessInput, pb.TasksetInput, pb.ScoringInput)
Out = TypeVar("Out", pb.HarnessOutput, pb.TasksetOutput, pb.ScoringOutput)
T = TypeVar("T")

# Importing users' code may download a dataset.
LOAD_SECONDS = 1800.0
_PR_SET_PDEATHSIG = 1


@dataclass
class _Deadline:
    timeout: asyncio.Timeout
    seconds: float
    complaint: str
    waits: int = 0
    slack: float = 0


class Job(Generic[In, Out]):
    """One job, as the function that handles it sees it."""

    def __init__(self, worker: "_Worker", key: int, exclusive: bool) -> None:
        self._worker: _Worker = worker
        self._key: int = key
        self._exclusive: bool = exclusive
        self.inputs: asyncio.Queue[In] = asyncio.Queue()
        self.output: type[Out] = worker.output
        self.cancelled = False
        self.fault: Exception | None = None
        """What was wrong with an item that it was sent."""
        self.stuck = False
        """It leaves behind a thread that is out of time."""
        self._diverted: dict[str, Callable[[Any], object]] = {}
        self._deadline: _Deadline | None = None

    def seconds_left(self) -> float:
        """For the code that is running, without its slack."""
        if not (self._deadline and (when := self._deadline.timeout.when())):
            return math.inf
        return when - self._deadline.slack - asyncio.get_running_loop().time()

    def allow_slack(self, seconds: float) -> None:
        """From its next wait on, the code that is running is stopped that long after its time."""
        if self._deadline:
            self._deadline.slack = seconds

    def send(self, item: Out) -> None:
        self._worker.send(Kind.ITEM, self._key, item.SerializeToString())

    def receive(self, item: Any) -> None:
        for field, handle in self._diverted.items():
            if item.HasField(field):
                handle(getattr(item, field))
                return
        self.inputs.put_nowait(item)

    @contextmanager
    def diverting(self, field: str, handle: Callable[[Any], object]) -> Iterator[None]:
        """Meanwhile, that field of an input goes to `handle`, and the input not to `inputs`."""
        self._diverted[field] = handle
        try:
            yield
        finally:
            del self._diverted[field]

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Meanwhile, the code that is running has no deadline. Then its time starts afresh."""
        if (deadline := self._deadline) is None or deadline.timeout.expired():
            yield
            return
        deadline.waits += 1
        deadline.timeout.reschedule(None)
        self._worker.send(Kind.LEAVE, self._key)
        try:
            yield
        finally:
            deadline.waits -= 1
            if not deadline.waits and deadline is self._deadline:
                self._enter(deadline)

    def _enter(self, deadline: _Deadline) -> None:
        seconds = deadline.seconds + deadline.slack
        deadline.timeout.reschedule(asyncio.get_running_loop().time() + seconds)
        payload = f"{seconds} {deadline.complaint}".encode()
        self._worker.send(Kind.ENTER, self._key, payload)
        self._worker.flush()  # now, since the code may never give the loop another turn

    async def run_async(self, name: str, seconds: float, work: Callable[[], Awaitable[T]]) -> T:
        """Runs users' code. At its deadline it is stopped, with the worker if need be."""
        complaint = f"{name} was still running after {seconds:g} s."
        try:
            async with asyncio.timeout(None) as timeout:
                self._deadline = _Deadline(timeout, seconds, complaint)
                self._enter(self._deadline)
                return await work()
        except TimeoutError:
            if timeout.expired():
                raise Failed(pb.FAILURE_KIND_TIMEOUT, complaint) from None
            raise
        except SystemExit as error:
            raise RuntimeError(f"it called exit({error.code!r})") from None
        finally:
            self._deadline = None
            self._worker.send(Kind.LEAVE, self._key)

    async def run_blocking(self, name: str, seconds: float, function: Callable[[], T]) -> T:
        return await self.run_async(name, seconds, lambda: self._in_thread(seconds, function))

    async def _in_thread(self, seconds: float, function: Callable[[], T]) -> T:
        loop, owner = asyncio.get_running_loop(), logs.owner.get()
        outcome: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

        def call() -> None:
            logs.owner.set(owner)
            try:
                loop.call_soon_threadsafe(outcome.set_result, (function(), None))
            except BaseException as error:
                loop.call_soon_threadsafe(outcome.set_result, (None, error))

        def retire_if_stuck() -> None:
            if not outcome.done():
                self._worker.send(Kind.RETIRE)

        if self._exclusive:
            self._worker.main_thread.put(call)
        else:
            threading.Thread(target=call, daemon=True).start()
        try:
            result: T
            result, error = await asyncio.shield(outcome)
        except asyncio.CancelledError:
            # A thread cannot be stopped. While others depend on this worker, it gets its time.
            deadline = (self._deadline and self._deadline.timeout.when()) or loop.time() + seconds
            if self._exclusive or loop.time() > deadline - 0.1:
                self.stuck = not outcome.done()
            else:
                loop.call_at(deadline, retire_if_stuck)
            raise
        if error:
            raise error
        return result


class _Worker:
    def __init__(
        self,
        channel: socket.socket,
        input: type[Any],
        output: type[Any],
        handle: Callable[[Any, Any], Awaitable[None]],
        blame: pb.FailureKind,
    ) -> None:
        self.main_thread: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._channel, self._input, self.output = channel, input, output
        self._handle, self._blame = handle, blame
        self._received = bytearray()
        self._unsent: list[bytes] = []
        self._jobs: dict[int, tuple[Job[Any, Any], asyncio.Task[bytes]]] = {}

    async def serve(self) -> None:
        # Not a transport: `flush` must have written everything by the time it returns.
        asyncio.get_running_loop().add_reader(self._channel.fileno(), self._read)
        self._channel.setblocking(True)
        while True:
            self.send(Kind.BEAT)
            await asyncio.sleep(wire.BEAT_SECONDS)

    def send(self, kind: Kind, key: int = 0, payload: bytes = b"") -> None:
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self.flush)
        self._unsent.append(wire.pack(kind, key, payload))

    def flush(self) -> None:
        frames, self._unsent = self._unsent, []
        if frames:
            with suppress(OSError):  # the next read finds that the supervisor is gone
                self._channel.sendall(b"".join(frames))

    def _read(self) -> None:
        try:
            data = self._channel.recv(1 << 16)
        except OSError:
            data = b""
        if not data:
            _die()
        self._received += data
        for frame in wire.unpack(self._received):
            item = self._input.FromString(frame.payload)
            if frame.kind != Kind.ITEM:
                self._open(frame.key, frame.kind == Kind.OPEN_EXCLUSIVE, item)
            elif frame.key in self._jobs:
                job, task = self._jobs[frame.key]
                if item.job.cancel:
                    job.cancelled = True
                    task.cancel()
                else:
                    try:
                        job.receive(item)
                    except Exception as error:  # the frames after it are other jobs'
                        job.fault = error
                        task.cancel()

    def _open(self, key: int, exclusive: bool, first: Any) -> None:
        def ended(task: asyncio.Task[bytes]) -> None:
            del self._jobs[key]
            last = b"" if task.cancelled() else task.result()
            self.send(Kind.RETIRE if job.stuck else Kind.END, key, last)

        job: Job[Any, Any] = Job(self, key, exclusive)
        task = asyncio.create_task(self._run(job, first))
        task.add_done_callback(ended)
        self._jobs[key] = job, task

    async def _run(self, job: Job[Any, Any], first: Any) -> bytes:
        logs.owner.set(first.job.owner)
        try:
            await self._handle(job, first)
            return b""
        except Failed as error:
            failed = error
        except BaseException as error:
            if job.cancelled:
                return b""
            failed = Failed(self._blame, explain(job.fault or error))
        return bytes(self.output(job=pb.JobStatus(failure=failed.failure())).SerializeToString())


def work(
    input: type[In],
    output: type[Out],
    handle: Callable[[Job[In, Out], In], Awaitable[None]],
    blame: pb.FailureKind,
    *,
    loop_on_main: bool = False,
) -> NoReturn:
    """Calls `handle` for each job, with its first item. An exception is a failure of `blame`."""
    if sys.platform == "linux":  # a frozen worker would not notice its socket closing
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    logs.start_in_worker()
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    worker = _Worker(channel, input, output, handle, blame)

    def run_loop() -> NoReturn:
        try:
            # Not `run`: if a task calls exit(), it would cancel the other jobs, and so blame them.
            uvloop.new_event_loop().run_until_complete(worker.serve())
        finally:
            _die()

    def run_blocking_functions() -> NoReturn:
        while True:
            worker.main_thread.get()()

    threads = (run_loop, run_blocking_functions)
    main, other = threads if loop_on_main else reversed(threads)
    threading.Thread(target=other, daemon=True).start()
    main()


def _die() -> NoReturn:
    os.killpg(0, signal.SIGKILL)
    raise SystemExit
