"""Several endpoints: an episode keeps to one, and leaves it only when it fails."""

import asyncio
from collections import Counter
from contextlib import ExitStack

import pytest

from rollmesh.testing import Answer, FakeModel
from tests.support.runs import BASH, assert_scored, obedient, play, play_all, task

THREE_TURNS = "$ true\n$ true\ndone"
FAULTS = {
    "errs": Answer("Out of memory.", status=500),
    "hangs": None,
    "refuses": Answer("No such model.", status=404),
    "gives no logprobs": Answer("done", edit=lambda choice: choice.pop("logprobs")),
}


@pytest.fixture
def servers(tokenizers):
    with ExitStack() as stack:
        yield [stack.enter_context(FakeModel(obedient, tokenizers["stable"])) for _ in range(3)]


def urls(servers):
    return [server.url for server in servers]


def calls_by_episode(server):
    return Counter(call.headers["X-Session-ID"] for call in server.calls)


def test_episodes_are_spread_out_and_each_stays_where_it_began(new_run, servers):
    async def script(call):
        while sum(len(each.calls) for each in servers) < 9:
            await asyncio.sleep(0.01)
        return obedient(call)

    for server in servers:
        server.script = script
    play(new_run(model={"endpoints": urls(servers)}, **BASH), task(prompt=THREE_TURNS), size=9)
    assert [list(calls_by_episode(server).values()) for server in servers] == [[3, 3, 3]] * 3


def test_a_new_endpoint_takes_no_episode_away_but_a_removed_one_gives_its_up(new_run, servers):
    first, second, third = servers

    def script(call):
        run.update(endpoints=urls([second, first] if call.turn == 0 else [third]))
        return obedient(call)

    first.script, run = script, new_run(model={"endpoints": [first.url]}, **BASH)
    assert_scored(play(run, task(prompt=THREE_TURNS)), 1)
    assert [len(server.calls) for server in servers] == [2, 0, 1]
    assert third.calls[0].prompt_ids[: len(first.calls[1].prompt_ids)] == first.calls[1].prompt_ids


@pytest.mark.parametrize("fault", FAULTS)
def test_an_endpoint_that_fails_is_left_and_shunned(new_run, servers, fault):
    async def script(call):
        await asyncio.sleep(3600 if fault == "hangs" else 0)
        return FAULTS[fault]

    bad, good, _ = servers
    bad.script = script
    model, limits = {"endpoints": urls([bad, good])}, {"model_seconds": 3}
    run = new_run(model=model, limits=limits, concurrency=1, **BASH)
    for played in play_all(run, [task(prompt=THREE_TURNS)] * 3):
        assert_scored(played, 1)
    assert (len(bad.calls), len(good.calls)) == (1, 9)


def test_limits_follow_the_context_of_new_endpoints(new_run, model, tokenizers):
    run = new_run()
    play(run)
    with FakeModel(obedient, tokenizers["stable"], context=100) as small:
        run.update(endpoints=[small.url])
        (call,) = play(run).of("call")
    assert call.sampling.max_tokens == 100 - call.usage.prompt_tokens
