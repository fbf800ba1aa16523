"""Retries, limits and endings of an agent that speaks HTTP."""

import asyncio
import http.client
import json
import subprocess
import threading
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import openai
import pytest
from tokenizers import Tokenizer

from rollmesh import v1 as pb
from rollmesh.coordinator.gateway.bodies import MAX_BODY_BYTES
from rollmesh.coordinator.gateway.server import MAX_OPEN_REQUESTS
from rollmesh.testing import Answer, FakeModel
from tests.support.cluster import Cluster, eventually, in_background, rollmesh
from tests.support.guests import ABOUT, Guest, joining
from tests.support.runs import TASKS, assert_failed, assert_scored, play, samples_of, task

CHAT = "/chat/completions"
HELLO = {"model": "any", "messages": [{"role": "user", "content": "hello"}]}


def begin(guest, headers=None, body=HELLO):
    """Sends a request, and does not wait for its answer."""
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(guest.base_url).netloc)
    headers = {"Authorization": f"Bearer {guest.key}", **(headers or {})}
    connection.request("POST", f"/v1{CHAT}", json.dumps(body), headers)
    return connection


def holding(model):
    release = threading.Event()

    async def script(call):
        while not release.is_set():
            await asyncio.sleep(0.01)
        return "hello"

    model.script = script
    return release


def test_the_sdks_retry_joins_the_first_try(new_run, model):
    release = holding(model)

    def on_request(request):
        if model.calls:  # so this is a retry, and the first try is still being answered
            request.extensions["timeout"] = dict.fromkeys(request.extensions["timeout"], 200)
            threading.Timer(0.3, release.set).start()

    with joining(new_run(harness="external")) as guest:
        watched = openai.DefaultHttpxClient(event_hooks={"request": [on_request]})
        client = guest.openai(timeout=0.3, max_retries=10, http_client=watched)
        response = client.chat.completions.with_raw_response.create(**HELLO)
    assert response.retries_taken > 0 and response.parse().choices[0].message.content == "hello"
    assert (len(model.calls), len(guest.played.nodes)) == (1, 2)


@pytest.mark.parametrize("marker", [{"x-stainless-retry-count": "1"}, {"Idempotency-Key": "k"}])
def test_a_retry_after_the_answer_gets_the_same_reply(new_run, model, marker):
    with joining(new_run(harness="external")) as guest:
        first = guest.http(CHAT, HELLO, marker if "Idempotency-Key" in marker else None)
        assert guest.http(CHAT, HELLO, marker) == first
    assert (len(model.calls), len(guest.played.nodes)) == (1, 2)


def test_a_request_whose_first_try_was_dropped_needs_no_marker(new_run, model):
    release = holding(model)
    with joining(new_run(harness="external")) as guest:
        first = begin(guest)
        eventually(lambda: model.calls)
        first.close()
        guest.http("/models")  # by now the gateway has seen it close
        release.set()
        assert guest.http(CHAT, HELLO)[0] == 200
    assert (len(model.calls), len(guest.played.nodes)) == (1, 2)


def test_the_same_request_on_purpose_is_sampled_again(new_run, model):
    release, run = holding(model), new_run(harness="external")
    with joining(run) as guest, ThreadPoolExecutor() as pool:
        at_once = [pool.submit(guest.http, CHAT, HELLO) for _ in range(2)]
        eventually(lambda: len(model.calls) == 2)
        release.set()
        ids = {each.result()[1]["id"] for each in at_once} | {guest.http(CHAT, HELLO)[1]["id"]}
    assert len(ids) == len(samples_of(run)) == 3


def test_the_agent_hears_one_whole_reply_though_the_engine_aborted_it(new_run, model, tokenizers):
    encode = Tokenizer.from_file(str(tokenizers["stable"] / "tokenizer.json")).encode
    pieces = iter([Answer(ids=encode("hel").ids, finish_reason="abort"), "lo"])
    model.script = lambda call: next(pieces)
    with joining(new_run(harness="external")) as guest:
        (choice,) = guest.talk("chat", stream=True).say("hello").raw.choices
    assert (choice.message.content, choice.finish_reason) == ("hello", "stop")
    assert_scored(guest.played, 1)


def test_a_limit_ends_the_agent_and_a_model_fault_fails_it(new_run, model):
    with joining(new_run(harness="external", limits={"turns": 1})) as guest:
        assert [guest.http(CHAT, HELLO)[0] for _ in range(2)] == [200, 410]
    assert_scored(guest.played, 1, "turn_limit")
    model.script = lambda call: Answer("no such model", status=404)
    with joining(new_run(harness="external")) as guest:
        assert guest.http(CHAT, HELLO)[0] == 410
    assert_failed(guest.played, pb.FAILURE_KIND_MODEL_REFUSED, pb.PHASE_AGENT, "no such model")


def test_a_guest_reads_its_task_with_the_key_alone(new_run):
    given = task(prompt="hello", system_prompt="Be brief.", follow_ups=["more"], payload="answer")
    with joining(new_run(harness="external"), given) as guest:
        status, episode = guest.http("/episode")
        assert guest.http(CHAT, {"model": episode["model"], "messages": episode["messages"]})
    assert status == 200 and "answer" not in json.dumps(episode)
    assert [m["content"] for m in episode["messages"] + episode["follow_ups"]] == [
        "Be brief.",
        "hello",
        "more",
    ]
    assert_scored(guest.played, 1)


def test_waiting_for_a_guest_is_not_its_time_and_no_guest_is_no_reward(new_run):
    played = play(new_run(harness="external", limits={"seconds": 0.01, "outage_seconds": 1}))
    assert_failed(played, pb.FAILURE_KIND_OUTAGE, pb.PHASE_AGENT, "No agent joined within 1 s")


@pytest.mark.parametrize("steps", ["work bad", "work bad title", "title refused", "work bad wait"])
def test_an_agent_that_does_not_get_past_a_refusal_is_not_scored(new_run, steps):
    run = new_run(harness="external", limits={"seconds": 2 if "wait" in steps else 600})
    with_tools = HELLO | {"tools": [{"type": "function", "function": ABOUT}]}
    with joining(run) as guest:
        for step in steps.split():
            if step == "work":  # not by an SDK, whose first call can take seconds
                guest.http(CHAT, with_tools | {"messages": [{"role": "user", "content": "$ ls"}]})
            elif step == "title":
                guest.talk("chat", tools=False).say("A title")
            elif step == "bad":
                guest.http(CHAT, HELLO | {"n": 2})
            elif step == "refused":
                guest.http(CHAT, with_tools | {"temperature": -1})
            else:
                eventually(lambda: run.state().counts.ended_groups)
    assert_failed(guest.played, pb.FAILURE_KIND_HARNESS, pb.PHASE_AGENT, "refused a request")


def test_a_first_prompt_that_does_not_fit_fails_even_after_a_title(new_run):
    with joining(new_run(harness="external", limits={"context": 100})) as guest:
        guest.talk("chat", tools=False).say("A title")
        with pytest.raises(Exception, match="episode has ended"):
            guest.talk("chat").say("hello")
    assert_failed(guest.played, pb.FAILURE_KIND_MODEL_REFUSED, pb.PHASE_AGENT, "first prompt")


def test_the_policy_cannot_escape_its_reward_by_opening_an_image(new_run):
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    with joining(new_run(harness="external")) as guest:
        guest.talk("anthropic").work("$ view\n$ ls\nhello", run=lambda _: [picture])
    assert_scored(guest.played, 1)
    assert guest.played.tool_results == ["[an image, which you cannot see]"] * 2
    assert not any(node.fork for node in guest.played.nodes)


def test_broken_arguments_are_relayed_in_a_form_that_a_server_can_parse(new_run, model):
    model.script = lambda call: "hello" if call.turn else Answer(tool_calls=[("bash", '{"comm')])
    with joining(new_run(engine="chat", harness="external")) as guest:
        reply = guest.http(CHAT, HELLO)[1]["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "Error"}
        guest.http(CHAT, HELLO | {"messages": [*HELLO["messages"], reply, result]})
    (call,) = model.calls[1].body["messages"][1]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"invalid_json": '{"comm'}


def test_bad_requests_are_refused_and_the_episode_goes_on(new_run):
    deep = b'{"messages": ' + b"[" * 100_000
    with joining(new_run(harness="external")) as guest:
        for path, body, headers, status, text in [
            (CHAT, HELLO, {"Authorization": "Bearer wrong"}, 401, "key"),
            (CHAT, None, None, 405, "POST"),
            ("/embeddings", HELLO, None, 404, "/v1/chat/completions"),
            (CHAT, b"{", None, 400, "not valid JSON"),
            (CHAT, deep, None, 400, "nests deeper than 200"),
            (CHAT, HELLO, {"Content-Encoding": "gzip"}, 415, "compression"),
            (CHAT, b"", {"Content-Length": str(MAX_BODY_BYTES + 1)}, 413, "64 MiB"),
        ]:
            got, error = guest.http(path, body, headers)
            assert got == status and text in error["error"]["message"]
        assert guest.http(CHAT, HELLO)[0] == 200
    assert_scored(guest.played, 1)
    assert len(guest.played.nodes) == 2


def test_half_a_character_from_javascript_is_no_fault(new_run, model):
    cut = {"role": "user", "content": "cut \ud83d\nhello"}
    call = {"name": "\ud83d", "arguments": {"a": "\ud83d"}}
    with joining(new_run(harness="external")) as guest:
        assert guest.http(CHAT, HELLO | {"messages": [cut]})[0] == 200
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
        assert (
            replace(guest, base_url=guest.base_url.removesuffix("/v1")).http("/mcp", message)[0]
            == 200
        )
    assert_scored(guest.played, 1)
    assert model.calls[0].prompt == "cut \ufffd\nhello"


def test_a_side_request_that_is_cut_off_does_not_truncate_the_trace(new_run):
    with joining(new_run(harness="external")) as guest:
        guest.talk("chat").say("hello")
        guest.talk("chat", tools=False, max_tokens=1).say("A long title")
    assert guest.played.of("call")[-1].finish_reason == pb.FINISH_REASON_LENGTH
    assert_scored(guest.played, 1)


def test_one_episode_cannot_keep_requests_open_without_end(new_run, model):
    holding(model)
    with joining(new_run(harness="external", limits={"turns": 1000})) as guest:
        connections = [begin(guest) for _ in range(MAX_OPEN_REQUESTS)]
        eventually(lambda: len(model.calls) == MAX_OPEN_REQUESTS)
        assert guest.http(CHAT, HELLO)[0] == 429
        for connection in connections:
            connection.close()
        eventually(lambda: guest.http("/models")[0] == 200)
    eventually(lambda: all(call.dropped for call in model.calls))


def test_the_gateway_takes_the_port_and_the_name_that_it_is_given(model):
    with FakeModel(str) as gone:
        pass
    flags = {"coordinator": [f"--gateway=127.0.0.1:{gone.port}", "--gateway-host=localhost"]}
    with Cluster(flags) as cluster:
        server = {"endpoints": [model.url]}
        run = cluster.client.create_run(taskset=TASKS, harness="external", model=server)
        with joining(run) as guest:
            assert guest.base_url == f"http://localhost:{gone.port}/v1"
            guest.http(CHAT, HELLO)
        assert_scored(guest.played, 1)
        store = f"--store={cluster.folder}/other"
        taken = rollmesh(
            "serve", "coordinator", "--listen=127.0.0.1:0", store, *flags["coordinator"]
        )
    assert taken.returncode == 2 and "The gateway cannot listen" in taken.stderr


def test_eval_prints_what_a_guest_needs(model, tmp_path):
    flags = ["--harness=external", "--base-url", model.url, "--json"]
    with in_background(
        "eval", TASKS, "-n1", *flags, cwd=tmp_path, stderr=subprocess.PIPE
    ) as process:
        line = next(line for line in process.stderr if line.startswith("Join feed-0.0 with:"))
        guest = Guest(*line.split()[-2:])
        guest.http(CHAT, HELLO | {"messages": guest.http("/episode")[1]["messages"]})
        guest.http("/episode/finish", {})
        assert json.load(process.stdout)["scored"] == 1
