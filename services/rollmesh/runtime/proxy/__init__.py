"""The HTTP proxy that is a sandbox's one way out."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from rollmesh.core.network import (
    Address,
    Host,
    NetworkPolicy,
    destination,
    parse_address,
    split_port,
)
from rollmesh.runtime.connections import Connection, SocketConnection, splice
from rollmesh.runtime.proxy.reader import Reader
from rollmesh.runtime.proxy.request import Refusal, Request

CONNECT_SECONDS = 30.0
MIN_ADDRESS_SECONDS = 2.0
LINGER_SECONDS = 2.0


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
        client = Reader(connection)
        try:
            with suppress(OSError):
                try:
                    await self._forward(client, await Request.read(client))
                except Refusal as refusal:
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

    async def _forward(self, client: Reader, request: Request) -> None:
        route = _Route(request.host, request.port, asyncio.timeout(None))
        server = None
        try:
            async with route.cut:
                self._routes.add(route)
                server = Reader(await self._connect(route))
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
        raise Refusal(502, f"The sandbox's proxy cannot reach {route}")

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


async def _refuse(client: Connection, refusal: Refusal) -> None:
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

    def forbidden(self) -> Refusal:
        return Refusal(403, f"The sandbox's network policy does not allow {self}")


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
