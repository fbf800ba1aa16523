"""Finding every process that a command started, without root.

A mark is a number kept as the soft limit on file locks, which Linux has long ignored. Children
inherit it through setsid, double forks, `env -i` and daemons that overwrite their environment,
and one cheap system call reads it. gVisor will not set that limit, so there it is the one on
resident memory, which is ignored too.
"""

from __future__ import annotations

import os
import resource
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Container
else:
    import _signal as signal

# Marks lie far above any limit that is meant. Those of guests lie below those of any block.
GUEST = 1 << 61
_BLOCK = 1 << 32
_RLIMIT_LOCKS = 10
_MAX_PASSES = 100


def _settable_limit() -> int:
    try:
        resource.setrlimit(_RLIMIT_LOCKS, resource.getrlimit(_RLIMIT_LOCKS))
    except (OSError, ValueError):
        return resource.RLIMIT_RSS
    return _RLIMIT_LOCKS


_LIMIT = _settable_limit()


def new_block_number() -> int:
    return int.from_bytes(os.urandom(4)) >> 2


def block(number: int) -> range:
    """One runtime's marks, on a host that it may share with others."""
    first = (1 << 62) + number * _BLOCK
    return range(first, first + _BLOCK)


def supported() -> bool:
    return (
        sys.platform == "linux"
        and os.path.exists("/proc/self")
        and resource.getrlimit(_LIMIT)[1] == resource.RLIM_INFINITY
    )


def wear(mark: int) -> int:
    """Marks this process, and so those that it starts. Returns the mark that it had."""
    if not supported():
        return mark
    return resource.prlimit(0, _LIMIT, (mark, resource.RLIM_INFINITY))[0]


def kill(marks: Container[int]) -> None:
    """Kill each process that carries one of these marks."""
    if not supported():
        return
    seen = {str(os.getpid())}
    for _ in range(_MAX_PASSES):
        unseen = set(filter(str.isdecimal, os.listdir("/proc"))) - seen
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
    try:
        os.killpg(leader, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return


def _mark_of(pid: int) -> int:
    try:
        return resource.prlimit(pid, _LIMIT)[0]
    except PermissionError:
        # Root in a container may kill another user's process, but must read its limits slowly.
        os.kill(pid, 0)
        with open(f"/proc/{pid}/limits") as limits:
            soft = limits.read().partition("Max file locks")[2].lstrip().partition(" ")[0]
        return int(soft) if soft.isdecimal() else resource.RLIM_INFINITY
