"""A connection to a port on the sandbox's loopback, carried over standard input and output."""

import errno
import os
import select
import socket
from typing import BinaryIO

from .files import CHUNK_BYTES

_MAX_HEAD_BYTES = 8192


def carry(port: int, via_proxy_to: str, stdout: BinaryIO) -> None:
    """With `via_proxy_to`, the port is the proxy's. It ends when the other side has finished."""
    with socket.socket() as peer:
        peer.connect((b"127.0.0.1", port))  # as text, it would need a codec that kits lack
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if via_proxy_to:
            _ask_proxy(peer, via_proxy_to)
        peer.setblocking(False)
        unsent, has_input = b"", True
        while True:
            sources = [peer.fileno(), *[0] * (has_input and not unsent)]
            readable, writable, _ = select.select(sources, [peer] * bool(unsent), [])
            if peer.fileno() in readable:
                if not (data := peer.recv(CHUNK_BYTES)):
                    return
                stdout.write(data)
                stdout.flush()
            if writable:
                unsent = unsent[peer.send(unsent) :]
            if 0 in readable and not (unsent := os.read(0, CHUNK_BYTES)):
                has_input = False
                peer.shutdown(socket.SHUT_WR)


def _ask_proxy(proxy: socket.socket, target: str) -> None:
    proxy.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
    head = b""
    # Byte by byte, since what follows the head is the target's.
    while (
        not head.endswith(b"\r\n\r\n") and len(head) < _MAX_HEAD_BYTES and (byte := proxy.recv(1))
    ):
        head += byte
    status = head.partition(b"\r\n")[0].partition(b" ")[2]
    if not status.startswith(b"200"):
        raise OSError(errno.EHOSTUNREACH, status.decode(errors="replace"))
