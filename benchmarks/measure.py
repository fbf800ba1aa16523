"""The cost of one command with everything that it starts (Linux only).

We become a subreaper, so orphans stay our descendants: their CPU is counted, and those that
live on are reported and ended.
"""

import ctypes
import os
import resource
import select
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

LIMIT_SECONDS = 600.0
GRACE_SECONDS = 2.0
SAMPLE_SECONDS = 0.1
_PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Command:
    argv: Sequence[str | Path]
    environment: dict[str, str]


@dataclass(frozen=True)
class ProcessSample:
    argv: list[str]
    cpu_seconds: float
    """Without its children's."""
    resident_bytes: int


@dataclass(frozen=True)
class Measurement:
    exit_code: int | None
    """None if it ran out of time."""
    wall_seconds: float
    cpu_seconds: float
    leaked: list[str]
    processes: list[ProcessSample]
    """Each as last seen."""
    memory: dict[float, int]
    """Their resident bytes together, by the monotonic time of each sample."""


def measure(command: Command, folder: Path) -> Measurement:
    """Runs in `folder`, and leaves `stdout` and `stderr` there. We must have no other children."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    processes: dict[psutil.Process, ProcessSample] = {}
    memory: dict[float, int] = {}
    cpu_before, began = _reaped_cpu_seconds(), time.monotonic()
    try:
        child = _start(command, folder)
        with os.fdopen(os.pidfd_open(child.pid)) as ended:
            while not select.select([ended], [], [], SAMPLE_SECONDS)[0]:
                if time.monotonic() - began >= LIMIT_SECONDS:
                    break
                processes |= (living := sample_processes())
                memory[time.monotonic()] = sum(each.resident_bytes for each in living.values())
        wall_seconds, exit_code = time.monotonic() - began, child.poll()
        psutil.wait_procs(_descendants(), timeout=GRACE_SECONDS)
        leaked = [" ".join(survivor.argv) for survivor in sample_processes().values()]
    finally:
        _end_descendants()
    cpu_seconds = _reaped_cpu_seconds() - cpu_before
    return Measurement(exit_code, wall_seconds, cpu_seconds, leaked, [*processes.values()], memory)


def _start(command: Command, folder: Path) -> subprocess.Popen[bytes]:
    with (folder / "stdout").open("wb") as stdout, (folder / "stderr").open("wb") as stderr:
        return subprocess.Popen(
            command.argv,
            env=command.environment,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )


def sample_processes() -> dict[psutil.Process, ProcessSample]:
    samples = {}
    for process in _descendants():
        with suppress(psutil.Error):
            times, resident = process.cpu_times(), process.memory_info().rss
            if argv := process.cmdline():  # one that is ending has none
                samples[process] = ProcessSample(argv, times.user + times.system, resident)
    return samples


def _descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def _end_descendants() -> None:
    while survivors := _descendants():
        for process in survivors:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(survivors, timeout=1)


def _reaped_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
