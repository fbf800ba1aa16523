"""The HTTP proxy that is a sandbox's one way out."""

import asyncio
import errno
import re
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from rollmesh.core.network import (
    Address,
    Host,
    NetworkPolicy,
    destination,
    parse_address,
    parse_host,
    split_port,
)
from rollmesh.runtime.connections import Connection, SocketConnection, splice

MAX_HEAD_BYTES = 64 << 10
HEAD_SECONDS = 30.0
CONNECT_SECONDS = 30.0
MIN_ADDRESS_SECONDS = 2.0
LINGER_SECONDS = 2.0

_TOKEN = rb"[\w!#$%&'*+.^`|~-]+"
_REQUEST_LINE = re.compile(rb"(%b) ([^\0- ]+) (HTTP/1\.[01])" % _TOKEN)
_URL = re.compile(rb"http://(?:[^/?#]*@)?([^/?#]*)/?([^#]*).*", re.IGNORECASE)
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] (\d{3})(?: .*)?")
_HEADER = re.compile(rb"%b:[^\0\r]*" % _TOKEN)
_CHUNK_LINE = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(?:;.*)?")
_HOP_HEADERS = (b"proxy-", b"connection:", b"keep-alive:")
_USAGE = (
    "The sandbox's proxy takes a well-formed request for an http:// URL, or CONNECT HOST:PORT "
    "(which https:// needs), with a head of at most 64 KiB"
)


class Proxy:
    def __init__(self, services: Sequence[str]) -> None:
        """`services` are the HOST:PORT of rollmesh's own, which no policy reaches."""
        self._services = [split_port(each.removeprefix("tls://")) for each in services]
        self._policy = NetworkPolicy()
        self._routes: set[_Route] = set()

    def set_policy(self, policy: NetworkPolicy) -> None:
        """Cuts the connections that it does not allow."""
        self._policy = policy
        for route in self._routes:
            if not route.is_allowed(policy) and not route.cut.expired():
                route.cut.reschedule(0)

    async def serve(self, connection: Connection) -> None:
        client = _Reader(connection)
        try:
            with suppress(OSError):
                try:
                    await self._forward(client, await _Request.read(client))
                except _Refusal as refusal:
                    await _refuse(connection, refusal)
        finally:
            connection.close()

    async def is_service(self, host: str, port: int) -> bool:
        """On a service's port, also true when there is no telling."""
        if not any(port == each for _, each in self._services):
            return False
        try:
            return any([await self._is_service(each, port) for each in await _resolve(host)])
        except (OSError, ValueError):
            return True

    async def _is_service(self, address: Address, port: int) -> bool:
        address = destination(address)
        for host in {host for host, each in self._services if each == port}:
            # A private address may be a bridge or a container that leads back to the service.
            if not address.is_global:
                return True
            known = await _resolve(host or "::")
            if address in known or (
                any(each.is_unspecified for each in known) and _is_own(address)
            ):
                return True
        return False

    async def _forward(self, client: "_Reader", request: "_Request") -> None:
        route = _Route(request.host, request.port, asyncio.timeout(None))
        server = None
        try:
            async with route.cut:
                self._routes.add(route)
                server = _Reader(await self._connect(route))
                await splice(
                    _Rewritten(client.connection, request.upstream(client)),
                    _Rewritten(server.connection, request.downstream(server)),
                )
        except TimeoutError:
            if server is None:
                raise route.forbidden() from None
        finally:
            self._routes.discard(route)

    async def _connect(self, route: "_Route") -> Connection:
        if not route.is_allowed(self._policy):
            raise route.forbidden()
        with suppress(OSError):
            async with asyncio.timeout(CONNECT_SECONDS):
                found = await _resolve(route.host) if isinstance(route.host, str) else [route.host]
                return await self._try_each(route, found)
        raise _Refusal(502, f"The sandbox's proxy cannot reach {route}")

    async def _try_each(self, route: "_Route", addresses: list[Address]) -> Connection:
        # An address that never answers must leave time for the others.
        seconds = max(CONNECT_SECONDS / len(addresses), MIN_ADDRESS_SECONDS)
        failure: Exception = route.forbidden()
        for address in addresses:
            # The policy comes last, as it may change during any await.
            if await self._is_service(address, route.port):
                continue
            if self._policy.allows(route.host, route.port, address):
                route.address = address
                try:
                    async with asyncio.timeout(seconds):
                        return await _open(address, route.port)
                except OSError as error:
                    failure = error
        raise failure


class _Refusal(Exception):
    """The reason goes in a status line, so it holds nothing of the client's but a parsed host."""

    def __init__(self, status: int, reason: str) -> None:
        self.reply = (
            f"HTTP/1.1 {status} {reason}\r\nContent-Type: text/plain\r\n"
            f"Content-Length: {len(reason) + 2}\r\nConnection: close\r\n\r\n{reason}.\n"
        ).encode()


async def _refuse(client: Connection, refusal: _Refusal) -> None:
    async with asyncio.timeout(LINGER_SECONDS):
        await client.write(refusal.reply)
        client.finish()
        # Closing on a client that is still sending would reset it before it has read why.
        while await client.read():
            pass


@dataclass(eq=False)
class _Route:
    host: Host
    port: int
    cut: asyncio.Timeout
    address: Address | None = None

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in str(self.host) else f"{self.host}:{self.port}"

    def is_allowed(self, policy: NetworkPolicy) -> bool:
        return policy.allows(self.host, self.port, self.address)

    def forbidden(self) -> _Refusal:
        return _Refusal(403, f"The sandbox's network policy does not allow {self}")


@dataclass
class _Request:
    host: Host
    port: int
    head: bytes = b""  # as the server gets it; CONNECT has none
    length: int | None = 0  # of the body; None if it is chunked
    is_tunnel: bool = False

    @classmethod
    async def read(cls, client: "_Reader") -> Self:
        try:
            async with asyncio.timeout(HEAD_SECONDS):
                line, headers = await client.head(_REQUEST_LINE)
            return cls._parse(line[1], line[2], line[3], headers)
        except TimeoutError:
            raise _Refusal(408, "The request's head took too long to arrive") from None
        except ValueError:
            raise _Refusal(400, _USAGE) from None

    @classmethod
    def _parse(cls, method: bytes, target: bytes, version: bytes, headers: list[bytes]) -> Self:
        if method == b"CONNECT":
            host, port = split_port(target.decode())
            if port is None:
                raise ValueError("no port")
            return cls(parse_host(host), port, is_tunnel=True)
        authority, path = _match(_URL, target).groups()
        host, port = split_port(authority.decode())
        upgrade = _values(headers, b"upgrade:") == {b"websocket"}
        head = _join(
            b"%b /%b %b" % (method, path, version),
            b"Host: " + authority,
            *_without(headers, b"host:", *_HOP_HEADERS),
            b"Connection: Upgrade" if upgrade else b"Connection: close",
        )
        return cls(parse_host(host), port or 80, head, _body_length(headers))

    async def upstream(self, client: "_Reader") -> AsyncIterator[bytes]:
        if self.head:
            yield self.head
        async for data in client.chunked() if self.length is None else client.exactly(self.length):
            yield data
        while data := await client.read():
            # Otherwise it is a second request, which may be meant for another host.
            if self.is_tunnel:
                yield data

    async def downstream(self, server: "_Reader") -> AsyncIterator[bytes]:
        if self.is_tunnel:
            yield b"HTTP/1.1 200 Connection established\r\n\r\n"
        while not self.is_tunnel:
            try:
                line, headers = await server.head(_STATUS_LINE)
            except (OSError, ValueError):
                yield _Refusal(502, "The sandbox's proxy got no HTTP reply from the server").reply
                return
            status = int(line[1])
            self.is_tunnel = status == 101
            if status >= 200:
                # A server may ignore our "Connection: close", so the client is told as well.
                yield _join(line[0], *_without(headers, *_HOP_HEADERS), b"Connection: close")
                break
            yield _join(line[0], *headers)
            await asyncio.sleep(0)  # a flood of 1xx replies must not hold up other sandboxes
        while data := await server.read():
            yield data


class _Reader:
    """Reads the parts of an HTTP message, and raises ValueError at a malformed one."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._buffer = bytearray()

    async def read(self) -> bytes:
        return self._take(len(self._buffer)) or await self.connection.read()

    async def head(self, first: re.Pattern[bytes]) -> tuple[re.Match[bytes], list[bytes]]:
        line = await self._line(MAX_HEAD_BYTES)
        return _match(first, _bare(line)), await self._headers(MAX_HEAD_BYTES - len(line))

    async def exactly(self, count: int) -> AsyncIterator[bytes]:
        while count:
            if not self._buffer:
                await self._fill()
            data = self._take(count)
            count -= len(data)
            yield data

    async def chunked(self) -> AsyncIterator[bytes]:
        while size := int(_match(_CHUNK_LINE, _bare(await self._line(MAX_HEAD_BYTES)))[1], 16):
            yield b"%x\r\n" % size
            async for data in self.exactly(size):
                yield data
            if await self._line(2) != b"\r\n":
                raise ValueError("a chunk is longer than it says")
            yield b"\r\n"
            await asyncio.sleep(0)  # a flood of tiny chunks must not hold up other sandboxes
        yield _join(b"0", *await self._headers(MAX_HEAD_BYTES))

    async def _headers(self, limit: int) -> list[bytes]:
        headers = []
        while header := _bare(line := await self._line(limit)):
            headers.append(_match(_HEADER, header)[0])
            limit -= len(line)
        return headers

    async def _line(self, limit: int) -> bytes:
        while (end := self._buffer.find(b"\n", 0, limit)) < 0:
            if len(self._buffer) >= limit:
                raise ValueError("too long")
            await self._fill()
        return self._take(end + 1)

    async def _fill(self) -> None:
        if not (data := await self.connection.read()):
            raise ValueError("cut short")
        self._buffer += data

    def _take(self, count: int) -> bytes:
        data = bytes(self._buffer[:count])
        del self._buffer[:count]
        return data


class _Rewritten:
    """A connection from which `source` is read, in place of what it sends."""

    def __init__(self, connection: Connection, source: AsyncIterator[bytes]) -> None:
        self._source = source
        self.write, self.finish, self.close = connection.write, connection.finish, connection.close

    async def read(self) -> bytes:
        try:
            return await anext(self._source, b"")
        except ValueError as error:
            raise ConnectionAbortedError from error


class _Server(SocketConnection):
    def close(self) -> None:
        # A graceful close would wait for ever on a server that has stopped reading.
        self._writer.transport.abort()


async def _open(address: Address, port: int) -> Connection:
    reader, writer = await asyncio.open_connection(str(address), port)
    writer.transport.set_write_buffer_limits(0)  # so that aborting loses no finished write
    return _Server(reader, writer)


async def _resolve(host: str) -> list[Address]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(parse_address(str(each[4][0])) for each in found))


def _is_own(address: Address) -> bool:
    try:
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as probe:
            probe.bind((str(address), 0))
    except OSError as error:
        return error.errno != errno.EADDRNOTAVAIL
    return True


def _body_length(headers: list[bytes]) -> int | None:
    codings, lengths = _values(headers, b"transfer-encoding:"), _values(headers, b"content-length:")
    if codings == {b"chunked"} and not lengths:
        return None
    if codings or len(lengths) > 1 or not all(each.isdigit() for each in lengths):
        raise ValueError("no telling where the body ends")
    return int(lengths.pop()) if lengths else 0


def _join(*lines: bytes) -> bytes:
    return b"\r\n".join([*lines, b"", b""])


def _without(headers: list[bytes], *starts: bytes) -> list[bytes]:
    return [header for header in headers if not header.lower().startswith(starts)]


def _values(headers: list[bytes], start: bytes) -> set[bytes]:
    lowered = (header.lower() for header in headers)
    return {header.removeprefix(start).strip() for header in lowered if header.startswith(start)}


def _bare(line: bytes) -> bytes:
    return line.removesuffix(b"\n").removesuffix(b"\r")


def _match(pattern: re.Pattern[bytes], text: bytes) -> re.Match[bytes]:
    if match := pattern.fullmatch(text):
        return match
    raise ValueError("malformed")
