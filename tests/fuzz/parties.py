"""The two parties around the coordinator, in memory: a model server, and an agent."""

import functools
import itertools
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

from rollmesh import v1 as pb
from rollmesh.coordinator.dialects.wire import encode
from rollmesh.coordinator.engines.base import Request
from rollmesh.coordinator.gateway.bodies import parse_body
from rollmesh.coordinator.graph import Graph
from rollmesh.coordinator.rendering.base import Rendering, Tokens
from rollmesh.core import plugins
from rollmesh.core.sampling import with_defaults
from tests.fuzz.target import in_pieces, with_nesting

SENT = [5, 6, 7]
MAX_REQUESTS = 40  # llama.cpp is asked again for each logprob that it leaves out

_engine_class = functools.cache(functools.partial(plugins.load_installed, "engine"))


def served_by(name, answers, **model):
    """An engine with no network. `answers` has a body for each route, by its last name."""
    asked = itertools.count(1)

    @asynccontextmanager
    async def request(method, url, *, data, **_):
        json.loads(data or "{}")
        if next(asked) > MAX_REQUESTS:
            raise ConnectionResetError
        route = url.rpartition("/")[2].partition("?")[0]
        pieces = iter(in_pieces(with_nesting(encode(answers.get(route)))))

        async def readany():
            return next(pieces, b"")

        status = answers.get("status", 200 if route in answers else 404)
        yield SimpleNamespace(
            status=status if type(status) is int else 200,
            headers={"Retry-After": str(answers.get("retry-after", ""))},
            url=url,
            content=SimpleNamespace(readany=readany),
        )

    engine = _engine_class(name)(pb.Model(name="m", **model))
    engine._open = lambda: SimpleNamespace(request=request)
    return engine


def events_of(stream):
    """Strictly: each is an optional name and one line of JSON."""
    *blocks, rest = stream.removesuffix(b"data: [DONE]\n\n").split(b"\n\n")
    assert not rest
    events = []
    for block in blocks:
        *names, data = block.splitlines()
        events.append(json.loads(data.removeprefix(b"data: ")))
        assert names in ([], [f"event: {events[-1].get('type')}".encode()])
    return events


def echoed(dialect, response):
    """The message that we read when an agent sends this response back as history."""
    hello = {"role": "user", "content": "Hello."}
    if dialect.NAME == "chat":
        body = {"messages": [hello, response["choices"][0]["message"]]}
    elif dialect.NAME == "responses":
        body = {"input": [hello, *response["output"]]}
    else:
        body = {"messages": [hello, {"role": "assistant", "content": response["content"]}]}
    _, back = dialect.read_request(parse_body(encode(body))).messages
    return back


def token_request(*, image=False, experts=False):
    """Its prompt is SENT, with any image in the middle."""
    graph, images = Graph(), [pb.Image(url="http://image.invalid")] * image
    history = graph.resolve(0, [pb.Message(role="user", images=images)], ())
    prompt = graph.plan(history, Rendering(0, [Tokens(SENT[:2], [True] * 2)], Tokens(SENT[2:])))
    sampling = with_defaults(pb.Sampling(top_k=2, max_tokens=9))
    return Request(prompt, sampling, 7, "s", stop_ids=[2], experts_from=0 if experts else None)
