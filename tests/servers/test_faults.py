"""What no real server can be made to do, and what is refused before an episode."""

import asyncio
import base64
import contextlib
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, InputError
from rollmesh.ecosystems.nemo_gym import nemo_gym
from rollmesh.ecosystems.nemo_gym.session import Session as NemoSession
from rollmesh.ecosystems.openenv import openenv
from rollmesh.ecosystems.openenv.session import Session as OpenEnvSession
from rollmesh.ecosystems.openreward.session import Session as OpenRewardSession
from rollmesh.ecosystems.servers import admission, connection
from rollmesh.ecosystems.servers.connection import Broken, Busy, Connection
from tests.servers.support import assert_broken, in_turn, play_first
from tests.support.runs import assert_scored

ROW = {"responses_create_params": {"input": "Go."}, "weight": 0.10}
SESSION = base64.b64encode(b'{"session_id": "1"}').decode()
COOKIE = {"Set-Cookie": f"session={SESSION}.time.signature"}


@pytest.fixture
async def fake():
    """Gives each path's `answers` in turn, and the last one from then on."""

    async def handle(request):
        server.asked.append((request.path, await request.text()))
        answers = server.answers.get(request.path, [{"status": 404}])
        return web.Response(**(answers.pop(0) if answers[1:] else answers[0]))

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    async with Server(app, host="127.0.0.1") as server:
        server.answers, server.asked = {}, []
        server.address = f"http://127.0.0.1:{server.port}"
        yield server


@pytest.fixture
def read(fake, tmp_path):
    def read(text):
        (tmp_path / "rows.jsonl").write_text(text)
        return asyncio.to_thread(list, nemo_gym(str(tmp_path / "rows.jsonl"), fake.address))

    return read


@pytest.fixture
def play_row(fake, new_run, model, tmp_path):
    def play_row():
        model.script = in_turn("Done.")
        (tmp_path / "rows.jsonl").write_text(json.dumps(ROW))
        return play_first(
            new_run(taskset={"id": f"nemo-gym:{tmp_path}/rows.jsonl", "url": fake.address})
        )

    return lambda: asyncio.to_thread(play_row)


async def test_a_gateway_that_is_full_or_starting_is_waited_for(fake, play_row):
    later = {"status": 503, "headers": {"Retry-After": "1"}}
    seeded = {"text": "{}", "headers": COOKIE}
    fake.answers["/seed_session"] = [{"status": 429}, {"status": 502}, later, seeded]
    fake.answers["/verify"] = [later, {"text": '{"reward": 0.5}'}]
    assert_scored(await play_row(), 0.5)


@pytest.mark.parametrize(
    ("headers", "verdict", "text"),
    [
        ({}, {"text": '{"reward": 0}'}, "set no session cookie"),
        (COOKIE, {"text": "{}"}, "reward: Field required"),
        (COOKIE, {"text": '{"reward": NaN}'}, "finite"),
        (COOKIE, {"text": "<html>"}, "cannot be read"),
        (COOKIE, {"status": 503}, "is down"),
    ],
)
async def test_a_verdict_that_cannot_be_trusted_fails(fake, play_row, headers, verdict, text):
    fake.answers |= {"/seed_session": [{"text": "{}", "headers": headers}], "/verify": [verdict]}
    assert_broken((await play_row()).ended, text)


@pytest.mark.parametrize(
    ("streams", "text"),
    [
        ([": ping\r\n\r\n"], "broke off"),
        (["event: task_id\ndata: 7\n\n", "event: error\ndata: unknown task_id\n\n"], "lost the"),
    ],
)
async def test_a_call_that_cannot_be_resumed_is_not_made_again(fake, streams, text):
    fake.answers["/call"] = [{"text": stream} for stream in streams]
    async with OpenRewardSession(fake.address, None, {}) as session:
        with pytest.raises(Broken, match=text):
            await session.call("/call", "pay", {})
    assert [json.loads(body).get("task_id") for _, body in fake.asked] == [None, "7"][
        : len(streams)
    ]


async def test_a_stream_that_keeps_dropping_is_given_up(fake, monkeypatch):
    monkeypatch.setattr("rollmesh.ecosystems.openreward.session.RESUME_SECONDS", (0, 0))
    fake.answers["/call"] = [{"text": "event: task_id\ndata: 7\n\n"}, {"status": 502}]
    async with OpenRewardSession(fake.address, None, {}) as session:
        with pytest.raises(Broken, match="is down"):
            await session.call("/call", "pay", {})
    assert len(fake.asked) == 3


async def test_no_redirect_is_followed(fake):
    away = [{"status": 307, "headers": {"Location": "/elsewhere"}}]
    fake.answers |= {"/ws": away, "/reset": away}
    async with OpenEnvSession(fake.address) as one, NemoSession(fake.address, None) as other:
        for opening in (one.reset({}), other.begin("/reset", {})):
            with pytest.raises(Broken, match="redirects"):
                await opening
    assert "/elsewhere" not in dict(fake.asked)


async def test_an_answer_has_a_size_limit(fake, monkeypatch):
    monkeypatch.setattr(connection, "MAX_ANSWER_BYTES", 1 << 20)
    fake.answers["/"] = [{"text": "x" * (1 << 20)}, {"text": "x" * (2 << 20)}]
    async with Connection(fake.address) as server:
        assert len((await server.fetch("/")).text) == 1 << 20
        with pytest.raises(Broken, match="more than 1 MiB"):
            await server.fetch("/")


async def test_a_newcomer_does_not_pass_those_who_wait(monkeypatch):
    monkeypatch.setattr(admission, "MAX_KNOCKING", 1)
    has_room, entered = False, []

    def enter(name):
        async def begin():
            if not has_room:
                raise Busy("full")
            entered.append(name)

        return asyncio.create_task(admission.admitted("url", begin, 0, contextlib.nullcontext))

    waiting = [enter("first"), enter("second")]
    await asyncio.sleep(0)
    has_room = True
    await asyncio.gather(*waiting, enter("newcomer"))
    assert entered == ["first", "second", "newcomer"]


async def test_rows_keep_their_keys_and_seeds_wherever_they_stand(read):
    row, other = json.dumps(ROW), json.dumps(ROW | {"weight": 2})
    first, again, _ = await read(f"\ufeff{row}\r\n\r\n{row}\r\n{other}")
    _, moved = await read(f"{other}\n{row}\n")
    assert first.row == again.row == ROW
    assert first.id != again.id and first.seed != again.seed
    assert (moved.id, moved.seed) == (first.id, first.seed)


@pytest.mark.parametrize(
    ("request_", "text"),
    [
        (None, "A row needs"),
        ({"input": "", "tools": [{"type": "function", "name": "verify"}]}, "own /verify"),
        ({"input": "", "tools": [{"type": "function", "name": "../verify"}]}, "letters, digits"),
        ({"input": "", "tools": [{"type": "web_search"}]}, "Only function tools"),
        ({"input": [{"role": "narrator", "content": ""}]}, "role"),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "input_file"),
    ],
)
async def test_a_bad_row_is_refused_with_its_line(read, request_, text):
    with pytest.raises(InputError, match=f"rows.jsonl:2: .*{text}"):
        await read(f"{json.dumps(ROW)}\n{json.dumps({'responses_create_params': request_})}")


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"source": "localhost:8000"}, "such as http://"),
        ({"source": "http://me:hunter2@localhost"}, "taskset.api_key_env"),
        ({"source": "http://localhost/?key=hunter2"}, "taskset.api_key_env"),
        ({"source": "http://localhost", "api_key_env": "sk-hunter2"}, "not the key"),
    ],
)
def test_a_setting_that_would_store_a_key_is_refused_unquoted(settings, text):
    with pytest.raises((InputError, Failed), match=text) as raised:
        openenv.parse_settings(json.dumps(settings))
    assert "hunter2" not in str(raised.value)


async def test_a_server_of_another_kind_or_a_missing_key_is_refused_at_once(fake):
    for settings, text in [({}, "/schema with HTTP 404"), ({"api_key_env": "UNSET"}, "UNSET is")]:
        given = json.dumps({"source": f"{fake.address.replace('http', 'ws')}/ws", **settings})
        with pytest.raises(Broken, match=text):
            await asyncio.to_thread(openenv.tasks, given, pb.SPLIT_EVAL)
