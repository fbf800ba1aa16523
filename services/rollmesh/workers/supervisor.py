"""Places jobs on workers, enforces their deadlines, and decides who is to blame for a death."""

import asyncio
import enum
import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, explain
from rollmesh.workers import wire
from rollmesh.workers.process import WorkerProcess
from rollmesh.workers.wire import Kind

TICK_SECONDS = 0.1
# A worker enforces deadlines itself. This is how long it gets before it counts as frozen.
GRACE_SECONDS = 2.0
CANCEL_SECONDS = 30.0
# Starting a worker costs about this much, so a shorter wait is not worth one.
PATIENCE_SECONDS = 0.25
QUICK_JOB_SECONDS = 0.02
IDLE_SECONDS = 60.0


@dataclass(frozen=True)
class Pool:
    shared_workers: int = 1
    """Workers that each run many jobs at once."""
    max_workers: int = 32
    """Counting those that a job has to itself."""
    capacity: int = 50_000
    """Jobs, running or waiting."""
    frozen_seconds: float = 120
    """How long a worker may be silent when no deadline accounts for it."""


class Placement(enum.Enum):
    SHARED = enum.auto()
    EXCLUSIVE = enum.auto()
    """A worker to itself, for which it may have to wait."""
    RESIDENT = enum.auto()
    """The same, outside `max_workers`: it may stay for days, and nothing must wait for it."""


@dataclass(eq=False)
class Job:
    deliver: Callable[[bytes], None]
    """Passes on an item from the worker."""
    end: Callable[[bytes | Failed], None]
    placement: Placement
    on_trial: bool
    """Was under suspicion once, and has been given a worker to itself to settle it."""
    host: "Job | None" = None
    """The job whose worker it must share."""
    environment: bytes = b""
    """A serialized Environment, or nothing for the service's own."""
    key: int = field(default_factory=itertools.count(1).__next__)
    opened_at: float = field(default_factory=time.monotonic)
    backlog: list[bytes] = field(default_factory=list)
    worker: "Worker | None" = None
    cancelled: bool = False


@dataclass
class Deadline:
    seconds_left: float
    complaint: str


@dataclass(eq=False)
class Worker:
    process: WorkerProcess
    environment: bytes
    is_installing: bool
    jobs: dict[int, Job] = field(default_factory=dict)
    deadlines: dict[int, Deadline] = field(default_factory=dict)
    """For the jobs that are inside users' code."""
    placement: Placement = Placement.SHARED
    ready: bool = False
    silent_seconds: float = 0
    retired: bool = False
    last_job_ended_at: float = field(default_factory=time.monotonic)

    def is_stalled(self) -> bool:
        """One that is busy with its only job keeps no other waiting. One that stands still does."""
        is_silent = bool(self.jobs) and self.silent_seconds > 2 * wire.BEAT_SECONDS
        if self.placement is Placement.EXCLUSIVE:
            return is_silent and self.ready and not self.process.has_computed()
        return is_silent and self.placement is Placement.SHARED


class Supervisor:
    def __init__(self, module: str, pool: Pool) -> None:
        self._module = module
        self._pool = pool
        self._workers: list[Worker] = []
        self._waiting: deque[Job] = deque()
        self._grown_at = 0.0
        self._tasks = asyncio.TaskGroup()
        self.free_capacity = pool.capacity
        self.stalled_seconds = 0.0

    @property
    def worker_count(self) -> int:
        return len(self._workers)

    @property
    def is_idle(self) -> bool:
        """A resident job does not count: it may never end, and it can be taken up elsewhere."""
        busy = (w for w in self._workers if w.jobs and w.placement is not Placement.RESIDENT)
        return not (self._waiting or any(busy))

    async def run(self) -> None:
        async with self._tasks:
            self._start_worker(b"")
            while True:
                await asyncio.sleep(TICK_SECONDS)
                for worker in self._workers[:]:
                    self._count_down(worker)
                if any(worker.is_stalled() for worker in self._workers):
                    self.stalled_seconds += TICK_SECONDS
                self._grow_or_shrink()

    def open(self, job: Job, item: bytes) -> None:
        self.free_capacity -= 1
        job.backlog.append(item)
        if job.host and job.host.worker:
            self._assign(job, job.host.worker)
        elif job.placement is Placement.EXCLUSIVE:
            self._waiting.append(job)
            self._dispatch()
        elif job.placement is Placement.RESIDENT:
            self._assign(job, self._free_worker(job.environment))
        else:
            self._assign(job, self._shared_worker(job.environment))

    def send(self, job: Job, item: bytes) -> None:
        if job.worker:
            job.worker.process.send(wire.pack(Kind.ITEM, job.key, item))
        else:
            job.backlog.append(item)

    def cancel(self, job: Job, item: bytes) -> None:
        job.cancelled = True
        if job.worker is None:
            self._waiting.remove(job)
            self._end(job, b"")
        else:
            self.send(job, item)
            complaint = f"It did not stop within {CANCEL_SECONDS:g} s of being told to."
            job.worker.deadlines.setdefault(job.key, Deadline(CANCEL_SECONDS, complaint))

    def _sharing(self) -> list[Worker]:
        return [w for w in self._workers if w.jobs and w.placement is Placement.SHARED]

    def _shared_worker(self, environment: bytes) -> Worker:
        sharing = [worker for worker in self._sharing() if worker.environment == environment]
        if len(sharing) >= self._pool.shared_workers:
            return min(sharing, key=lambda worker: len(worker.jobs))
        return self._free_worker(environment)

    def _free_worker(self, environment: bytes) -> Worker:
        return self._idle_worker(environment) or self._start_worker(environment)

    def _idle_worker(self, environment: bytes) -> Worker | None:
        return next((w for w in self._workers if not w.jobs and w.environment == environment), None)

    def _dispatch(self) -> None:
        while self._waiting and (worker := self._idle_worker(self._waiting[0].environment)):
            self._assign(self._waiting.popleft(), worker)

    def _assign(self, job: Job, worker: Worker) -> None:
        job.worker, worker.jobs[job.key] = worker, job
        worker.placement = (job.host or job).placement
        first, *rest = job.backlog
        job.backlog.clear()
        opening = Kind.OPEN if job.placement is Placement.SHARED else Kind.OPEN_EXCLUSIVE
        worker.process.send(wire.pack(opening, job.key, first))
        for item in rest:
            self.send(job, item)

    def _grow_or_shrink(self) -> None:
        now = time.monotonic()
        if self._waiting:
            waited = now - max(self._waiting[0].opened_at, self._grown_at)
            starting = any(not (worker.ready or worker.is_installing) for worker in self._workers)
            is_due = waited > PATIENCE_SECONDS and not starting
            if is_due and self._would_another_help(now) and self._make_room():
                self._start_worker(self._waiting[0].environment)
                self._dispatch()
        for worker in self._workers[1:]:
            if not worker.jobs and now - worker.last_job_ended_at > IDLE_SECONDS:
                self._retire(worker)

    def _would_another_help(self, now: float) -> bool:
        """Not if each core has one, and the wait is long only because the jobs are many."""
        busy = [w for w in self._workers if w.jobs and w.placement is Placement.EXCLUSIVE]
        is_slow = any(now - worker.last_job_ended_at > QUICK_JOB_SECONDS for worker in busy)
        return is_slow or len(busy) < (os.cpu_count() or 1)

    def _make_room(self) -> bool:
        """While a job waits, any idle worker is of another environment than it needs."""
        counted = [w for w in self._workers if w.placement is not Placement.RESIDENT]
        if len(counted) < self._pool.max_workers:
            return True
        if idle := next((worker for worker in counted if not worker.jobs), None):
            self._retire(idle)
        return idle is not None

    def _start_worker(self, environment: bytes) -> Worker:
        process = WorkerProcess(self._module, lambda frame: self._receive(worker, frame))
        worker: Worker = Worker(process, environment, is_installing=bool(environment))
        self._workers.append(worker)
        self._tasks.create_task(self._watch(worker))
        return worker

    def _receive(self, worker: Worker, frame: wire.Frame) -> None:
        job = worker.jobs.get(frame.key)
        worker.silent_seconds = 0
        if not worker.ready:
            worker.ready, self._grown_at = True, time.monotonic()
        if frame.kind == Kind.RETIRE:
            self._retire(worker)
        if job is None:
            return
        if frame.kind == Kind.ITEM:
            job.deliver(frame.payload)
        elif frame.kind == Kind.ENTER:
            seconds, _, complaint = frame.payload.decode().partition(" ")
            worker.deadlines[job.key] = Deadline(float(seconds) + GRACE_SECONDS, complaint)
        elif frame.kind == Kind.LEAVE:
            worker.deadlines.pop(job.key, None)
        elif frame.kind in (Kind.END, Kind.RETIRE):
            self._end(job, frame.payload)
            self._dispatch()

    def _count_down(self, worker: Worker) -> None:
        # By ticks and not by the clock, so that a freeze of the whole service blames nobody.
        worker.silent_seconds += 0 if worker.is_installing else TICK_SECONDS
        if worker.silent_seconds > self._pool.frozen_seconds and not worker.deadlines:
            self._lose(worker, "froze, and was killed")
        for key, deadline in worker.deadlines.items():
            deadline.seconds_left -= TICK_SECONDS if worker.ready else 0
            if deadline.seconds_left < 0:
                job = worker.jobs[key]
                if len(worker.jobs if job.cancelled else worker.deadlines) == 1:
                    for each in (job, job.host):  # or the host's loss might be heard of first
                        if each and each.key in worker.jobs:
                            self._end(each, Failed(pb.FAILURE_KIND_TIMEOUT, deadline.complaint))
                self._lose(worker, "froze, and was killed")
                return

    async def _watch(self, worker: Worker) -> None:
        environment = pb.Environment.FromString(worker.environment)
        try:
            folder = await _installed(environment) if worker.environment else None
        except Exception as error:  # or it would end the supervisor, with every job
            self._retire(worker)
            for job in list(worker.jobs.values()):
                self._end(job, Failed(pb.FAILURE_KIND_TASK, explain(error)))
            return
        worker.is_installing = False
        flags = [wire.LOOP_ON_MAIN_THREAD] * environment.loop_on_main_thread
        ending = await worker.process.run(folder, *flags)
        self._lose(worker, "was killed because of another episode" if worker.retired else ending)

    def _lose(self, worker: Worker, how: str) -> None:
        explained = worker.retired
        self._retire(worker)
        for job in list(worker.jobs.values()):
            if job.on_trial and not explained:
                failed = Failed(pb.FAILURE_KIND_CRASH, f"The process that ran only this {how}.")
            else:
                alone = job.placement is not Placement.SHARED
                suspect = not explained and (job.key in worker.deadlines or alone)
                failed = Failed(pb.FAILURE_KIND_LOST, f"A worker {how}.", suspect=suspect)
            self._end(job, failed)

    def _retire(self, worker: Worker) -> None:
        if not worker.retired:
            worker.retired = True
            self._workers.remove(worker)
            worker.process.kill()

    def _end(self, job: Job, last: bytes | Failed) -> None:
        if worker := job.worker:
            del worker.jobs[job.key]
            worker.deadlines.pop(job.key, None)
            worker.last_job_ended_at = time.monotonic()
        self.free_capacity += 1
        job.end(last)


async def _installed(environment: pb.Environment) -> Path:
    """Not `to_thread`, whose threads a service that is told to stop would wait for."""
    outcome: Future[Path] = Future()
    outcome.set_running_or_notify_cancel()

    def install() -> None:
        try:
            from rollmesh.workers import environments  # it is slow to load, and seldom needed

            outcome.set_result(environments.installed(environment))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=install, daemon=True).start()
    return await asyncio.wrap_future(outcome)
