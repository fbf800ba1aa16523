"""Whatever a body holds, it is refused with an InputError or is safe for all that follows."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollmesh import v1 as pb
from rollmesh.coordinator.engines.base import Unreachable
from rollmesh.core import plugins
from rollmesh.core.errors import InputError
from tests.dialects.bodies import PNG, conversation, engine_request
from tests.dialects.sdks import DIALECTS, outgoing

WORDS = """
    type role content text name id input output arguments function custom tools summary source
    user assistant system developer tool message reasoning thinking image image_url input_image
    tool_use tool_result function_call function_call_output custom_tool_call namespace refusal
    custom_tool_call_output call_id format messages instructions stream stream_options
    budget_tokens max_tokens top_k audio invalid_json
""".split()  # noqa: SIM905
ODD = (None, True, -1, 10**30, float("nan"), "", "\ud83d", [], [None], [{}], {}, {"type": []})
words = st.sampled_from(WORDS)
values = st.recursive(
    st.sampled_from(ODD) | words | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
    max_leaves=8,
)
CALL = pb.ToolCall(id="1", name="bash", arguments="{")
REPLY = pb.Message(role="assistant", content="a", reasoning="b", tool_calls=[CALL])


def valid(name):
    body = conversation(name, ["Be."], ["Look:", PNG], [("Hm.", "So.", [["ok"]], ["More."])])
    if name == "responses":
        patch = {"type": "custom", "name": "patch", "format": {"type": "text"}}
        body["tools"].append({"type": "namespace", "name": "n", "tools": [patch]})
        body["input"].append({"type": "custom_tool_call", "call_id": "p", "input": "x"})
        body["instructions"] = "Do."
    return copy.deepcopy(body) | {"stream": True, "thinking": {"budget_tokens": 3000}}


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.fixture(scope="module")
def engines():
    """They make the whole request, and stop short of sending it."""

    async def stop(method, url, body, *rest):
        json.loads(body)
        raise Unreachable

    made = {name: plugins.load_installed("engine", name)(pb.Model()) for name in DIALECTS}
    for engine in made.values():
        engine._request = stop
    return made


def survives(name, body, engines):
    """Says whether the body was accepted."""
    dialect = DIALECTS[name]
    try:
        incoming = dialect.read_request(body)
    except InputError as refusal:
        assert len(str(refusal).encode()) < 400
        return False
    assert len(incoming.originals) == len(incoming.messages)
    stream = dialect.open_stream(incoming, "a1")
    assert stream.keep_alive() and stream.finish(dialect.write_response(incoming, outgoing(REPLY)))
    rewritten = dict(list(enumerate(incoming.messages))[::2])
    requests = [
        (name, engine_request(name, incoming, added=[REPLY])),
        (name, engine_request(name, incoming, added=[REPLY], changes=rewritten)),
        *((other, engine_request(name, incoming, added=[REPLY], relay=False)) for other in engines),
    ]
    for engine, request in requests:
        with pytest.raises(Unreachable):
            engines[engine].generate("http://model.invalid/v1", request).send(None)
    return True


@pytest.mark.parametrize("name", DIALECTS)
def test_every_odd_value_in_every_place(name, engines):
    body, outcomes = valid(name), set()
    for holder, key in list(places(body)):
        kept = holder[key]
        for holder[key] in ODD:
            outcomes.add(survives(name, body, engines))
        holder[key] = kept
    assert outcomes == {True, False}
    assert body == valid(name), "something changed the agent's body"


@pytest.mark.parametrize("name", DIALECTS)
def test_remembering_the_last_request_never_changes_what_is_read(name):
    def read(memory):
        try:
            return repr(DIALECTS[name].read_request(copy.deepcopy(body), memory))
        except InputError as refusal:
            return str(refusal)

    body, memory = valid(name), {}
    for holder, key in list(places(body)):
        kept = holder[key]
        for holder[key] in (kept, 1, True, 1.0, "other", {"type": "file"}, {"type": "file"}):
            assert read(memory) == read(None)
        holder[key] = kept


@pytest.mark.parametrize("name", DIALECTS)
@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 999), st.none() | words, values), min_size=1, max_size=3))
def test_mutated_bodies(name, engines, mutations):
    body = valid(name)
    for number, new_key, value in copy.deepcopy(mutations):
        spots = list(places(body))
        holder, key = spots[number % len(spots)]
        if new_key and isinstance(holder, dict):
            del holder[key]
            key = new_key
        holder[key] = value
    survives(name, body, engines)


@pytest.mark.parametrize("name", DIALECTS)
@settings(max_examples=50)
@given(values | st.fixed_dictionaries({"messages": values, "input": values, "tools": values}))
def test_arbitrary_json(name, engines, body):
    survives(name, body, engines)
