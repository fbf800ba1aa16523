"""Addresses, tokens, TLS, and how long a client waits."""

import socket
import subprocess

import grpc
import pytest
import trustme

from rollmesh import v1 as pb
from tests.clients.drivers import ROOT, Failed
from tests.clients.scripted import Scripted


@pytest.mark.parametrize(
    ("host", "variables", "option", "expected"),
    [
        ("127.0.0.1", {}, "", "Bearer usual"),
        ("localhost", {}, "", "Bearer usual"),
        # It leads to the test's own server, but is no loopback address.
        ("0.0.0.0", {}, "", None),
        ("0.0.0.0", {"ROLLMESH_TOKEN_FILE": "rollmesh/token"}, "", "Bearer usual"),
        ("127.0.0.1", {"ROLLMESH_TOKEN_FILE": "missing"}, "", None),
        ("127.0.0.1", {"ROLLMESH_TOKEN": "variable"}, "", "Bearer variable"),
        ("127.0.0.1", {"ROLLMESH_TOKEN": "variable"}, "option", "Bearer option"),
    ],
)
def test_the_token_is_found_as_python_finds_it(
    connect, server, tmp_path, monkeypatch, host, variables, option, expected
):
    (tmp_path / "rollmesh").mkdir()
    (tmp_path / "rollmesh/token").write_text("usual\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ROLLMESH_TOKEN_FILE")
    env = {"XDG_CONFIG_HOME": str(tmp_path), "ROLLMESH_SERVER": f"{host}:{server.port}"}
    server.script["Ack"] = [pb.AckResponse()]
    connect(env=env | variables, token=option).do("ack")
    assert server.authorization == expected


def test_tls_checks_the_servers_certificate(connect, tmp_path):
    authority, scripted = trustme.CA(), Scripted()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued = authority.issue_cert("localhost")
    pair = (issued.private_key_pem.bytes(), issued.cert_chain_pems[0].bytes())
    port = scripted.server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    scripted.script["Ack"] = [pb.AckResponse()]
    scripted.server.start()
    try:
        with pytest.raises(Failed, match="certificate"):
            connect(f"tls://localhost:{port}", reconnectSeconds=0.1).do("ack")
        env = {"ROLLMESH_TLS_CA": str(tmp_path / "ca.pem")}
        connect(f"tls://localhost:{port}", env, token="secret").do("ack")
        assert scripted.authorization == "Bearer secret"
    finally:
        scripted.server.stop(None)


def test_a_first_contact_is_not_waited_for_long(connect):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(
            Failed, match=f"at {address} does not answer.*rollmesh serve"
        ) as failure:
            connect(address, reconnectSeconds=1e6).do("events")
    assert failure.value.code == grpc.StatusCode.UNAVAILABLE


def test_a_coordinator_that_has_answered_is_waited_for_longer(connect, server):
    away = [grpc.StatusCode.UNAVAILABLE] * 52  # ten a second, so past the limit of a first contact
    server.script["Ack"] = [pb.AckResponse(), *away, pb.AckResponse()]
    client = connect(server.address)
    client.do("ack")
    client.do("ack")
    assert server.script["Ack"] == []


def test_the_wait_has_an_end(connect, server):
    server.script["Ack"] = [pb.AckResponse(), *[grpc.StatusCode.UNAVAILABLE] * 30]
    client = connect(server.address, reconnectSeconds=0.3)
    client.do("ack")
    with pytest.raises(Failed, match="does not answer: as scripted"):
        client.do("ack")


@pytest.mark.parametrize("address", ["http://localhost:7400", "localhost"])
def test_a_bad_address_is_refused_with_the_right_forms(programs, address):
    argv = [*programs.driver, f'{{"address": "{address}"}}']
    result = subprocess.run(argv, input="", capture_output=True, text=True)
    assert result.returncode != 0
    assert f'"{address}" is not a gRPC address: use HOST:PORT' in result.stderr


def test_the_lock_file_ties_nobody_to_a_registry():
    assert '"resolved"' not in (ROOT / "clients/typescript/package-lock.json").read_text()
