"""Promise 5: what the policy caused is scored, and what it did not has no reward."""

import asyncio
import itertools
import time

import pytest

from rollmesh import v1 as pb
from rollmesh.testing import Answer, FakeModel
from tests.support.cluster import eventually
from tests.support.runs import (
    BASH,
    HARNESSES,
    Played,
    assert_failed,
    assert_scored,
    bash,
    obedient,
    play,
    samples_of,
    task,
)


async def hang(call):
    await asyncio.Event().wait()


@pytest.mark.parametrize("engine", ["vllm", "chat"])
@pytest.mark.parametrize(
    ("name", "arguments", "complaint"),
    [
        ("bash", '{"command": "ec', "not valid JSON"),
        ("bash", '{"command": 3}', "needs the argument 'command'"),
        ("bash", '{"command": "a\\u0000b"}', "no NUL"),
        ("bash", '{"command": "\\ud800"}', "not valid JSON"),
        ("bash", "[" * 5000, "not valid JSON"),
        ("python", "{}", "no tool named 'python'"),
    ],
    ids=["cut off", "wrong type", "nul", "surrogate", "deep", "unknown tool"],
)
def test_a_bad_tool_call_gets_an_error_result(new_run, model, engine, name, arguments, complaint):
    model.script = lambda call: "hello" if call.turn else Answer(tool_calls=[(name, arguments)])
    run = new_run(engine=engine, **BASH)
    played = play(run)
    assert_scored(played, 1)
    assert complaint in played.tool_results[0]
    trained = [id for sample in samples_of(run) for id in sample.token_ids[sample.mask]]
    assert trained == [id for call in model.calls for id in call.sampled_ids]


def test_a_tool_call_cut_off_by_the_reply_limit_does_not_end_the_loop(new_run, model):
    model.script = lambda call: "hello" if call.turn else bash("echo " * 50)
    played = play(new_run(sampling={"max_tokens": 30}, **BASH))
    assert_scored(played, 1)
    assert "not valid JSON" in played.tool_results[0]


@pytest.mark.parametrize(
    ("settings", "prompt", "stop_reason"),
    [
        ({"limits": {"turns": 2}}, "$ true\n$ true\ndone", "turn_limit"),
        ({"limits": {"tokens": 5}}, "a long answer indeed", "token_limit"),
        ({"sampling": {"max_tokens": 5}}, "a long answer indeed", "reply_limit"),
        ({"limits": {"context": 600}}, "$ seq 1000\ndone", "context_limit"),
        ({"limits": {"seconds": 1.5}}, "$ sleep 60\ndone", "time_limit"),
    ],
)
def test_each_limit_has_its_own_stop_reason_and_is_scored(new_run, settings, prompt, stop_reason):
    run = new_run(**settings, **BASH)
    assert_scored(play(run, task(prompt=prompt)), 0, stop_reason)
    (sample,) = samples_of(run)
    assert sample.truncated and sample.mask[-1]


def test_an_agent_that_ends_on_its_last_turn_is_not_truncated(new_run):
    assert_scored(play(new_run(limits={"turns": 2}, **BASH), task(prompt="$ true\ndone")), 1)


def test_a_tasks_own_limit_applies_unless_the_run_sets_one(new_run):
    limited = task(prompt="$ true\ndone", limits={"turns": 1})
    assert_scored(play(new_run(**BASH), limited), 0, "turn_limit")
    assert_scored(play(new_run(limits={"turns": 9}, **BASH), limited), 1)


@pytest.mark.parametrize("engine", ["vllm", "chat"])
def test_an_overflow_that_the_server_reports_is_scored_and_the_result_is_kept(
    new_run, model, engine
):
    overflow = Answer("This model's maximum context length is 10 tokens.", status=400)
    model.script = lambda call: overflow if call.turn else bash("echo plenty")
    played = play(new_run(engine=engine, **BASH))
    assert_scored(played, 0, "context_limit")
    assert [message.content for message in played.trace.unanswered] == ["plenty\n"]


def test_a_first_prompt_that_does_not_fit_is_not_blamed_on_the_policy(new_run):
    played = play(new_run(limits={"context": 5}))
    assert_failed(played, pb.FAILURE_KIND_MODEL_REFUSED, pb.PHASE_AGENT, "does not fit")


def test_waiting_on_the_model_is_not_the_agents_time(new_run, model):
    async def slow(call):
        await asyncio.sleep(3)
        return "hello"

    model.script = slow
    played = play(new_run(limits={"seconds": 2}))
    assert_scored(played, 1)
    assert played.ended.timing.model >= 3


def test_a_model_server_that_hangs_fails_the_episode(new_run, model):
    model.script = hang
    run = new_run(limits={"model_seconds": 1}, retries={"episode": 1})
    played = play(run)
    assert_failed(played, pb.FAILURE_KIND_MODEL, pb.PHASE_AGENT, "limits.model_seconds")
    assert [abandoned.spent_retry for abandoned in played.of("attempt_abandoned")] == [True]
    eventually(lambda: {call.dropped for call in model.calls} == {True})


def test_every_limit_but_the_context_is_finite_by_default():
    from rollmesh.coordinator.limits import effective_limits

    limited = {field.name for field, value in effective_limits().ListFields() if value < 10**7}
    assert limited == set(pb.Limits.DESCRIPTOR.fields_by_name) - {"context"}


def test_a_retry_waits_as_long_as_the_server_asks_and_adds_one_node(new_run, model):
    busy = Answer("Slow down.", status=429, headers={"Retry-After": "2"})
    model.script = lambda call: busy if len(model.calls) == 1 else "hello"
    played = play(new_run())
    (call,) = played.of("call")
    assert (call.retries, len(played.nodes)) == (1, 2) and call.seconds >= 2


def test_an_abandoned_attempt_gives_no_samples(new_run, model):
    model.script = lambda call: (
        Answer("Oops", status=500) if len(model.calls) == 2 else obedient(call)
    )
    run = new_run(retries={"call": 0}, **BASH)
    played = play(run, task(prompt="$ true\ndone"))
    assert_scored(played, 1)
    assert [event.attempt for event in played.events if event.HasField("node")] == [
        1,
        1,
        2,
        2,
        2,
        2,
    ]
    (sample,) = samples_of(run)
    assert (
        sample.logprobs[sample.mask].tolist() == model.calls[2].logprobs + model.calls[3].logprobs
    )


def test_only_the_chosen_kinds_of_failure_are_retried(new_run, model):
    model.script = lambda call: Answer("No such model", status=400)
    played = play(new_run())
    assert_failed(played, pb.FAILURE_KIND_MODEL_REFUSED, pb.PHASE_AGENT, "No such model")
    assert len(model.calls) == 1

    model.script = obedient
    played = play(new_run(harness=f"{HARNESSES}:Broken", retries={"kinds": ["harness"]}))
    assert_failed(played, pb.FAILURE_KIND_HARNESS, pb.PHASE_AGENT, "harnesses.py:")
    assert len(played.of("attempt_started")) == 3


@pytest.fixture
def absent():
    with FakeModel(obedient) as gone:
        pass
    return gone


def test_while_no_endpoint_answers_the_run_waits_and_spends_no_retries(new_run, absent):
    server = {"endpoints": [absent.url], "skip_check": True}
    run = new_run(engine="chat", model=server, retries={"call": 0, "episode": 0})
    run.submit([task()])
    assert "Waiting" in next(run.events(kinds=["notice"])).notice
    with FakeModel(obedient, port=absent.port):
        played = Played(list(run.events(until_idle=True)))
    assert_scored(played, 1)
    assert not played.of("attempt_abandoned")


def test_the_wait_for_an_endpoint_has_a_limit(new_run, absent):
    server = {"endpoints": [absent.url], "skip_check": True}
    played = play(new_run(engine="chat", model=server, limits={"outage_seconds": 0.5}))
    assert_failed(played, pb.FAILURE_KIND_OUTAGE, pb.PHASE_AGENT, "No model endpoint")


def test_a_long_outage_stops_the_feed_instead_of_failing_all_its_tasks(new_run, absent):
    server = {"endpoints": [absent.url], "skip_check": True}
    run = new_run(
        engine="chat", model=server, limits={"outage_seconds": 0.5}, feed={}, concurrency=2
    )
    assert len(list(run.groups(until_idle=True))) <= 4
    assert "No model endpoint" in run.state().feed.error


def test_a_feed_stops_when_everything_is_refused(new_run, model):
    model.script = lambda call: Answer("No", status=400)
    run = new_run(engine="chat", feed={})
    assert 256 <= len(list(run.groups(until_idle=True))) <= 256 + 2 * 64
    assert "in a row" in run.state().feed.error


def test_a_harness_that_never_asks_the_model_is_not_scored(new_run):
    played = play(new_run(harness=f"{HARNESSES}:Idle"))
    assert_failed(played, pb.FAILURE_KIND_HARNESS, pb.PHASE_AGENT, "without a reply")


def test_a_pause_does_not_count_as_an_outage(new_run, absent):
    server = {"endpoints": [absent.url], "skip_check": True}
    run = new_run(engine="chat", model=server, limits={"outage_seconds": 2})
    run.submit([task()])
    first = next(run.events(kinds=["notice"]))
    run.update(paused=True)
    time.sleep(2.5)
    run.update(paused=False)
    assert next(run.events(first.seq, kinds=["notice", "episode_ended"])).notice


@pytest.mark.parametrize("finish", ["content_filter", None])
def test_a_reply_that_the_server_cut_off_is_not_scored(new_run, model, finish):
    model.script = lambda call: Answer("hel", finish_reason=finish)
    played = play(new_run(engine="chat", retries={"call": 0, "episode": 0}))
    assert_failed(played, pb.FAILURE_KIND_MODEL, pb.PHASE_AGENT, "broke off")


def test_a_retry_goes_to_another_endpoint(new_run, model):
    with FakeModel(lambda call: Answer("Sick", status=500)) as sick:
        server = {"endpoints": [sick.url, model.url]}
        run = new_run(engine="chat", model=server, retries={"call": 1, "episode": 0})
        assert [ended.reward for ended in play(run, size=16).of("episode_ended")] == [1] * 16
    assert sick.calls


def test_episodes_move_to_an_endpoint_that_answers(new_run, model, absent):
    run = new_run(model={"endpoints": [absent.url, model.url]}, retries={"call": 0})
    assert [ended.reward for ended in play(run, size=8).of("episode_ended")] == [1] * 8


@pytest.mark.parametrize("fault", ["not a number", "crash"])
def test_a_failed_episode_stays_out_of_the_baseline(new_run, model, fault):
    replies = iter(["1", "0", fault])
    model.script = lambda call: next(replies)
    run = new_run(concurrency=1)
    play(run, task("Parrot"), size=3)
    (group,) = run.groups(until_idle=True)
    assert [(s.reward, s.advantage) for s in group.samples] == [(1, 0.5), (0, -0.5)]
    assert group.episodes[2].status == pb.STATUS_FAILED
    assert not group.episodes[2].HasField("reward")


@pytest.mark.parametrize(("replies", "size"), [(["0.7", "x"], 2), (["0.1"], 3)])
def test_one_scored_trace_or_equal_rewards_give_no_advantage(new_run, model, replies, size):
    said = itertools.cycle(replies)
    model.script = lambda call: next(said)
    run = new_run()
    play(run, task("Parrot"), size=size)
    assert {sample.advantage for sample in samples_of(run)} == {0}


@pytest.mark.parametrize(
    "prompt", ["x" * 140_000, "-rf --help", "a\0b"], ids=["long", "dash", "nul"]
)
@pytest.mark.parametrize("engine", ["vllm", "chat"])
def test_any_prompt_reaches_the_model(new_run, model, engine, prompt):
    assert_scored(play(new_run(engine=engine, **BASH), task(prompt=f"{prompt}\ndone")), 1)
    assert model.calls[0].prompt == f"{prompt}\ndone"


def test_cancelling_aborts_the_model_call_and_ends_each_episode_once(new_run, model):
    model.script = lambda call: "hello" if len(model.calls) == 1 else hang(call)
    run = new_run(concurrency=1)
    ids = run.submit([task()], group_size=3)
    eventually(lambda: len(model.calls) == 2)
    assert (run.cancel(ids), run.cancel(ids)) == (2, 0)
    statuses = [
        e.episode_ended.status for e in run.events(kinds=["episode_ended"], until_idle=True)
    ]
    assert statuses == [pb.STATUS_SCORED, pb.STATUS_CANCELLED, pb.STATUS_CANCELLED]
    eventually(lambda: model.calls[1].dropped)
    assert len(samples_of(run)) == 1
