"""The limits on one input. They last as long as the process, so targets run in one of their own."""

import os
import resource
import signal
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

MAX_CPU_SECONDS = 10
MAX_GROWTH_BYTES = 256 << 20
_MAX_DATA_BYTES = 3 << 30
_MAX_FILE_BYTES = 64 << 20

_FORBIDDEN = {"socket.connect", "socket.getaddrinfo", "socket.sendto", "subprocess.Popen"}
_FORBIDDEN |= {"os.exec", "os.fork", "os.posix_spawn", "os.system"}
# The audit events that change a file: which argument is its path, and whether they follow a link.
_WRITES = {"open": (0, True), "os.chmod": (0, True), "os.utime": (0, True), "os.mkdir": (0, False)}
_WRITES |= {"os.remove": (0, False), "os.rmdir": (0, False), "os.rename": (1, False)}
_WRITES |= {"os.symlink": (1, False), "os.link": (1, False)}

_allowed: list[Path] = []


class Trespass(BaseException):
    """No Exception, so that the code under test cannot catch it."""


def install(scratch):
    """Temporary files go into `scratch` from now on."""
    tempfile.tempdir = str(scratch)
    sys.dont_write_bytecode = True
    # Each thread would count against the limits.
    os.environ.update(OPENBLAS_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_DATA_BYTES, _MAX_DATA_BYTES))
    resource.setrlimit(resource.RLIMIT_FSIZE, (_MAX_FILE_BYTES, _MAX_FILE_BYTES))
    signal.signal(signal.SIGPROF, _trespass(f"It took more than {MAX_CPU_SECONDS} s of CPU."))
    signal.signal(signal.SIGXFSZ, _trespass(f"It wrote {_MAX_FILE_BYTES >> 20} MiB to one file."))
    sys.addaudithook(_audit)


def run(target, data):
    peak = _peak_bytes()
    signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)
    try:
        with writing_only_in(tempfile.gettempdir()):
            target.check(data)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    if (growth := _peak_bytes() - peak) > MAX_GROWTH_BYTES:
        raise Trespass(f"It took {growth >> 20} MiB more memory than any input before it.")


@contextmanager
def writing_only_in(folder):
    """A write elsewhere is stopped before it happens, as is any connection or command."""
    _allowed.append(Path(folder).resolve())
    try:
        yield
    finally:
        _allowed.pop()


def _audit(event, arguments):
    if not _allowed:
        return
    if event in _FORBIDDEN:
        raise Trespass(f"It tried {event}.")
    if event not in _WRITES or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        return
    position, follows = _WRITES[event]
    if isinstance(arguments[position], int):  # a file that is open already
        return
    folder, name = os.path.split(path := os.fsdecode(arguments[position]))
    real = (
        os.path.realpath(path) if follows or name == ".." else f"{os.path.realpath(folder)}/{name}"
    )
    if not Path(real).is_relative_to(_allowed[-1]):
        raise Trespass(f"It tried {event} outside its folder, on {real:.200}.")


def _trespass(message):
    def handle(*_):
        raise Trespass(message)

    return handle


def _peak_bytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak << 10
