"""Giving a guest its stream from another container of the same Pod.

A node keeps whatever a container prints, but not what `exec` carries. And nothing in the sandbox
can kill a process of another container. So the runtime runs `offer` beside the guest, and that
passes its own input and output over a socket, which is gone before the first command starts.
"""

import array  # noqa: F401  socket imports it late, which would leave it out of the kit
import os
import signal
import socket
import sys
import time

from . import users, wire

DESCRIPTION = 0
"""The channel on which `offer` gives the image's user, workdir and variables, between NULs."""
START_SECONDS = 300


def serve(name: str) -> None:
    """Process 1 of the sandbox."""
    from .main import Guest

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(_address(name))
        listener.listen()
        listener.settimeout(START_SECONDS)
        peer, _ = listener.accept()
    for target, fd in enumerate(socket.recv_fds(peer, 1, 2)[1]):
        os.dup2(fd, target)
        os.close(fd)
    with peer:
        Guest().serve()


def offer(name: str) -> None:
    """It ends when the guest does, and the stream with it."""
    sys.stdout.buffer.write(wire.pack(wire.DATA, DESCRIPTION, _describe_image()))
    sys.stdout.buffer.write(wire.pack(wire.DONE, DESCRIPTION, wire.NUMBER.pack(0)))
    sys.stdout.flush()
    with socket.socket(socket.AF_UNIX) as guest:
        give_up_at = time.monotonic() + START_SECONDS
        while guest.connect_ex(_address(name)):
            if time.monotonic() > give_up_at:
                sys.exit("The guest did not start.")
            time.sleep(0.02)
        socket.send_fds(guest, [b"."], [0, 1])
        guest.recv(1)


def idle() -> None:
    """Process 1 of the container that `offer` runs in. A Pod ends only once this has."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    time.sleep(START_SECONDS)
    while sum(map(str.isdecimal, os.listdir("/proc"))) > 1:
        time.sleep(START_SECONDS)


def main() -> None:
    match sys.argv[1:]:
        case ["serve", name]:
            serve(name)
        case ["offer", name]:
            offer(name)
            os.kill(1, signal.SIGTERM)
        case ["idle"]:
            idle()


def _address(name: str) -> bytes:
    return f"\0rollmesh/{name}".encode()


def _describe_image() -> bytes:
    """Kubernetes does not tell an image's settings, but this process was started with them."""
    uid, gid = os.getuid(), os.getgid()
    usual = users.find(str(uid))
    user = str(uid) if gid == usual.gid else f"{uid}:{gid}"
    with open("/proc/self/environ", "rb") as file:  # as it was before Python added to it
        variables = set(file.read().split(b"\0"))
    variables -= {b"", os.fsencode(f"HOME={usual.home}")}  # each command gets its own user's
    return b"\0".join([user.encode(), os.getcwdb(), *sorted(variables)])
