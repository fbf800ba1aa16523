"""Every name here is made up, and every connection is to a server that the test started."""

import asyncio
import hashlib
import shutil
import socket
import ssl
import subprocess
import urllib.error
import urllib.request
from contextlib import suppress
from ipaddress import ip_address

import pytest
import trustme
import uvloop
from aiohttp import ClientSession, web
from hypothesis import given, settings
from hypothesis import strategies as st

from rollmesh.core.background import Background
from rollmesh.core.network import NetworkPolicy
from rollmesh.runtime import proxy as module
from rollmesh.runtime.connections import SocketConnection
from rollmesh.runtime.proxy import Proxy

OK = b"HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nok"
BODY = bytes(range(256)) * 8192


class World:
    """A proxy on a listening socket, with the servers and the names behind it."""

    def __init__(self, patch):
        self.patch, self.proxy, self.tasks = patch, Proxy([]), Background()
        self.names = {"a.test": ["127.0.0.1"], "b.test": ["127.0.0.1"]}
        self.lookups, self.dials, self.serving = [], [], []
        self._ports, self._servers, self._open = set(), [], module._open
        self._writers = []  # kept, as a dropped one closes itself and would hide a leak
        patch.setattr(module, "_resolve", self._resolve)
        patch.setattr(module, "_open", self._dial)

    async def __aenter__(self):
        self.port = await self.listen(self._serve)
        self.url = f"http://127.0.0.1:{self.port}"
        self.allow("a.test", "127.0.0.1")
        return self

    async def __aexit__(self, *_):
        await self.tasks.close()
        for server in self._servers:
            server.close()
        for writer in self._writers:
            writer.transport.abort()
        await asyncio.sleep(0)
        assert all(task.cancelled() or not task.exception() for task in self.serving)
        assert not self.proxy._routes

    async def _serve(self, reader, writer):
        self.serving.append(asyncio.current_task())
        try:
            await self.proxy.serve(SocketConnection(reader, writer))
        finally:
            assert writer.is_closing()

    async def _resolve(self, host):
        self.lookups.append(host)
        try:
            return [ip_address(each) for each in self.names.get(host, [host])]
        except ValueError:
            raise socket.gaierror from None

    async def _dial(self, address, port):
        """Even a broken guard reaches nothing but our own servers."""
        self.dials.append(str(address))
        if str(address) == "127.0.0.3":
            await asyncio.Future()
        if str(address) != "127.0.0.1" or port not in self._ports:
            raise ConnectionRefusedError
        return await self._open(address, port)

    def allow(self, *entries):
        self.proxy.set_policy(NetworkPolicy.parse(entries))

    async def listen(self, handle):
        def accept(reader, writer):
            self._writers.append(writer)
            self.tasks.spawn(handle(reader, writer))

        return self._own(await asyncio.start_server(accept, "127.0.0.1", 0))

    async def site(self, tls=None):
        """Replies with a digest of the body, or echoes on a WebSocket."""

        async def handle(request):
            if request.path == "/socket":
                await (websocket := web.WebSocketResponse()).prepare(request)
                await websocket.send_str(await websocket.receive_str())
                return websocket
            if "Expect" in request.headers:
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0
            return web.Response(text=digest(await request.content.read()))

        loop = asyncio.get_running_loop()
        return self._own(await loop.create_server(web.Server(handle), "127.0.0.1", 0, ssl=tls))

    def _own(self, server):
        self._servers.append(server)
        self._ports.add(port := server.sockets[0].getsockname()[1])
        return port

    async def recorder(self, reply=OK):
        """Replies at once, and never hangs up first. Gives its port, and all that it got."""
        got = asyncio.get_running_loop().create_future()

        async def handle(reader, writer):
            writer.write(reply)
            got.set_result(await reader.read())
            writer.close()

        return await self.listen(handle), got

    async def send(self, data):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        self._writers.append(writer)
        writer.write(data.encode() if isinstance(data, str) else data)
        return reader, writer

    async def ask(self, data):
        reader, writer = await self.send(data)
        writer.write_eof()
        return await reader.read()

    async def status(self, target):
        return int((await self.ask(connect(target))).split()[1])

    async def tunnel(self, target):
        reader, writer = await self.send(connect(target))
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200 ")
        return reader, writer

    async def fetch(self, url, data=None, tls=None):
        self.patch.setattr(urllib.request, "proxy_bypass", lambda host: False)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({"http": self.url, "https": self.url}),
            urllib.request.HTTPSHandler(context=tls),
        )
        return await asyncio.to_thread(lambda: opener.open(url, data, timeout=5).read().decode())


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def run(request, monkeypatch):
    """The service runs on uvloop, and the session's own loop must be left as it is."""

    async def main(test):
        async with asyncio.timeout(10), World(monkeypatch) as world:
            await test(world)

    with asyncio.Runner(loop_factory=request.param) as runner:
        yield lambda test: runner.run(main(test))


def in_world(test):
    """Runs the test in a new World, once on each kind of loop."""
    return lambda run: run(test)


def connect(target):
    return f"CONNECT {target} HTTP/1.1\r\n\r\n"


def digest(data):
    return hashlib.sha256(data).hexdigest()


async def echo(reader, writer):
    with suppress(ConnectionError):
        while data := await reader.read(1 << 16):
            writer.write(data)
    writer.close()


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


@in_world
async def test_urllib_gets_and_posts(world):
    url = f"http://a.test:{await world.site()}/"
    assert await world.fetch(url) == digest(b"")
    assert await world.fetch(url, BODY) == digest(BODY)
    assert await world.fetch(url, iter([b"a", BODY, b"z"])) == digest(b"a" + BODY + b"z")
    assert world.lookups == ["a.test"] * 3


@in_world
async def test_tls_goes_through_connect(world):
    authority, client = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("a.test").configure_cert(server)
    authority.configure_trust(client)
    port = await world.site(server)
    assert await world.fetch(f"https://a.test:{port}/", BODY, client) == digest(BODY)
    with pytest.raises(urllib.error.URLError, match=f"403 .* does not allow b.test:{port}"):
        await world.fetch(f"https://b.test:{port}/", tls=client)


@in_world
async def test_command_line_clients(world):
    url = f"http://a.test:{await world.site()}/"
    for command, body in [
        ("curl -qsS --data-binary @-", BODY),
        ("curl -qsS --proxytunnel --data-binary @-", BODY),
        ("curl -qsS --expect100-timeout 60 --upload-file -", BODY),
        ("wget --no-config -qO-", b""),
        ("busybox wget -qO-", b""),
    ]:
        name, *arguments = command.split()
        if program := shutil.which(name):
            pipe, env = subprocess.PIPE, {"http_proxy": world.url}
            done = await asyncio.to_thread(
                subprocess.run,
                [program, *arguments, url],
                input=body,
                stdout=pipe,
                env=env,
                timeout=5,
            )
            assert done.stdout.decode() == digest(body), command


@in_world
async def test_a_websocket_is_upgraded(world):
    url = f"http://a.test:{await world.site()}/socket"
    async with ClientSession() as session, session.ws_connect(url, proxy=world.url) as websocket:
        await websocket.send_str("hello")
        assert await websocket.receive_str() == "hello"


@in_world
async def test_heads_are_rewritten(world):
    port, got = await world.recorder()
    reply = await world.ask(
        f"GET HTTP://me:pw@a.test:{port}?q#f HTTP/1.1\nhost: b.test\nProxy-Authorization: x\n"
        "Connection: keep-alive\nKeep-Alive: 5\nAccept: */*\n\n"
    )
    head = f"GET /?q HTTP/1.1\r\nHost: a.test:{port}\r\nAccept: */*\r\nConnection: close\r\n\r\n"
    assert (await got).decode() == head
    assert reply == b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok"


@in_world
async def test_a_second_request_goes_nowhere(world):
    world.allow("*.test", "127.0.0.1")
    for header, body in [
        ("Accept: */*", ""),
        ("Upgrade: websocket", ""),
        ("Content-Length: 2", "hi"),
        ("Transfer-Encoding: Chunked", "2\r\nhi\r\n0\r\nTrailer: x\r\n\r\n"),
    ]:
        port, got = await world.recorder()
        second = f"GET http://b.test:{port}/secret HTTP/1.1\r\n\r\n"
        first = f"POST http://a.test:{port}/ HTTP/1.1\r\n{header}\r\n\r\n{body}"
        reader, writer = await world.send(first + second)
        await reader.readuntil(b"ok")
        writer.write(second.encode())
        writer.write_eof()
        assert (await got).partition(b"\r\n\r\n")[2] == body.encode()
    assert world.lookups == ["a.test"] * 4


@in_world
async def test_a_tunnel_keeps_early_bytes_and_half_closes(world):
    port, got = await world.recorder(b"hello")
    assert (await world.ask(connect(f"127.0.0.1:{port}") + "early")).endswith(b"\r\n\r\nhello")
    assert await got == b"early" and not world.lookups


@in_world
async def test_a_refusal_says_why_and_looks_nothing_up(world):
    with pytest.raises(urllib.error.HTTPError) as error:
        await world.fetch("http://B.test/", BODY * 8)
    reason = "The sandbox's network policy does not allow b.test:80"
    assert (error.value.code, error.value.reason) == (403, reason)
    assert error.value.read().decode() == f"{reason}.\n"
    assert b"does not allow [::1]:1\r\n" in await world.ask(connect("[::1]:1"))
    assert not world.lookups and not world.dials


@in_world
async def test_loopback_needs_its_own_entry(world):
    port = await world.listen(echo)
    world.proxy = Proxy([])
    assert await world.status(f"127.0.0.1:{port}") == 403
    for entry in ("open", "a.test"):
        world.allow(entry)
        for host in ("a.test", "127.0.0.1", "[::ffff:127.0.0.1]"):
            assert await world.status(f"{host}:{port}") == 403
        assert await world.status(f"127.1:{port}") == 400
    assert not world.dials


@in_world
async def test_each_allowed_address_is_tried(world):
    world.patch.setattr(module, "CONNECT_SECONDS", 1)
    world.patch.setattr(module, "MIN_ADDRESS_SECONDS", 0)
    world.names["a.test"] = ["127.0.0.4"] * 7 + ["127.0.0.3", "127.0.0.2", "127.0.0.1"]
    world.allow("a.test", "127.0.0.0/30")
    assert await world.status(f"a.test:{await world.listen(echo)}") == 200
    assert world.dials == ["127.0.0.3", "127.0.0.2", "127.0.0.1"]
    assert world.lookups == ["a.test"]


@in_world
async def test_what_cannot_be_reached_is_a_502(world):
    world.allow("open", "127.0.0.0/8")
    port, _ = await world.recorder(b"SSH-2.0\r\n")
    assert (await world.ask(f"GET http://a.test:{port} HTTP/1.1\r\n\r\n")).split()[1] == b"502"
    world.patch.setattr(module, "CONNECT_SECONDS", 0.02)
    for host in ("unknown.test", "127.0.0.2", "127.0.0.3"):
        assert await world.status(f"{host}:{port}") == 502


@in_world
async def test_no_policy_reaches_a_service(world):
    service, other = await world.listen(echo), await world.listen(echo)
    world.proxy = Proxy([f"0.0.0.0:{service}"])
    world.allow("open", f"127.0.0.1:{service}", "localhost")
    for host in ("a.test", "127.0.0.1", "[::ffff:127.0.0.1]"):
        assert await world.status(f"{host}:{service}") == 403
    assert not world.dials
    assert await world.status(f"a.test:{other}") == 200


@in_world
async def test_is_service(world):
    """Only compares addresses: the resolver and the bind test are both stand-ins."""
    own, theirs, stranger = "11.0.0.1", "11.0.0.2", "11.0.0.3"
    world.patch.setattr(module, "_is_own", lambda address: str(address) == own)
    world.names |= {"service.test": [theirs], "both.test": [stranger, theirs]}
    proxy = Proxy(["service.test:1", "[::]:2", "0.0.0.0:3", "unknown.test:4", "unix:/a/b"])
    for port, services, others in [
        (1, [theirs, "both.test", "64:ff9b::b00:2", "10.0.0.1", "unknown.test"], [own, stranger]),
        (2, [own, "a.test"], [theirs]),
        (3, [own], [theirs]),
        (4, [stranger], []),
        (5, [], [own, theirs, "a.test", "unknown.test"]),
    ]:
        assert [
            each for each in services + others if await proxy.is_service(each, port)
        ] == services


async def test_the_real_resolver_and_bind_test():
    assert await module._resolve("::ffff:127.0.0.1") == [ip_address("127.0.0.1")]
    assert module._is_own(ip_address("127.0.0.1"))
    assert not module._is_own(ip_address("192.0.2.77"))


@in_world
async def test_a_new_policy_cuts_only_what_it_does_not_allow(world):
    port = await world.listen(echo)
    for entries in (["127.0.0.1"], ["a.test"], []):
        world.allow("a.test", "127.0.0.1")
        other, got = await world.recorder(b"")
        cut, _ = await world.tunnel(f"a.test:{other}")
        reader, writer = await world.tunnel(f"127.0.0.1:{port}")
        for _ in range(3):
            world.allow(*entries, f"127.0.0.1:{port}")
            await asyncio.sleep(0)
        assert await cut.read() == await got == b""
        writer.write(b"kept")
        assert await reader.readexactly(4) == b"kept"


@in_world
async def test_a_new_policy_cuts_what_is_still_connecting(world):
    world.allow("127.0.0.3")
    status = asyncio.create_task(world.status("127.0.0.3:80"))
    await until(lambda: world.dials)
    world.allow("none")
    assert await status == 403


@in_world
async def test_cancelling_closes_both_ends(world):
    port, got = await world.recorder(b"")
    reader, _ = await world.tunnel(f"a.test:{port}")
    world.serving[0].cancel()
    assert await reader.read() == await got == b""
    assert world.serving[0].cancelled()


@in_world
async def test_a_server_that_does_not_read_holds_the_client_back_and_can_be_cut(world):
    async def stall(reader, writer):
        await cut.wait()
        with suppress(ConnectionError):
            while True:
                await SocketConnection(reader, writer).write(b"still there?")
                await asyncio.sleep(0.005)
        gone.set()

    cut, gone = asyncio.Event(), asyncio.Event()
    head = f"PUT http://a.test:{await world.listen(stall)} HTTP/1.1\r\nContent-Length: {1 << 40}"
    _, writer = await world.send(head + "\r\n\r\n")
    with pytest.raises(TimeoutError):
        for _ in range(50):
            writer.write(BODY)
            await asyncio.wait_for(writer.drain(), 0.2)
    world.allow("none")
    cut.set()
    await gone.wait()


@in_world
async def test_malformed_requests_reach_nothing(world):
    get = "GET http://a.test/ HTTP/1.1\r\n"
    for head in [
        *("\x16\x03\x01\n", "GET / HTTP/1.1\r\n", "GET https://a.test/ HTTP/1.1\r\n"),
        *("CONNECT a.test HTTP/1.1\r\n", "CONNECT a.test:99999 HTTP/1.1\r\n"),
        *("CONNECT a\rInjected:1 HTTP/1.1\r\n", "GET http://a%0d%0aInjected/ HTTP/1.1\r\n"),
        *(get + "No colon\r\n", get + "Host : a\r\n", get + "A: b\rInjected: c\r\n"),
        get + "Content-Length: -1\r\n",
        get + "Content-Length: 1\r\nContent-Length: 2\r\n",
        get + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n",
        get + "Transfer-Encoding: gzip\r\n",
    ]:
        reply = await world.ask(head + "\r\n")
        assert reply.startswith(b"HTTP/1.1 400 ") and b"Injected" not in reply, head
    assert not world.lookups


@in_world
async def test_a_malformed_body_ends_the_connection(world):
    port, got = await world.recorder(b"")
    head = f"PUT http://a.test:{port} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    reader, _ = await world.send(head + "secret\r\n")
    assert await reader.read() == b"" and b"secret" not in await got


@in_world
async def test_a_chunk_that_is_longer_than_it_says_ends_the_connection(world):
    port, got = await world.recorder(b"")
    head = f"PUT http://a.test:{port} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    reader, _ = await world.send(head + "1\r\na<>0\r\n\r\n")
    assert await reader.read() == b"" and b"<>" not in await got


@in_world
async def test_a_head_is_limited_in_size_and_time(world):
    start = "GET http://b.test/ HTTP/1.1\r\n" + "A: b\r\n" * 1000 + "B: "
    for size, status in [(65536, b"403"), (65537, b"400")]:
        assert (await world.ask(start.ljust(size - 4, "b") + "\r\n\r\n")).split()[1] == status
    reader, _ = await world.send("G" * 65536)
    assert (await reader.read()).split()[1] == b"400"
    world.patch.setattr("rollmesh.runtime.proxy.request.HEAD_SECONDS", 0.02)
    world.patch.setattr(module, "LINGER_SECONDS", 0.02)
    reader, _ = await world.send(start)
    assert (await reader.read()).split()[1] == b"408"
    await world.serving[-1]


def test_any_head_is_refused_under_none(run):
    def some(*parts):
        return st.one_of(*map(st.just, parts), st.binary(max_size=8))

    heads = st.tuples(
        some(b"GET http://", b"CONNECT "),
        st.lists(some(b"a.test", b"[::1]", b"@", b"[", "\u2028é".encode()), max_size=2).map(
            b"".join
        ),
        some(b"", b":80", b":" + b"9" * 5000),
        some(b" HTTP/1.1\r\n", b" HTTP/1.0\n"),
        some(b"", b"Content-Length: " + b"9" * 5000 + b"\r\n", b"Upgrade: websocket\r\n"),
        some(b"\r\n", b"\n"),
    ).map(b"".join)

    @settings(max_examples=100)
    @given(heads)
    def check(head):
        async def test(world):
            world.allow("none")
            reply = await world.ask(head)
            assert reply.split()[1] in (b"400", b"403")
            assert reply.count(b"\r") == 5 and reply.count(b"\n") == 6
            assert not world.lookups and not world.dials

        run(test)

    check()
