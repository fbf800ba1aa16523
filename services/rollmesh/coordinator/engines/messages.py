"""What the engines for message APIs share. They give no tokens, and never ask for a stream."""

import json
from collections.abc import Callable, Collection
from typing import Any, ClassVar

import orjson

from rollmesh import v1 as pb
from rollmesh.coordinator.dialects.base import Json
from rollmesh.coordinator.dialects.fields import Field
from rollmesh.coordinator.dialects.wire import encode
from rollmesh.coordinator.engines.base import Request
from rollmesh.coordinator.engines.http import HttpEngine, check_depth
from rollmesh.coordinator.graph import Vertex
from rollmesh.core.errors import InputError
from rollmesh.core.sampling import with_defaults
from rollmesh.core.settings import json_object

_NEUTRAL = with_defaults(pb.Sampling())
_STREAMING = ("stream", "stream_options")


class MessageEngine(HttpEngine):
    has_tokens: ClassVar[bool] = False
    takes_images: ClassVar[bool] = True
    _route: ClassVar[str]
    _relayed_headers: ClassVar[tuple[str, ...]]
    """Their beginnings. An agent has no say in the key, or in whose account pays."""

    def __init__(self, model: pb.Model) -> None:
        super().__init__(model)
        self._extra = json_object(model.extra_body_json, "model.extra_body")
        try:
            orjson.dumps(self._extra), orjson.loads(model.extra_body_json or "{}")
        except (TypeError, ValueError):
            finite = "numbers that are finite, and integers that fit in 64 bits"
            raise InputError(f"model.extra_body can hold only {finite}.") from None

    async def _post(self, endpoint: str, body: Json, request: Request) -> Any:
        body = {key: value for key, value in body.items() if key not in _STREAMING}
        whole = merged(body | {"model": self._model.name}, self._extra)
        if body.get("tools") and isinstance(hosted := self._extra.get("tools"), list):
            whole["tools"] = [*body["tools"], *hosted]  # the trace says that these were offered
        url = f"{endpoint.rstrip('/')}/{self._route}"
        if request.relay is None:
            response = await self._request("POST", url, orjson.dumps(whole), request.session)
        else:
            given = request.relay.headers.items()
            headers = {name: text for name, text in given if name.startswith(self._relayed_headers)}
            response = await self._request("POST", url, encode(whole), request.session, headers)
        check_depth(response)  # parts of it go to the agent, and back to the server
        return response


def merged(body: Json, changes: Json) -> Json:
    """As in a JSON merge patch: objects are merged, and null removes a field."""
    result = dict(body)
    for key, change in changes.items():
        if change is None:
            result.pop(key, None)
        elif isinstance(change, dict) and isinstance(result.get(key), dict):
            result[key] = merged(result[key], change)
        else:
            result[key] = change
    return result


def settings_of(sampling: pb.Sampling, lacking: Collection[str] = ()) -> Json:
    """One that the API lacks is sent if it would change anything, for the server to refuse."""
    return {
        field.name: value
        for field, value in sampling.ListFields()
        if field.name not in lacking or value != getattr(_NEUTRAL, field.name)
    }


def fragments(vertex: Vertex, write: Callable[[pb.Message], list[Json]]) -> list[orjson.Fragment]:
    if vertex.wire is None:
        vertex.wire = b"\n".join(map(encode, write(vertex.node.message)))
    return [orjson.Fragment(line) for line in vertex.wire.split(b"\n") if line]


def tool_list(request: Request, write: Callable[[pb.Tool], Json]) -> Json:
    tools = [orjson.Fragment(encode(write(tool))) for tool in request.prompt.tools]
    return {"tools": tools} if tools else {}


def as_written(message: pb.Message, read_reply: Callable[[Field], pb.Message]) -> Any:
    """The provider's own form, or None if a hook has changed the reply or another API wrote it."""
    if message.role != "assistant" or not message.provider_json:
        return None
    try:
        written = json.loads(message.provider_json)
        read = read_reply(Field(written))
    except (InputError, json.JSONDecodeError, RecursionError):
        return None
    read.provider_json = message.provider_json
    return written if read == message else None


def says_more(written: Json, *plain: str) -> bool:
    """Whether it has anything besides these fields."""
    return any(value for key, value in written.items() if key not in plain)
