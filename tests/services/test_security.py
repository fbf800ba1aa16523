"""Every server's health check, reflection, token and TLS, over TCP on loopback."""

import os
from contextlib import ExitStack, contextmanager

import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from rollmesh.rpc import auth
from rollmesh.rpc.connect import Address, make_stub, open_blocking_channel
from rollmesh.testing import Answer
from rollmesh_client import Client, Unauthenticated, Unavailable
from tests.support.cluster import PEERS, in_background, rollmesh
from tests.support.runs import BASH, TASKS, assert_scored, play, task


@contextmanager
def served(*arguments):
    with in_background("serve", *arguments) as process:
        yield process.stdout.readline().split()[-1]
        process.terminate()
    assert process.returncode == 0


@pytest.fixture(scope="module")
def addresses(tmp_path_factory):
    """All five over TLS, each found by the name on its certificate."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    certificate = authority.issue_cert("localhost")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    tls = [
        "--listen=127.0.0.1:0",
        "--tls-cert",
        folder / "cert.pem",
        "--tls-key",
        folder / "key.pem",
    ]
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv(
            "ROLLMESH_TLS_CA", str(folder / "ca.pem")
        )
        found = {}
        for name in (*PEERS, "coordinator"):
            peers = [f"--{peer}={address}" for peer, address in found.items()]
            address = stack.enter_context(served(name, *tls, "--store", folder / "store", *peers))
            found[name] = address.replace("127.0.0.1", "localhost")
        yield found


@pytest.mark.parametrize("name", [*PEERS, "coordinator"])
def test_health_is_open_and_all_else_needs_the_token(addresses, name):
    address, service = Address(addresses[name]), f"rollmesh.v1.{name.title()}Service"

    def reflect(token):
        stub = make_stub(reflection_pb2_grpc.ServerReflectionStub, channel, address, token)
        request = reflection_pb2.ServerReflectionRequest(file_containing_symbol=service)
        return next(stub.ServerReflectionInfo(iter([request])))

    with open_blocking_channel(address) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=service)
        )
        assert health.status == health_pb2.HealthCheckResponse.SERVING
        assert reflect(None).file_descriptor_response.file_descriptor_proto
        with pytest.raises(grpc.RpcError) as refusal:
            reflect("wrong")
        assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_an_episode_crosses_all_five_services_over_tls(addresses, model):
    with Client(addresses["coordinator"]) as client:
        run = client.create_run(taskset=TASKS, model={"endpoints": [model.url]}, **BASH)
        assert_scored(play(run, task("Workshop", "$ cp given made\ndone")), 1)


def test_a_client_with_the_wrong_token_or_without_tls_is_refused(addresses):
    with Client(addresses["coordinator"], token="wrong") as client, pytest.raises(Unauthenticated):
        client.runs()
    plain = addresses["coordinator"].removeprefix("tls://")
    with Client(plain, reconnect_seconds=0.3) as client, pytest.raises(Unavailable):
        client.runs()


def test_a_second_server_cannot_share_a_port(addresses):
    port = addresses["scoring"].rpartition(":")[2]
    result = rollmesh("serve", "scoring", f"--listen=127.0.0.1:{port}")
    assert result.returncode == 2 and "Cannot listen" in result.stderr


def test_the_token_is_private_and_is_not_offered_to_other_machines(tmp_path, monkeypatch):
    monkeypatch.delenv("ROLLMESH_TOKEN_FILE")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert auth.server_token() == auth.server_token() == auth.client_token("127.0.0.1")
    assert auth.token_file().stat().st_mode & 0o777 == 0o600
    assert auth.client_token("elsewhere.invalid") is None


def test_a_model_key_reaches_the_model_server_and_nothing_else(model, tmp_path):
    key, snoop = "sk-dummy-3f9a", "cat /proc/$PPID/environ | tr '\\\\0' ' '; env"
    (tmp_path / "rows.jsonl").write_text(f'{{"prompt": "$ {snoop}\\nx", "answer": "x"}}')
    obedient = model.script
    model.script = lambda call: (
        Answer(f"Bad key {key}", status=401) if call.turn else obedient(call)
    )
    arguments = ["rows.jsonl", "--base-url", model.url, "--harness=bash", "--runtime=subprocess"]
    arguments += ["--set", "model.api_key_env=MY_KEY", "-o", "out"]
    result = rollmesh("eval", *arguments, cwd=tmp_path, env=os.environ | {"MY_KEY": key})
    assert {call.headers["Authorization"] for call in model.calls} == {f"Bearer {key}"}
    assert "PATH=" in model.calls[1].messages[-1][1] and "Bad key [key]" in result.stdout
    stored = b"".join(path.read_bytes() for path in (tmp_path / "out").iterdir())
    assert key not in result.stdout + result.stderr and key.encode() not in stored
