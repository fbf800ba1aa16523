"""Promises 5 and 6 when a process is killed or frozen in the middle of a run."""

import asyncio
import itertools
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import Cluster, eventually, is_running
from tests.support.runs import BASH, Played, assert_scored, obedient, play, task

COPY = "$ cp given made\n$ true\ndone"


@pytest.fixture(scope="module")
def cluster():
    with Cluster({"coordinator": ["--lease-seconds=4"]}) as cluster:
        yield cluster


def check_log(events, episodes):
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    ended = [event for event in events if event.HasField("episode_ended")]
    assert len(ended) == len({event.episode_id for event in ended}) == episodes
    # No fault of ours became a reward, a failure or a spent retry.
    assert [e.episode_ended for e in ended if e.episode_ended.reward != 1] == []
    assert not any(event.attempt_abandoned.spent_retry for event in events)
    closed = Counter(
        (event.episode_id, event.attempt)
        for event in events
        if event.WhichOneof("kind") in ("attempt_abandoned", "episode_ended")
    )
    assert closed == Counter(
        (e.episode_id, e.attempt) for e in events if e.HasField("attempt_started")
    )


@pytest.mark.parametrize(
    "victim",
    ["coordinator", "runtime", "harness", "taskset", "harness worker", "taskset worker"],
)
def test_every_episode_ends_once_after_kill_9(cluster, new_run, model, victim):
    """Eight episodes finish, eight are held in mid-turn at the kill, and eight have not begun."""
    held, release = [], threading.Event()

    async def script(call):
        if call.turn == 1 and not call.prompt.startswith("early"):
            held.append(call)
            while not release.is_set():
                await asyncio.sleep(0.02)
        return obedient(call)

    model.script = script
    run = new_run(concurrency=8, **BASH)
    with ThreadPoolExecutor() as readers:
        events = readers.submit(lambda: read_until_groups_end(run, 6))
        groups = readers.submit(lambda: list(itertools.islice(run.groups(), 6)))
        try:
            run.submit([task("Workshop", f"early\n{COPY}")] * 2, group_size=4)
            run.submit([task("Workshop", COPY)] * 4, group_size=4)
            eventually(lambda: len(held) == 8 and run.state().counts.scored == 8)
            kill(cluster, victim)
        finally:
            release.set()
        events, groups = events.result(), groups.result()

    check_log(events, 24)
    assert any(event.HasField("attempt_abandoned") for event in events)
    assert events == list(run.events(until_idle=True))
    samples = [sample for group in groups for sample in group.samples]
    assert len(samples) == len({sample.episode_id for sample in samples}) == 24
    logged = [call.prompt_ids + call.sampled_ids for call in model.calls]
    assert all(sample.token_ids.tolist() in logged for sample in samples)


def read_until_groups_end(run, count):
    events = []
    for event in run.events():
        events.append(event)
        count -= event.HasField("group_ended")
        if not count:
            break
    return events


def kill(cluster, victim):
    service, _, worker = victim.partition(" ")
    workers = cluster.workers(service)
    if worker:
        for process in workers:
            process.kill()
        return
    cluster.kill(service)
    eventually(lambda: not any(is_running(process.pid) for process in workers))
    cluster.start(service)


@pytest.mark.parametrize("victim", ["scoring", "scoring worker"])
def test_only_scoring_is_repeated_after_kill_9_of_scoring(
    cluster, new_run, model, tmp_path, victim
):
    run = new_run()
    run.submit([task("Gated", gate=str(tmp_path))], group_size=4)
    eventually((tmp_path / "waiting").exists)
    kill(cluster, victim)
    (tmp_path / "open").touch()
    check_log(list(run.events(until_idle=True)), 4)
    assert len(model.calls) == 4


def test_a_reward_cannot_turn_a_lost_sandbox_into_a_zero(cluster, new_run, tmp_path):
    once = f"test -e {tmp_path}/seen || (touch {tmp_path}/seen; sleep 600)"
    run = new_run(runtime="subprocess")
    run.submit([task("Tested", command=once, swallow=True)])
    eventually((tmp_path / "seen").exists)
    kill(cluster, "runtime")
    check_log(list(run.events(until_idle=True)), 1)


def test_pause_version_feed_and_finished_episodes_outlive_the_coordinator(cluster, new_run, model):
    run = new_run(feed={"tasks": 10, "max_unacked_groups": 4})
    eventually(lambda: run.state().counts.ended_groups == 4)
    run.update(paused=True, policy_version=7)
    before = run.state()
    kill(cluster, "coordinator")
    assert run.state() == before

    run.update(paused=False)
    run.ack(before.last_seq)
    keys = []
    for group in run.groups(until_idle=True):
        keys.append(int(group.task_key))
        assert group.samples[0].sampled_spans[0].policy_version == (7 if keys[-1] >= 4 else 0)
        run.ack(group.seq)
    assert sorted(keys) == list(range(10)) and len(model.calls) == 10


def test_submitting_again_after_a_restart_changes_nothing(cluster, new_run, model):
    run = new_run()
    run.submit([task()], group_size=2, ids=["mine"])
    kill(cluster, "coordinator")
    run.submit([task()], group_size=2, ids=["mine"])
    check_log(list(run.events(until_idle=True)), 2)


def send(cluster, victim, number):
    service, _, worker = victim.partition(" ")
    for process in cluster.workers(service) if worker else [cluster.processes[service]]:
        process.send_signal(number)


def test_a_frozen_runtime_does_not_cost_a_reward_its_time(cluster, new_run, tmp_path):
    run = new_run(runtime="subprocess", limits={"scoring_seconds": 2})
    run.submit([task("Tested", command=f"touch {tmp_path}/seen; sleep 0.5")])
    eventually((tmp_path / "seen").exists)
    send(cluster, "runtime", signal.SIGSTOP)
    time.sleep(3)
    send(cluster, "runtime", signal.SIGCONT)
    check_log(list(run.events(until_idle=True)), 1)


@pytest.mark.parametrize("frozen", ["harness", "harness worker", "runtime"])
def test_a_frozen_service_does_not_use_up_the_agents_time(cluster, new_run, model, frozen):
    def script(call):
        if not call.turn:
            send(cluster, frozen, signal.SIGSTOP)
        return obedient(call)

    model.script = script
    run = new_run(limits={"seconds": 2.5}, **BASH)
    run.submit([task(prompt="$ true\ndone")])
    next(run.events(kinds=["call"]))
    time.sleep(4)
    send(cluster, frozen, signal.SIGCONT)
    assert_scored(Played(list(run.events(until_idle=True))), 1)


def test_work_waits_for_a_full_replica(new_run):
    flags = {name: ["--capacity=2"] for name in ("runtime", "harness", "scoring")}
    with Cluster(flags | {"taskset": ["--max-workers=1"]}) as small:
        config = new_run(**BASH).state().config
        model = {"name": "fake", "endpoints": list(config.model.endpoints)}
        for _ in range(2):  # each keeps a listing open, which must not use up the workers
            feed = {"max_unacked_groups": 1}
            next(
                small.client.create_run(taskset=config.taskset.id, model=model, feed=feed).groups()
            )
        run = small.client.create_run(taskset=config.taskset.id, model=model, **BASH)
        play(run, task(prompt="$ true\ndone"), size=12)
        events = list(run.events(until_idle=True))
    check_log(events, 12)
    assert not any(event.HasField("attempt_abandoned") for event in events)
