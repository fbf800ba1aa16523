"""What the gateway answers to a visit's requests."""

import asyncio
import functools
import json
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from rollmesh.coordinator.dialects import anthropic, chat, responses
from rollmesh.coordinator.dialects.base import Dialect, Incoming, Json
from rollmesh.coordinator.dialects.wire import data
from rollmesh.coordinator.gateway import mcp
from rollmesh.coordinator.gateway.bodies import parse_body
from rollmesh.coordinator.gateway.visit import Turn, Visit
from rollmesh.core.errors import InputError
from rollmesh.core.messages import message_to_dict, tool_to_dict

KEEP_ALIVE_SECONDS = 3.0
_QUICK_BYTES = 1 << 20
_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}

Route = Callable[[Visit, web.BaseRequest, bytes], Awaitable[web.StreamResponse]]


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def ended() -> Refusal:
    return Refusal(410, "The episode has ended.")


def dialect_of(request: web.BaseRequest) -> Dialect:
    if request.path.startswith("/v1/messages") or "anthropic-version" in request.headers:
        return anthropic
    if request.path.startswith("/v1/responses"):
        return responses
    return chat


def json_response(body: Json, status: int = 200) -> web.Response:
    return web.Response(
        body=json.dumps(body).encode(), status=status, content_type="application/json"
    )


async def _reply(
    dialect: Dialect, visit: Visit, request: web.BaseRequest, raw: bytes
) -> web.StreamResponse:
    try:
        incoming = await _read(dialect, visit, raw)
    except InputError as error:
        visit.refuse(str(error))
        raise
    turn = visit.turn(dialect, incoming, raw, request.headers)
    turn.waiters += 1
    try:
        # A quick refusal can still have its status. After that, a stream has to begin.
        await asyncio.wait([turn.outcome], timeout=KEEP_ALIVE_SECONDS if incoming.stream else None)
        if incoming.stream:
            response = await _stream(dialect, incoming, turn, request)
        else:
            response = json_response(_response_of(turn))
            await response.prepare(request)
        await response.write_eof()
        turn.delivered = True
        return response
    finally:
        turn.waiters -= 1


async def _stream(
    dialect: Dialect, incoming: Incoming, turn: Turn, request: web.BaseRequest
) -> web.StreamResponse:
    if turn.outcome.done():
        _response_of(turn)  # raises, while a refusal can still have its status
    stream = dialect.open_stream(incoming, turn.id)
    response = await _keep_alive(request, turn.outcome, stream.keep_alive)
    try:
        await response.write(stream.finish(_response_of(turn)))
    except Refusal as refusal:
        await response.write(stream.fail(refusal.status, str(refusal)))
    return response


async def _keep_alive(
    request: web.BaseRequest, work: asyncio.Task[Any], sign: Callable[[], bytes]
) -> web.StreamResponse:
    """Begins a stream, and gives it once the work is done."""
    response = web.StreamResponse(headers=_STREAM_HEADERS)
    await response.prepare(request)
    while not work.done():
        await response.write(sign())
        await asyncio.wait([work], timeout=KEEP_ALIVE_SECONDS)
    return response


def _response_of(turn: Turn) -> Json:
    if turn.outcome.cancelled():
        raise ended()
    if isinstance(outcome := turn.outcome.result(), InputError):
        turn.delivered = True
        raise Refusal(400, str(outcome))
    return outcome


async def _read(dialect: Dialect, visit: Visit, raw: bytes) -> Incoming:
    def read() -> Incoming:
        return dialect.read_request(parse_body(raw), visit.memories[dialect.NAME])

    return read() if len(raw) < _QUICK_BYTES else await asyncio.to_thread(read)


async def _count(
    dialect: Dialect, visit: Visit, request: web.BaseRequest, raw: bytes
) -> web.StreamResponse:
    count = await visit.count_tokens(dialect, await _read(dialect, visit, raw))
    return json_response({"object": "response.input_tokens", "input_tokens": count})


async def _models(visit: Visit, request: web.BaseRequest, raw: bytes) -> web.StreamResponse:
    """With the fields of both OpenAI's list and Anthropic's."""
    name = visit.start.model
    card: Json = {"id": name, "object": "model", "created": 0, "owned_by": "rollmesh"}
    card |= {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
    if request.path.rstrip("/") != "/v1/models":
        return json_response(card)
    paging = {"has_more": False, "first_id": name, "last_id": name}
    return json_response({"object": "list", "data": [card], **paging})


async def _mcp(visit: Visit, request: web.BaseRequest, raw: bytes) -> web.StreamResponse:
    answer = visit.desk.spawn(mcp.respond(parse_body(raw), visit.start.tools, visit.desk.call))
    takes_events = "text/event-stream" in request.headers.get("Accept", "")
    await asyncio.wait([answer], timeout=KEEP_ALIVE_SECONDS if takes_events else None)
    if answer.cancelled():
        raise ended()
    if answer.done():
        status, body = answer.result()
        return web.Response(status=status) if body is None else json_response(body, status)
    # JavaScript's fetch gives up on five silent minutes, and some agents then run the tool again.
    response = await _keep_alive(request, answer, lambda: b": working\n\n")
    if not answer.cancelled() and (body := answer.result()[1]):
        await response.write(data(body))
    return response


async def _episode(visit: Visit, request: web.BaseRequest, raw: bytes) -> web.StreamResponse:
    start, root = visit.start, visit.base_url.removesuffix("/v1")
    return json_response(
        {
            "model": start.model,
            "messages": list(map(message_to_dict, start.prompt)),
            "follow_ups": list(map(message_to_dict, start.follow_ups)),
            "tools": list(map(tool_to_dict, start.tools)),
            "mcp_url": f"{root}/mcp/{visit.key}" if start.tools else None,
        }
    )


async def _finish(visit: Visit, request: web.BaseRequest, raw: bytes) -> web.StreamResponse:
    visit.leave()
    return json_response({})


ROUTES: dict[str, tuple[str, Route]] = {
    "/v1/chat/completions": ("POST", functools.partial(_reply, chat)),
    "/v1/responses": ("POST", functools.partial(_reply, responses)),
    "/v1/responses/input_tokens": ("POST", functools.partial(_count, responses)),
    "/v1/messages": ("POST", functools.partial(_reply, anthropic)),
    "/v1/messages/count_tokens": ("POST", functools.partial(_count, anthropic)),
    "/v1/models": ("GET", _models),
    "/mcp": ("POST", _mcp),
}
# Not for an agent in our sandbox, which must not read ahead, nor end while its commands run.
GUEST_ROUTES = ROUTES | {"/v1/episode": ("GET", _episode), "/v1/episode/finish": ("POST", _finish)}
