"""What sets the guest apart from its commands, and a child's way from one to the other."""

from __future__ import annotations

import ctypes
import errno
import os
import resource
import sys
import warnings  # noqa: F401  os.execvpe would import it anew in every child

from . import marks, users

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from typing import Any, NoReturn
else:
    import _signal as signal

_PR_SET_DUMPABLE = 4
_prctl = ctypes.CDLL(None).prctl
_OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)


def protect_guest() -> None:
    """From within the sandbox, process 1 gets only the signals that it has a handler for."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES[1], _OPEN_FILES[1]))
    if os.getuid() == 0:
        os.setresgid(-1, -1, 1)  # not even root may change the limits of a process with mixed ids
    _set_inspectable(False)


def _set_inspectable(inspectable: bool) -> None:
    """While it is not, no other process can trace it, or open its descriptors through /proc."""
    _prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(inspectable))


def become(
    request: dict[str, Any], stdio: list[int], mark: int, user: users.User, limits: dict[int, int]
) -> NoReturn:
    """A program that cannot start ends as it would in a shell."""
    code = 126
    try:
        _leave_guest(stdio, mark)
        if not request["transfer"]:
            _confine(limits)
        user = users.find(request["user"]) if request["user"] else user
        user.become()
        if request["transfer"]:
            from . import transfers

            code = transfers.run(request["argv"])
        else:
            os.chdir(request["cwd"])
            _execute(request["argv"], {"HOME": user.home, **request["env"]})
    except OSError as error:
        code = 127 if error.errno == errno.ENOENT and error.filename is None else 126
        name = error.filename or request["argv"][0]
        os.write(2, os.fsencode(f"{name}: {error.strerror}\n"))
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(code)


def _leave_guest(stdio: list[int], mark: int) -> None:
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    for target, fd in enumerate(stdio):
        os.dup2(fd, target)
    os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    os.setsid()
    marks.wear(mark)
    _set_inspectable(True)


def _confine(limits: dict[int, int]) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, _OPEN_FILES)
    for kind, limit in limits.items():
        hard = resource.getrlimit(kind)[1]
        limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        resource.setrlimit(kind, (limit, limit))
    # When memory runs out, the kernel should pick a command, and not the guest or a service.
    score = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
    os.write(score, b"1000")
    os.close(score)


def _execute(argv: list[str], env: dict[str, str]) -> NoReturn:
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        raise OSError(error.errno, error.strerror) from None  # less the last path that was tried
