"""The proxy's reading of HTTP, in memory. Nothing here looks a name up or connects to it."""

from ipaddress import ip_address

import h11

from rollmesh.core.network import parse_host, split_port
from rollmesh.runtime.proxy.reader import Reader
from rollmesh.runtime.proxy.request import Refusal, Request
from tests.fuzz.target import in_pieces, target, wait_for

WORDS = ["Content-Length: 3\r\n", "Transfer-Encoding: chunked\r\n", "Host: other.invalid\r\n"]
WORDS += ["Upgrade: websocket\r\n", "0\r\n\r\n", "1\r\na\r\n", "HTTP/1.1 100 Go on\r\n\r\n"]
WORDS += [*"@:%#?;\uff05\uff0e\u00a0\u00ad", "::", "xn--", "0x", "CONNECT", "http://"]


class Sender:
    def __init__(self, pieces):
        self._pieces = iter(pieces)

    async def read(self):
        return next(self._pieces, b"")


@target(
    [
        "POST http://u@a.invalid:81/p?q HTTP/1.1\r\nContent-Length: 2\r\n\r\nhiGET / HTTP/1.1",
        "PUT http://é.invalid HTTP/1.1\nTransfer-Encoding: chunked\n\n2;x\r\nhi\r\n0\nA: b\n\n",
        "CONNECT [2001:db8::1]:443 HTTP/1.1\r\n\r\nhello",
    ],
    WORDS,
)
def request(data):
    read, sent, is_whole = wait_for(upstream([data]))
    assert (read, sent, is_whole) == wait_for(upstream(in_pieces(data)))
    if not read:
        return
    # Rules, and the addresses of our own services, are matched to one spelling of a host.
    assert parse_host(str(read.host)) == read.host and 0 < read.port < 65536
    assert isinstance(read.host, str) or read.host == ip_address(read.host.packed)
    if is_whole and not read.is_tunnel:
        check_is_one_request(read, sent)


def check_is_one_request(read, sent):
    """To another parser, and for the host that the policy was asked about."""
    server = h11.Connection(h11.SERVER, max_incomplete_event_size=1 << 20)
    server.receive_data(sent)
    try:
        head = server.next_event()
    except h11.RemoteProtocolError:  # it is stricter about the characters in a head
        return
    (host,) = (value for name, value in head.headers if name == b"host")
    assert parse_host(split_port(host.decode())[0]) == read.host
    try:
        while isinstance(event := server.next_event(), h11.Data):
            pass
    except h11.RemoteProtocolError as error:
        assert "chunk" not in str(error), "a server could take the rest for a second request"
    else:
        assert isinstance(event, h11.EndOfMessage) and not server.trailing_data[0]


async def upstream(pieces):
    client, sent = Reader(Sender(pieces)), bytearray()
    try:
        read = await Request.read(client)
    except Refusal:
        return None, b"", False
    try:
        async for data in read.upstream(client):
            sent += data
    except ValueError:
        return read, bytes(sent), False
    return read, bytes(sent), True


@target(["HTTP/1.1 100 Go on\n\nHTTP/1.1 200 OK\r\nConnection: keep-alive\r\n\r\nbody"], WORDS)
def reply(data):
    async def downstream(pieces):
        passed = Request("a.invalid", 80).downstream(Reader(Sender(pieces)))
        return b"".join([each async for each in passed])

    whole = wait_for(downstream([data]))
    assert whole == wait_for(downstream(in_pieces(data)))
    assert b"\r\nConnection: close\r\n\r\n" in whole or b" 101" in whole
