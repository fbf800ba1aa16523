"""Every route of the gateway, with a bad key, method, framing or value."""

import http.client
import json
import socket
import urllib.parse

import pytest

from rollmesh.coordinator.gateway.bodies import MAX_BODY_BYTES
from rollmesh.coordinator.gateway.routes import GUEST_ROUTES
from tests.bad_input.lab import DEADLINE_SECONDS, TOKEN
from tests.bad_input.mutants import Mutant, json_mutants
from tests.bad_input.verdicts import Outcome, in_parallel
from tests.support.guests import joining
from tests.support.runs import assert_scored, task

pytestmark = pytest.mark.usefixtures("bystanders")

SAID = [{"role": "user", "content": "hello"}]
SCHEMA = {"type": "object"}
SHARED = {"model": "any", "temperature": 1, "top_p": 1, "top_k": 1, "stream": False}
CHAT = SHARED | {"messages": SAID, "max_tokens": 9, "reasoning_effort": "low"}
CHAT["tools"] = [{"type": "function", "function": {"name": "shout", "parameters": SCHEMA}}]
RESPONSES = SHARED | {"input": SAID, "max_output_tokens": 9, "previous_response_id": ""}
RESPONSES["tools"] = [{"type": "function", "name": "shout", "parameters": SCHEMA}]
MESSAGES = SHARED | {"messages": SAID, "max_tokens": 9, "system": "Be brief."}
MESSAGES["tools"] = [{"name": "shout", "input_schema": SCHEMA}]
CALL = {"name": "shout", "arguments": {"text": "hello"}}
BODIES = {
    "/v1/chat/completions": CHAT,
    "/v1/responses": RESPONSES,
    "/v1/responses/input_tokens": {"input": SAID, "previous_response_id": ""},
    "/v1/messages": MESSAGES,
    "/v1/messages/count_tokens": {"messages": SAID},
    "/mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": CALL},
    "/v1/models": None,
    "/v1/episode": None,
    "/v1/episode/finish": None,
}
NO_JSON = {
    "empty": b"",
    "noise": b"\xff\0" * 9,
    "list": b"[]",
    "bottomless": b'{"a":' + b"[" * 100_000,
    "nan": b'{"temperature": NaN}',
    "inf": b'{"temperature": 1e999}',
    "digits": b'{"a": ' + b"9" * 100_000 + b"}",
}


def send(guest, route, body=b"", headers=None, method=None):
    netloc = urllib.parse.urlsplit(guest.base_url).netloc
    connection = http.client.HTTPConnection(netloc, timeout=DEADLINE_SECONDS)
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"Authorization": f"Bearer {guest.key}"} | (headers or {})
    try:
        connection.request(method or GUEST_ROUTES[route][0], route, data, headers)
        status, answer = (response := connection.getresponse()).status, response.read()
    finally:
        connection.close()
    if error := json.loads(answer or "{}").get("error"):
        return Outcome(f"{status}:error" if status == 200 else str(status), error["message"])
    return Outcome(str(status))


@pytest.fixture(scope="module")
def runs(started_lab, tokenizers):
    """With tokens a request is translated, and without them a `chat` request is relayed."""
    models = {"vllm": {"engine": "vllm", "tokenizer": tokenizers["stable"]}, "chat": {}}
    settings = {"harness": "external", "limits": {"turns": 10_000}}
    return {name: started_lab.new_run(model=model, **settings) for name, model in models.items()}


def test_keys_methods_and_framing(lab, runs):
    with joining(runs["chat"], task("Plain")) as ended:
        send(ended, "/v1/chat/completions", CHAT)
    with joining(runs["chat"], task("Plain")) as guest:
        for route in GUEST_ROUTES:
            for key in ("", ended.key, guest.key[:-1], TOKEN, "\xff" * 4000):
                for name, value in (("Authorization", f"Bearer {key}"), ("x-api-key", key)):
                    refusal = send(guest, route, headers={"Authorization": "", name: value})
                    assert refusal == ("401", "The key is not that of a running episode.")
            assert send(guest, route, method="DELETE").verdict == "405"
            assert send(guest, route, headers={"Content-Encoding": "br"}).verdict == "415"
            too_long = {"Content-Length": str(MAX_BODY_BYTES + 1)}
            assert send(guest, route, headers=too_long).verdict == "413"
        assert send(ended, f"/mcp/{ended.key}", method="POST").verdict == "401"
        assert send(guest, "/v1/%00%ff" + "x" * 4000, method="GET").verdict == "404"
        assert send(guest, "/v1/chat/completions", CHAT).verdict == "200"
    assert_scored(guest.played, 1)


@pytest.mark.parametrize(
    "rest",
    [
        b"Cookie: " + b"x" * 20_000 + b"\r\n\r\n",
        b"Content-Length: -1\r\n\r\n",
        b"Content-Length: " + b"9" * 30 + b"\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\nnoise\r\n",
        b"\0\r\n\r\n",
    ],
    ids=["long header", "negative length", "huge length", "bad chunk", "nul"],
)
def test_what_is_not_http(lab, runs, rest):
    with joining(runs["chat"], task("Plain")) as guest:
        url = urllib.parse.urlsplit(guest.base_url)
        head = f"POST /mcp/{guest.key} HTTP/1.1\r\nHost: here\r\n".encode()
        with socket.create_connection((url.hostname, url.port), DEADLINE_SECONDS) as connection:
            connection.sendall(head + rest)
            assert connection.recv(12).endswith(b" 400")
        send(guest, "/v1/chat/completions", CHAT)
    assert_scored(guest.played, 1)


@pytest.mark.parametrize("route", [route for route in GUEST_ROUTES if BODIES.get(route, True)])
def test_every_field(lab, cases_of, runs, route):
    bad = [Mutant("(body)", name, data) for name, data in NO_JSON.items()]
    cases = cases_of("gateway" + route.replace("/", "."), [*bad, *json_mutants(BODIES[route])])
    with joining(runs["vllm"], task("Busy")) as guest:
        cases.check(in_parallel(lambda mutant: send(guest, route, mutant.request), cases.chosen))
        assert send(guest, route, BODIES[route]) == Outcome("200")
        assert send(guest, "/v1/chat/completions", CHAT) == Outcome("200")
    assert_scored(guest.played, 1)
