"""What every RPC of every service must refuse, whatever its fields are."""

import urllib.error
import urllib.request

import pytest

from rollmesh import v1 as pb
from rollmesh.rpc.sizes import MAX_MESSAGE_BYTES
from tests.bad_input.lab import DEADLINE_SECONDS, METHODS, TOKEN, Lab, service_of
from tests.bad_input.verdicts import FOLDER

pytestmark = pytest.mark.usefixtures("bystanders")

NO_PROTOBUF = {
    "noise": b"\xff" * 64,
    "cut off": b"\x0a\x7fshort",
    "nested": b"\x7b" * 50_000 + b"\x7c" * 50_000,  # groups, in a field that nobody has
}


@pytest.mark.parametrize("rpc", METHODS)
def test_the_token_the_size_and_the_encoding(lab, rpc):
    for wrong in (None, "Bearer", TOKEN, f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN * 200}"):
        verdict, message = lab.outcome(rpc, b"", authorization=wrong)
        assert verdict == "unauthenticated" and "missing or wrong" in message
        assert TOKEN[:-1] not in message
    for data in NO_PROTOBUF.values():
        verdict, message = lab.outcome(rpc, data)
        assert verdict == "invalid_argument" and METHODS[rpc].input_type.name in message
    too_large = pb.WriteBlobRequest(data=bytes(MAX_MESSAGE_BYTES))
    verdict, message = lab.outcome(rpc, too_large)
    assert verdict == "resource_exhausted" and str(MAX_MESSAGE_BYTES) in message


@pytest.mark.parametrize("rpc", METHODS)
def test_a_call_with_no_message(lab, rpc):
    is_whole = rpc in ("WriteBlob", "RunAgents", "RunTasks", "ScoreTraces")
    refusal = "not_found" if rpc in ("WriteFile", "WriteArchive") else "invalid_argument"
    assert lab.outcome(rpc).verdict == ("ok" if is_whole else refusal)


def test_protobuf_in_pure_python_refuses_alike(tmp_path):
    lab = Lab(tmp_path, None, PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION="python")
    try:
        lab.start("policy")
        assert lab.outcome("DescribePolicy", b"").verdict == "ok"
        for data in NO_PROTOBUF.values():
            assert lab.outcome("Generate", data).verdict == "invalid_argument"
        lab.assert_unharmed()
    finally:
        lab.stop(*lab.processes)


def test_every_rpc_has_its_verdicts():
    assert {service_of(rpc) for rpc in METHODS} >= {"coordinator", "policy", "scoring"}
    with_fields = {rpc for rpc, method in METHODS.items() if method.input_type.fields}
    assert not with_fields - {file.name.partition(".")[0] for file in FOLDER.iterdir()}


@pytest.mark.parametrize(
    ("path", "headers", "body", "status"),
    [
        ("/metrics?name[]=%00%ff&name[]", {}, None, 200),
        ("/metrics", {"Accept": "application/openmetrics-text;version=\xff.x;=;"}, None, 200),
        ("/metrics", {"Accept-Encoding": ";,;"}, None, 200),
        ("/metrics", {}, b"{", 405),
        ("/metrics?" + "x" * 66_000, {}, None, 414),
        ("/metrics", {"Cookie": "x" * 66_000}, None, 431),
    ],
    ids=["query", "accept", "encoding", "post", "long path", "long header"],
)
def test_the_page_of_metrics(lab, path, headers, body, status):
    request = urllib.request.Request(f"http://127.0.0.1:{lab.metrics_port}{path}", body, headers)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        response = direct.open(request, timeout=DEADLINE_SECONDS)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        assert response.status == status
