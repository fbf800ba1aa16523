"""One request to the proxy: where it leads, and what passes each way."""

import asyncio
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Self

from rollmesh.core.network import Host, parse_host, split_port
from rollmesh.runtime.proxy.reader import TOKEN, Reader, fullmatch, join_head

HEAD_SECONDS = 30.0

_REQUEST_LINE = re.compile(rb"(%b) ([^\0- ]+) (HTTP/1\.[01])" % TOKEN)
_URL = re.compile(rb"http://(?:[^/?#]*@)?([^/?#]*)/?([^#]*).*", re.IGNORECASE)
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] (\d{3})(?: .*)?")
_HOP_HEADERS = (b"proxy-", b"connection:", b"keep-alive:")
_USAGE = (
    "The sandbox's proxy takes a well-formed request for an http:// URL, or CONNECT HOST:PORT "
    "(which https:// needs), with a head of at most 64 KiB"
)


class Refusal(Exception):
    """The reason goes in a status line, so it holds nothing of the client's but a parsed host."""

    def __init__(self, status: int, reason: str) -> None:
        self.reply = (
            f"HTTP/1.1 {status} {reason}\r\nContent-Type: text/plain\r\n"
            f"Content-Length: {len(reason) + 2}\r\nConnection: close\r\n\r\n{reason}.\n"
        ).encode()


@dataclass
class Request:
    host: Host
    port: int
    head: bytes = b""  # as the server gets it; CONNECT has none
    length: int | None = 0  # of the body; None if it is chunked
    is_tunnel: bool = False

    @classmethod
    async def read(cls, client: Reader) -> Self:
        try:
            async with asyncio.timeout(HEAD_SECONDS):
                line, headers = await client.head(_REQUEST_LINE)
            return cls._parse(line[1], line[2], line[3], headers)
        except TimeoutError:
            raise Refusal(408, "The request's head took too long to arrive") from None
        except ValueError:
            raise Refusal(400, _USAGE) from None

    @classmethod
    def _parse(cls, method: bytes, target: bytes, version: bytes, headers: list[bytes]) -> Self:
        if method == b"CONNECT":
            host, port = split_port(target.decode())
            if port is None:
                raise ValueError("no port")
            return cls(parse_host(host), port, is_tunnel=True)
        authority, path = fullmatch(_URL, target).groups()
        host, port = split_port(authority.decode())
        upgrade = _values(headers, b"upgrade:") == {b"websocket"}
        head = join_head(
            b"%b /%b %b" % (method, path, version),
            b"Host: " + authority,
            *_without(headers, b"host:", *_HOP_HEADERS),
            b"Connection: Upgrade" if upgrade else b"Connection: close",
        )
        return cls(parse_host(host), port or 80, head, _body_length(headers))

    async def upstream(self, client: Reader) -> AsyncIterator[bytes]:
        if self.head:
            yield self.head
        async for data in client.chunked() if self.length is None else client.exactly(self.length):
            yield data
        while data := await client.read():
            # Otherwise it is a second request, which may be meant for another host.
            if self.is_tunnel:
                yield data

    async def downstream(self, server: Reader) -> AsyncIterator[bytes]:
        if self.is_tunnel:
            yield b"HTTP/1.1 200 Connection established\r\n\r\n"
        while not self.is_tunnel:
            try:
                line, headers = await server.head(_STATUS_LINE)
            except (OSError, ValueError):
                yield Refusal(502, "The sandbox's proxy got no HTTP reply from the server").reply
                return
            status = int(line[1])
            self.is_tunnel = status == 101
            if status >= 200:
                # A server may ignore our "Connection: close", so the client is told as well.
                yield join_head(line[0], *_without(headers, *_HOP_HEADERS), b"Connection: close")
                break
            yield join_head(line[0], *headers)
            await asyncio.sleep(0)  # a flood of 1xx replies must not hold up other sandboxes
        while data := await server.read():
            yield data


def _body_length(headers: list[bytes]) -> int | None:
    codings, lengths = _values(headers, b"transfer-encoding:"), _values(headers, b"content-length:")
    if codings == {b"chunked"} and not lengths:
        return None
    if codings or len(lengths) > 1 or not all(each.isdigit() for each in lengths):
        raise ValueError("no telling where the body ends")
    return int(lengths.pop()) if lengths else 0


def _without(headers: list[bytes], *starts: bytes) -> list[bytes]:
    return [header for header in headers if not header.lower().startswith(starts)]


def _values(headers: list[bytes], start: bytes) -> set[bytes]:
    lowered = (header.lower() for header in headers)
    return {header.removeprefix(start).strip() for header in lowered if header.startswith(start)}
