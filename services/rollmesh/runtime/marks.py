"""Finding every process that a command started, without root.

A mark is a number kept as the soft limit on file locks, which Linux has long ignored. Children
inherit it through setsid, double forks, `env -i` and daemons that overwrite their environment,
and one cheap system call reads it.
"""

import functools
import os
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_RLIMIT_LOCKS = 10
_BLOCK = 1 << 24
_MAX_PASSES = 100


def new_block() -> range:
    """A sandbox's marks, one for each command. They lie far above any limit that is meant."""
    first = (1 << 62 | int.from_bytes(os.urandom(8)) >> 2) // _BLOCK * _BLOCK
    return range(first, first + _BLOCK)


@functools.cache
def supported() -> bool:
    if sys.platform != "linux" or not Path("/proc/self").exists():
        return False
    try:
        with _limited(new_block().start):
            return True
    except (ValueError, OSError):
        return False


@contextmanager
def marking(mark: int) -> Iterator[None]:
    """Processes started in the block carry the mark. It must not await."""
    if supported():
        with _limited(mark):
            yield
    else:
        yield


def kill(marks: range) -> None:
    """Kill each process that carries one of these marks."""
    if not supported():
        return
    seen = {str(os.getpid())}
    for _ in range(_MAX_PASSES):
        unseen = set(filter(str.isdecimal, os.listdir("/proc"))) - seen  # noqa: PTH208
        seen |= unseen
        # Since the listing, those that we kill and those that are gone may have had children.
        may_have_forked = False
        for pid in map(int, unseen):
            try:
                if _mark_of(pid) in marks:
                    may_have_forked = True
                    os.kill(pid, signal.SIGKILL)
            except (ProcessLookupError, FileNotFoundError):
                may_have_forked = True
            except PermissionError:
                pass
        if not may_have_forked:
            return


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _mark_of(pid: int) -> int:
    try:
        return resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    except PermissionError:
        # Root in a container may kill another user's process, but must read its limits slowly.
        os.kill(pid, 0)
        limits = Path(f"/proc/{pid}/limits").read_text()
        soft = limits.partition("Max file locks")[2].lstrip().partition(" ")[0]
        return int(soft) if soft.isdecimal() else resource.RLIM_INFINITY


@contextmanager
def _limited(mark: int) -> Iterator[None]:
    soft, hard = resource.getrlimit(_RLIMIT_LOCKS)
    resource.setrlimit(_RLIMIT_LOCKS, (mark, hard))
    try:
        yield
    finally:
        resource.setrlimit(_RLIMIT_LOCKS, (soft, hard))
