"""Weights that change while a run goes on: pauses, the prefix cache, and staleness."""

import asyncio
import threading

import pytest

from rollmesh import v1 as pb
from rollmesh.testing import Answer
from rollmesh_client import InputError
from tests.support.cluster import Cluster, eventually
from tests.support.runs import BASH, TASKS, assert_scored, obedient, play, task

TWO_TURNS = "$ true\ndone"


def held_until(event, when=lambda call: True):
    async def script(call):
        while when(call) and not event.is_set():
            await asyncio.sleep(0.01)
        return obedient(call)

    return script


def salts(model):
    return [call.body["cache_salt"] for call in model.calls]


def test_the_cache_salt_is_constant_in_an_episode_and_differs_between_starting_versions(
    new_run, model
):
    def script(call):
        run.update(policy_version=run.state().policy_version + 1)
        return obedient(call)

    model.script, run = script, new_run(**BASH)
    play(run, task(prompt=TWO_TURNS))
    play(run, task(prompt=TWO_TURNS))
    play(new_run())
    first, again, second, second_again, other_run = salts(model)
    assert (first, second) == (again, second_again)
    assert len({first, second, other_run}) == 3


def test_an_episode_whose_first_request_met_a_pause_belongs_to_the_new_weights(new_run, model):
    def script(call):
        if len(model.calls) > 1:
            return obedient(call)
        run.update(paused=True)
        return Answer("Paused.", status=503)

    model.script, run = script, new_run(max_staleness=0, retries={"call": 0, "episode": 0})
    run.submit([task()])
    eventually(lambda: run.state().paused)
    with pytest.raises(AssertionError):  # time for the refusal to come back
        eventually(lambda: len(model.calls) > 1, seconds=0.5)
    run.update(paused=False, policy_version=1)
    (group,) = run.groups(until_idle=True)
    assert [sample.policy_version for sample in group.samples] == [1]
    play(run)
    refused, repeated, later = salts(model)
    assert refused != repeated == later


@pytest.mark.parametrize("fault", ["refuses late", "freezes"])
def test_a_request_that_an_update_spoils_spends_no_retry(new_run, model, fault):
    async def script(call):
        if len(model.calls) > 1:
            return obedient(call)
        run.update(paused=True)
        run.update(paused=False, policy_version=1)
        await asyncio.sleep(3600 if fault == "freezes" else 0)
        return Answer("Paused.", status=503)

    model.script = script
    run = new_run(retries={"call": 0, "episode": 0}, limits={"model_seconds": 3})
    played = play(run)
    assert_scored(played, 1)
    assert played.of("call")[0].versions[0].policy_version == 1


def test_a_group_that_falls_too_far_behind_is_cancelled_as_stale(new_run, model):
    model.script = held_until(threading.Event(), lambda call: call is not model.calls[0])
    run = new_run(max_staleness=1, concurrency=1)
    run.submit([task(), task()], group_size=3, ids=["old", "waiting"])
    eventually(lambda: len(model.calls) == 2)
    assert run.update(policy_version=1).counts.cancelled == 0
    model.script = obedient
    counts = run.update(policy_version=2).counts
    assert (counts.cancelled, counts.stale_groups) == (2, 1)
    eventually(lambda: model.calls[1].dropped)

    old, waiting = run.groups(until_idle=True)
    assert (old.stale, old.samples) == (True, [])
    assert [each.status for each in old.episodes] == [pb.STATUS_SCORED, *[pb.STATUS_CANCELLED] * 2]
    assert (waiting.stale, len(waiting.samples)) == (False, 3)  # it had sampled nothing yet
    ends = run.events(kinds=["episode_ended"], until_idle=True)
    assert [end.episode_ended.stale for end in ends] == [False, True, True, False, False, False]


def test_a_first_reply_that_is_still_being_written_can_be_stale(new_run, model):
    model.script, run = held_until(threading.Event()), new_run(max_staleness=0)
    run.submit([task()])
    eventually(lambda: model.calls)
    assert run.update(policy_version=1).counts.stale_groups == 1


def test_an_abandoned_attempt_does_not_age_its_group(new_run, model):
    release = threading.Event()

    async def script(call):
        if len(model.calls) == 2:
            run.update(policy_version=1)
            return Answer("Broken.", status=500)
        return await held_until(release, lambda call: len(model.calls) > 2)(call)

    model.script, run = script, new_run(max_staleness=1, retries={"call": 0}, **BASH)
    run.submit([task(prompt=TWO_TURNS)])
    eventually(lambda: len(model.calls) == 3)
    run.update(policy_version=2)
    release.set()
    (group,) = run.groups(until_idle=True)
    assert [sample.policy_version for sample in group.samples] == [1]


def test_the_client_finds_a_group_that_grew_stale_while_it_waited_to_be_read(new_run):
    run = new_run(max_staleness=2)
    play(run)
    run.update(policy_version=1)
    play(run)
    stream = run.groups(until_idle=True)
    run.update(policy_version=3)
    assert [(group.stale, len(group.samples)) for group in stream] == [(True, 0), (False, 1)]


def test_the_age_of_a_finished_episode_outlives_the_coordinator(model, tokenizers):
    model.script = held_until(threading.Event(), lambda call: call is not model.calls[0])
    server = {"engine": "vllm", "endpoints": [model.url], "tokenizer": str(tokenizers["stable"])}
    # On PostgreSQL, the last update waits for the dead coordinator's lease.
    with Cluster({"coordinator": ["--lease-seconds=5"]}) as cluster:
        run = cluster.client.create_run(taskset=TASKS, model=server, max_staleness=1, concurrency=1)
        run.submit([task()], group_size=2)
        eventually(lambda: run.state().counts.scored)
        run.update(policy_version=1, paused=True)
        cluster.kill("coordinator")
        cluster.start("coordinator")
        run.update(policy_version=2)
        eventually(lambda: run.state().counts.stale_groups == 1)


def test_the_version_never_goes_back(new_run):
    run = new_run()
    run.update(policy_version=5)
    with pytest.raises(InputError, match="is 5 and cannot go back to 3"):
        run.update(policy_version=3, paused=True)
    state = run.update(policy_version=5)
    assert (state.policy_version, state.paused) == (5, False)


def test_an_aborted_reply_keeps_its_tokens_when_the_rest_does_not_fit(new_run, model):
    overflow = Answer("The prompt is longer than the maximum model length.", status=400)
    pieces = iter([Answer(ids=[70, 71], finish_reason="abort"), overflow])
    model.script = lambda call: next(pieces)
    assert_scored(played := play(new_run()), 0, "reply_limit")
    assert played.nodes[-1].token_ids[-2:] == [70, 71]
