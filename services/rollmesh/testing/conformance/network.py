"""Network policy and tunnels, against servers that each test starts."""

import asyncio
import errno
import random
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import pytest

from rollmesh import v1 as pb
from rollmesh.core import plugins
from rollmesh.core.errors import InputError
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.testing.conformance.support import TOKEN, BackendTests, Service, refused, until

_FETCH = 'if command -v curl >/dev/null; then curl -fsSm 20 "$0"; else wget -qO- "$0"; fi'
DIRECTLY = dict.fromkeys(("http_proxy", "HTTP_PROXY"), "")  # busybox's wget ignores no_proxy


@dataclass
class Server:
    address: str = ""
    connections: list[asyncio.StreamWriter] = field(default_factory=list)
    hung_up: bool = False


@asynccontextmanager
async def web_server(host: str, body: bytes | None = b"hello") -> AsyncIterator[Server]:
    """`host` may be a socket's path. With no body, it never answers."""
    server = Server()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        server.connections.append(writer)
        await reader.readuntil(b"\r\n\r\n")
        if body is None:
            await asyncio.gather(reader.read(), return_exceptions=True)
            server.hung_up = True
        else:
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        writer.close()

    if host.startswith("/"):
        listener, server.address = await asyncio.start_unix_server(answer, host), f"unix:{host}"
        Path(host).chmod(0o777)  # the runtime may be another user's
    else:
        listener = await asyncio.start_server(answer, host)
        server.address = f"{host}:{listener.sockets[0].getsockname()[1]}"
    try:
        yield server
    finally:
        listener.close()


async def fetch(sandbox: Sandbox, address: str, env: dict[str, str] | None = None) -> bytes | None:
    result = await sandbox.exec(["sh", "-c", _FETCH, f"http://{address}/"], env=env)
    assert result.exit_code != 127, "The sandbox needs curl or wget"
    return result.stdout_bytes if result.ok else None


async def request_from_within(sandbox: Sandbox, target: str) -> tuple[bytes, int]:
    """What came back, and the errno."""

    async def request() -> AsyncIterator[bytes]:
        yield b"GET / HTTP/1.1\r\n\r\n"

    responses = [each async for each in sandbox.connect(target, request())]
    return b"".join(each.stdout for each in responses), responses[-1].exit.code


async def set_network(service: Service, handle: pb.Sandbox, *network: str) -> None:
    await service.stub.SetNetwork(pb.SetNetworkRequest(sandbox_id=handle.id, network=network))


class NetworkTests(BackendTests):
    """A backend either keeps a policy or refuses it, so each test expects one or the other."""

    @pytest.fixture
    def host(self) -> str:
        """An address of this machine's that is not its loopback."""
        for addresses in psutil.net_if_addrs().values():
            for each in addresses:
                if each.family == socket.AF_INET and not each.address.startswith(("127.", "169.")):
                    return each.address
        pytest.skip("this machine has no network interface but its loopback")

    @property
    def isolates_network(self) -> bool:
        return bool(plugins.load_installed("runtime", self.runtime).isolates_network)

    async def test_by_default_nothing_is_reached(self, sandbox: Sandbox, host: str) -> None:
        async with web_server(host) as outside, web_server("127.0.0.1") as local:
            for server, is_cut_off in (
                (outside, self.isolates_network and self.is_sealed),
                (local, self.isolates_network),
            ):
                assert (await fetch(sandbox, server.address) is None) == is_cut_off
                assert (not server.connections) == is_cut_off

    async def test_an_allow_list_is_kept_or_refused(self, service: Service, host: str) -> None:
        async with web_server(host) as listed, web_server(host) as other:
            if not self.isolates_network:
                for spec in ({"network": [listed.address]}, {"setup_network": ["none"]}):
                    with refused("INVALID_ARGUMENT", "cannot enforce"):
                        await service.sandbox(**spec)
                return
            sandbox = await service.sandbox(network=[listed.address])
            assert await fetch(sandbox, listed.address) == b"hello"
            assert await fetch(sandbox, other.address) is None
            assert not other.connections
            assert (await fetch(sandbox, other.address, DIRECTLY) is None) == self.is_sealed
            assert (not other.connections) == self.is_sealed

    async def test_setups_wider_policy_ends_with_its_connections(
        self, service: Service, host: str
    ) -> None:
        handle = await service.create(spec=pb.SandboxSpec(setup_network=["open"]))
        sandbox = Sandbox(handle)
        async with web_server(host) as server, web_server(host, body=None) as silent:
            assert await fetch(sandbox, server.address) == b"hello"
            if not self.isolates_network:
                with refused("INVALID_ARGUMENT", "cannot enforce"):
                    await set_network(service, handle, "none")
                return
            proxy = {"http_proxy": (await sandbox.exec("printf %s $http_proxy")).stdout}
            waiting = asyncio.create_task(fetch(sandbox, silent.address))
            await until(lambda: silent.connections, "the request to arrive")
            await set_network(service, handle)
            await until(lambda: silent.hung_up, "the connection to be cut")
            assert await waiting is None
            assert await fetch(sandbox, server.address, proxy) is None
            assert len(server.connections) == 1

    async def test_a_hook_changes_the_policy_unless_the_run_sets_it(
        self, service: Service, sandbox: Sandbox, host: str
    ) -> None:
        if not self.isolates_network:
            with pytest.raises(InputError, match="cannot enforce"):
                await sandbox.update(network="none")
            return

        async def reaches(sandbox: Sandbox, address: str) -> bool:
            if self.is_sealed:
                return await fetch(sandbox, address) == b"hello"
            return (await request_from_within(sandbox, address))[0].endswith(b"hello")

        runs = pb.SandboxSpec(network=["none"])
        fixed = Sandbox(await service.create(spec=runs, fixed=runs))
        async with web_server(host) as server:
            for each, is_allowed in ((sandbox, True), (fixed, False)):
                await each.update(network=server.address)
                assert await reaches(each, server.address) == is_allowed
            await sandbox.update(network="none")
            assert not await reaches(sandbox, server.address)

    async def test_a_connection_from_within_keeps_the_policy(
        self, sandbox: Sandbox, host: str
    ) -> None:
        body = random.Random(0).randbytes(3_000_000)
        async with web_server(host, body) as server:
            if not self.isolates_network:
                with pytest.raises(InputError, match="Connect directly"):
                    await request_from_within(sandbox, server.address)
                return
            assert await request_from_within(sandbox, server.address) == (b"", errno.EHOSTUNREACH)
            assert await request_from_within(sandbox, "localhost:9") == (b"", errno.ECONNREFUSED)
            assert not server.connections
            await sandbox.update(network=server.address)
            for target in (server.address, await sandbox.tunnel(server.address)):
                answer, code = await request_from_within(sandbox, target)
                assert (answer.endswith(body), code) == (True, 0)

    async def test_a_tunnel_works_under_every_policy(
        self, service: Service, handle: pb.Sandbox, sandbox: Sandbox
    ) -> None:
        body = random.Random(0).randbytes(3_000_000)
        policies = ["open", "none", "example.invalid"] if self.isolates_network else ["open"]
        for place in ("127.0.0.1", str(Path(service.folder, "gateway"))):
            async with web_server(place, body) as gateway:
                inside = await sandbox.tunnel(gateway.address)
                for policy in policies:
                    await set_network(service, handle, policy)
                    assert (
                        await asyncio.gather(*(fetch(sandbox, inside, DIRECTLY) for _ in range(3)))
                        == [body] * 3
                    )
            assert await fetch(sandbox, inside) is None

    async def test_a_server_learns_that_its_client_has_gone(self, sandbox: Sandbox) -> None:
        gone = asyncio.Event()

        async def pour(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with suppress(ConnectionError):
                while not writer.is_closing():
                    writer.write(bytes(1 << 16))
                    await writer.drain()
                    await asyncio.sleep(0.001)
            gone.set()

        with closing(await asyncio.start_server(pour, "127.0.0.1")) as server:
            inside = await sandbox.tunnel(f"127.0.0.1:{server.sockets[0].getsockname()[1]}")
            await sandbox.exec(["sh", "-c", f"{_FETCH} | head -c 9", f"http://{inside}/"])
            await until(gone.is_set, "the connection to close")

    async def test_one_sandbox_cannot_reach_anothers_ports(self, service: Service) -> None:
        owner, stranger = await service.sandbox(), await service.sandbox(network=["open"])
        async with web_server("127.0.0.1") as gateway:
            inside = await owner.tunnel(gateway.address)
            for env in ({}, {"no_proxy": "", "NO_PROXY": ""}):
                assert (await fetch(stranger, inside, env) is None) == self.isolates_network
            assert await fetch(owner, inside) == b"hello"

    async def test_no_way_leads_to_a_service(
        self, host: str, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        monkeypatch.setenv("ROLLMESH_TOKEN", TOKEN)
        async with self.started(address="127.0.0.1:0") as service, web_server(host) as peer:
            spec = pb.SandboxSpec(network=["open", peer.address])
            sandbox = Sandbox(await service.create(spec=spec, services=[peer.address]))
            for target in (service.address, peer.address):
                with pytest.raises(InputError, match="one of rollmesh's services"):
                    await sandbox.tunnel(target)
            assert (await fetch(sandbox, peer.address) is None) == self.isolates_network
            assert (not peer.connections) == self.isolates_network
