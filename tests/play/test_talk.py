"""A task that speaks to its agent turn by turn."""

import asyncio
import itertools

import pytest

from rollmesh import v1 as pb
from rollmesh.testing import Answer
from tests.play.support import TASKS, rewards, row
from tests.support.runs import BASH, assert_scored, play, samples_of


@pytest.fixture(autouse=True)
def shout_the_last_message(model):
    model.script = lambda call: call.messages[-1][1].upper()


@pytest.mark.parametrize("settings", [{}, BASH, {"harness": "compact", "runtime": "subprocess"}])
def test_each_turn_extends_the_exact_tokens_of_the_last(new_run, model, settings):
    run = new_run(taskset=TASKS, **settings)
    played = play(run, row("Counting", prompt="a", lines=["b", "c"]))
    assert_scored(played, 3)
    assert '"heard":["A","B","C"]' in played.ended.task_json
    assert played.info == {"after": 3}
    for earlier, later in itertools.pairwise(model.calls):
        sent = earlier.prompt_ids + earlier.sampled_ids
        assert later.prompt_ids[: len(sent)] == sent
    (sample,) = samples_of(run)
    assert list(sample.token_ids[sample.mask]) == [i for c in model.calls for i in c.sampled_ids]


@pytest.mark.parametrize("fields", [{}, {"prompt": "secret", "hide": True}])
def test_the_first_thing_said_may_stand_for_the_prompt(new_run, model, fields):
    task = row("Counting", lines=["b"], system_prompt="Be kind.", **fields)
    assert_scored(play(new_run(taskset=TASKS), task), 1)
    assert model.calls[0].messages == [("system", "Be kind."), ("user", "b")]


def test_a_limit_leaves_the_block_and_the_agent_is_scored(new_run, model):
    run = new_run(taskset=TASKS, limits={"turns": 2})
    played = play(run, row("Counting", lines=list("abcd")))
    assert_scored(played, 2, "turn_limit")
    assert played.info == {"after": 2}


def test_an_agent_that_is_never_asked_says_so(new_run):
    assert_scored(play(new_run(taskset=TASKS), row("Counting", lines=[])), 0, "not_asked")


def test_a_def_play_needs_no_await(new_run, model):
    model.script = lambda call: call.messages[-1][1]
    played = play(new_run(taskset=TASKS), row("Plain", prompt="one"))
    assert rewards(played) == [("agent", len("oneagain")), ("agent", 1)]


def test_waiting_for_an_agent_is_not_the_plays_time(new_run, model):
    async def slowly(call):
        await asyncio.sleep(1.5)
        return "ok"

    model.script = slowly
    run = new_run(taskset=TASKS, limits={"hook_seconds": 1})
    assert_scored(play(run, row("Counting", lines=["a", "b"])), 2)


def test_a_play_can_lend_a_tool_that_closes_over_its_own_state(new_run, model):
    turn = Answer(tool_calls=[("turn", '{"by": 2}')])
    model.script = lambda call: turn if call.turn < 2 else "done"
    played = play(new_run(taskset=TASKS), row("Lending", prompt="go"))
    assert_scored(played, 4)
    assert played.tool_results == ["at 2", "at 4"]


def test_a_cancelled_talk_ends_once_and_drops_its_call(new_run, model):
    async def never(call):
        await asyncio.Event().wait()

    model.script = never
    run = new_run(taskset=TASKS)
    run.submit([row("Counting", lines=["a"])])
    next(run.events(kinds=["trace_started"], until_idle=True))
    run.cancel_all()
    endings = [e.episode_ended for e in run.events(kinds=["episode_ended"], until_idle=True)]
    assert [ended.status for ended in endings] == [pb.STATUS_CANCELLED]
