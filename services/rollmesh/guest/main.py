"""Serves the runtime on standard input and output. The sandbox ends when that input does."""

from __future__ import annotations

import errno
import marshal
import os
import time

from . import children, marks, users, wire
from .loop import Channel, Loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from typing import Any
else:
    import _signal as signal


class Guest:
    def __init__(self) -> None:
        self._loop = Loop()
        self._received = bytearray()
        self._heard_at = time.monotonic()
        self._channels: dict[int, Channel] = {}
        self._pids: dict[int, int] = {}  # of the running commands, by channel
        self._killed: set[int] = set()

    def serve(self, silence_seconds: float = wire.SILENCE_SECONDS) -> None:
        children.protect_guest()
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        self._loop.watch(self._signals, self._reap)
        self._loop.watch(0, self._receive)
        while time.monotonic() - self._heard_at < silence_seconds:
            self._loop.turn(timeout=silence_seconds / 60)

    def _receive(self) -> None:
        if not (data := os.read(0, 256 << 10)):
            os._exit(0)
        self._heard_at = time.monotonic()
        self._received += data
        for kind, id, payload in wire.unpack(self._received):
            try:
                self._obey(kind, id, payload)
            except OSError as error:
                self._loop.send(wire.ERROR, id, error.errno or errno.EIO)

    def _obey(self, kind: int, id: int, payload: bytes) -> None:
        if kind == wire.PREPARE:
            self._prepare(**marshal.loads(payload))
            self._loop.send(wire.DONE, id, 0)
        elif kind == wire.SET_USER:
            self._set_user(**marshal.loads(payload))
            self._loop.send(wire.DONE, id, 0)
        elif kind == wire.START:
            self._start(id, marshal.loads(payload))
        elif kind == wire.LISTEN:
            from . import ports

            self._loop.send(wire.DONE, id, ports.listen(self._loop, self._channels))
        elif id not in self._channels:
            return
        elif kind == wire.DATA:
            self._channels[id].write(payload)
        elif kind == wire.END:
            self._channels[id].end_input()
        elif kind == wire.TAKEN:
            self._channels[id].give_room(*wire.NUMBER.unpack(payload))
        elif kind == wire.KILL:
            self._kill(id)
        elif kind == wire.CLOSE:
            self._kill(id)
            self._channels.pop(id).close()

    def _prepare(
        self, user: str, workdir: str, private_folder: str, limits: dict[int, int]
    ) -> None:
        self._user, self._workdir, self._limits = users.find(user), workdir, limits
        for folder in (private_folder, workdir):
            if not os.path.isdir(folder):
                os.makedirs(folder)
                os.chown(folder, self._user.uid, self._user.gid)

    def _set_user(self, user: str, private_folder: str) -> None:
        before, self._user = self._user, users.find(user)
        if self._user.uid != before.uid:
            # Set aside, since removing it could hold up every other channel.
            if os.path.lexists(private_folder):
                os.rename(private_folder, f"{private_folder}-{os.urandom(4).hex()}")
            os.makedirs(private_folder)
            os.chown(private_folder, self._user.uid, self._user.gid)

    def _start(self, id: int, request: dict[str, Any]) -> None:
        if not os.path.isdir(self._workdir):
            raise OSError(errno.ENOTDIR, "The workdir is gone")
        pipes: list[tuple[int, int]] = []
        try:
            pipes.extend(_pipe() for _ in range(2 if request["merge_stderr"] else 3))
            stdio = [pipes[0][0], pipes[1][1], pipes[-1][1]]
            if not (pid := os.fork()):
                children.become(request, stdio, marks.GUEST + id, self._user, self._limits)
        except OSError:
            for fd in sum(pipes, ()):
                os.close(fd)
            raise
        for fd in set(stdio):
            os.close(fd)
        sources = {pipes[-1][0]: wire.STDERR, pipes[1][0]: wire.DATA}
        self._pids[id], self._channels[id] = pid, Channel(self._loop, id, pipes[0][1], sources)
        if request["no_stdin"]:
            self._channels[id].end_input()

    def _kill(self, id: int) -> None:
        pid = self._pids.get(id)
        if pid and not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            self._killed.add(id)
            os.kill(pid, signal.SIGKILL)  # it may be too young to have its group or its mark
            marks.kill_group(pid)
            marks.kill({marks.GUEST + id})

    def _reap(self) -> None:
        """Orphans are ours too."""
        os.read(self._signals, 4096)
        ids = {pid: id for id, pid in self._pids.items()}
        while ended := _next_ended():
            if (id := ids.get(ended[0])) is None:
                continue
            code = os.waitstatus_to_exitcode(ended[1])
            by_us = id in self._killed and code == -signal.SIGKILL
            del self._pids[id]
            self._killed.discard(id)
            if channel := self._channels.pop(id, None):
                channel.send_what_is_held()
                channel.close()
                self._loop.send(wire.EXIT, id, code if code >= 0 or by_us else 128 - code)


def _pipe() -> tuple[int, int]:
    ends = os.pipe()
    try:
        os.fchmod(ends[0], 0o666)  # or another user's command could not open its own /dev/stdout
    except PermissionError:  # gVisor changes no pipe's mode
        return ends
    return ends


def _next_ended() -> tuple[int, int] | None:
    try:
        pid, status = os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return None
    return (pid, status) if pid else None
