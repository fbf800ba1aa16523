"""A sandbox's ways out: the proxy that keeps its network policy, and its tunnels."""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from rollmesh import v1 as pb
from rollmesh.core.background import Background
from rollmesh.core.errors import InputError
from rollmesh.core.network import NetworkPolicy, split_port
from rollmesh.runtime.backend import Backend, Sandbox
from rollmesh.runtime.connections import Connection, SocketConnection, splice
from rollmesh.runtime.proxy import Proxy

MAX_CONNECTIONS = 512
_LOOPBACK = "127.0.0.1"
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_OWN_NAMES = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "sandbox")


def check_enforceable(backend: Backend, entries: Sequence[str], setting: str) -> NetworkPolicy:
    policy = NetworkPolicy.parse(entries, setting)
    if entries and not policy.is_open and not backend.isolates_network:
        raise InputError(
            f"The {type(backend).__name__.lower()} runtime cannot enforce {setting} = "
            f"{', '.join(entries):.200}. Choose one that can, such as bwrap or docker, "
            f"or do without: {setting}=open."
        )
    return policy


class Network:
    def __init__(
        self, backend: Backend, sandbox: Sandbox, request: pb.CreateSandboxRequest
    ) -> None:
        self.env: dict[str, str] = {}
        """For commands. Under `none` it is empty, since some programs act differently with it."""
        self._backend, self._sandbox = backend, sandbox
        self._proxy = Proxy(request.services)
        self.own_names = (*_OWN_NAMES, *request.spec.hostnames)
        self._ports: dict[str | None, int] = {}  # by the tunnel's target; the proxy has none
        self._background = Background()
        self._connections = 0

    async def set_policy(self, entries: Sequence[str]) -> None:
        policy = check_enforceable(self._backend, entries, "sandbox.network")
        if not policy.is_open:
            await self._backend.check_can_restrict()
        self._proxy.set_policy(policy)
        self.env = {}
        if self._backend.isolates_network and not policy.is_none:
            url = f"http://{await self._listen(None, self._proxy.serve)}"
            self.env = dict.fromkeys(_PROXY_VARIABLES, url)
            self.env |= dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(self.own_names))
            self.env["NODE_USE_ENV_PROXY"] = "1"

    async def dial(self, target: str) -> list[str]:
        """The guest's arguments for a connection to HOST:PORT, as a program would make it."""
        if not self._backend.isolates_network:
            raise InputError("This runtime's sandboxes have the host's network. Connect directly.")
        host, port = _host_and_port(target)
        if host.lower() in map(str.lower, self.own_names):
            return ["connect", str(port), ""]
        proxy = await self._listen(None, self._proxy.serve)
        return ["connect", proxy.rpartition(":")[2], target]

    async def open_tunnel(self, target: str) -> str:
        if target.startswith("unix:"):
            connect = functools.partial(asyncio.open_unix_connection, target.removeprefix("unix:"))
        else:
            host, port = _host_and_port(target)
            if await self._proxy.is_service(host, port):
                raise InputError(f"{target} is one of rollmesh's services. No tunnel leads there.")
            connect = functools.partial(asyncio.open_connection, host, port)

        async def carry(inside: Connection) -> None:
            try:
                outside = SocketConnection(*await connect())
            except OSError:
                return  # the caller sees its connection close
            await splice(inside, outside)

        return await self._listen(target, carry)

    async def close(self) -> None:
        await self._background.close()

    async def _listen(
        self, key: str | None, serve: Callable[[Connection], Coroutine[Any, Any, None]]
    ) -> str:
        def accept(connection: Connection) -> None:
            def ended(_: object) -> None:
                self._connections -= 1
                connection.close()

            if self._connections >= MAX_CONNECTIONS:
                return connection.close()
            self._connections += 1
            return self._background.spawn(serve(connection)).add_done_callback(ended)

        if key not in self._ports:
            self._ports[key] = await self._sandbox.listen(accept)
        return f"{_LOOPBACK}:{self._ports[key]}"


def _host_and_port(target: str) -> tuple[str, int]:
    try:
        host, port = split_port(target)
    except ValueError:
        host, port = "", None
    if not host or port is None or not target.isprintable():
        raise InputError(f"A target is HOST:PORT, or for a tunnel unix:PATH, not {target!r:.80}.")
    return host, port
