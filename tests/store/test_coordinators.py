"""Two coordinators, each a process, on a real PostgreSQL."""

import asyncio
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import NotFound, NotReady
from rollmesh_client import Client
from tests.store.support import assert_sound
from tests.support.cluster import Cluster, eventually
from tests.support.postgres import shared_server
from tests.support.runs import TASKS, task

A, B = "coordinator", "coordinator-b"


@contextmanager
def two_coordinators(lease_seconds):
    flags = {"coordinator": [f"--lease-seconds={lease_seconds}"]}
    # Each sends its own name as the model's key, by which the model tells them apart.
    with Cluster(flags, {"OPENAI_API_KEY": A}, shared_server().new_database()) as cluster:
        cluster.env["OPENAI_API_KEY"] = B
        cluster.start(B)
        with Client(cluster.address(B), reconnect_seconds=60) as cluster.other:
            yield cluster


@pytest.fixture(scope="module")
def cluster(private_token):
    with two_coordinators(lease_seconds=60) as cluster:
        yield cluster


def caller(call):
    return call.headers["Authorization"].removeprefix("Bearer ")


class Gate:
    """A script that holds each call until `allowed` passes its number."""

    def __init__(self, allowed=0):
        self.allowed, self.calls, self.waiting, self.most_at_once = allowed, [], 0, 0

    async def __call__(self, call):
        self.calls.append(call)
        number, self.waiting = len(self.calls), self.waiting + 1
        self.most_at_once = max(self.most_at_once, self.waiting)
        try:
            while number > self.allowed:
                await asyncio.sleep(0.01)
        finally:
            self.waiting -= 1
        return "hello"

    def open(self):
        self.allowed = float("inf")


@pytest.fixture
def gate(model):
    model.script = gate = Gate()
    yield gate
    gate.open()


def on_both(cluster, new_run, **settings):
    """The run as each coordinator serves it, once both work on it."""
    run = new_run(**settings)
    other = cluster.other.run(run.id)
    run.update(paused=True)
    other.cancel(other.submit([task()]))
    run.update(paused=False)
    return run, other


def test_either_takes_any_call_and_both_do_the_work(cluster, new_run, gate):
    run, other = on_both(cluster, new_run, concurrency=8)
    gate.calls.clear()
    ids = run.submit([task()] * 20, 2)
    other.submit([task()] * 20, 2, ids)
    eventually(lambda: gate.waiting == 8 and {caller(call) for call in gate.calls} == {A, B})
    assert other.cancel(ids[:10]) == 20
    assert run.state().counts.cancelled == 21
    gate.open()
    events = list(other.events(until_idle=True))
    assert events == list(run.events(until_idle=True))
    assert_sound(events, 41)
    assert run.state().counts.scored == 20


def test_two_cancels_at_once_count_each_episode_once(cluster, new_run):
    run, other = on_both(cluster, new_run, concurrency=2)
    run.update(paused=True)
    run.submit([task()] * 500)
    with ThreadPoolExecutor() as threads:
        assert sum(threads.map(lambda each: each.cancel_all(), (run, other))) == 500
    assert_sound(list(run.events(until_idle=True)), 501)


def test_the_concurrency_holds_for_both_together(cluster, new_run, model):
    at_once, most, callers = 0, 0, set()

    async def slowly(call):
        nonlocal at_once, most
        callers.add(caller(call))
        most = max(most, at_once := at_once + 1)
        await asyncio.sleep(0.05)
        at_once -= 1
        return "4"

    model.script = slowly
    run = new_run(taskset="arithmetic", concurrency=5, feed={"tasks": 10**6, "repeat": True})
    eventually(lambda: callers == {A, B} and run.state().counts.scored > 100)
    assert most == 5
    cluster.other.run(run.id).cancel_all()
    events = list(run.events(until_idle=True))
    assert_sound(events, run.state().counts.episodes)
    fed = [event.group_id for event in events if event.HasField("group_submitted")]
    assert fed == [f"feed-{n}" for n in range(len(fed))]


def test_an_update_returns_only_once_the_other_follows_it(cluster, new_run, gate):
    run, _ = on_both(cluster, new_run, concurrency=4, max_staleness=0)
    run.submit([task()] * 4)
    eventually(lambda: gate.waiting == 4)
    cluster.processes[B].send_signal(signal.SIGSTOP)
    try:
        updating = threading.Thread(target=run.update, kwargs={"policy_version": 1})
        updating.start()
        updating.join(1)
        assert updating.is_alive()
    finally:
        cluster.processes[B].send_signal(signal.SIGCONT)
    updating.join()
    assert run.state().counts.stale_groups == 4


def test_one_rescoring_at_a_time_and_a_deletion_reach_both(cluster, new_run, tmp_path):
    (tmp_path / "held.py").write_text(HELD)
    run = cluster.client.create_run(
        taskset=str(tmp_path / "held.py"), model={"engine": "idle"}, feed={}
    )
    other = cluster.other.run(run.id)
    list(other.groups(until_idle=True))
    (tmp_path / "hold").touch()
    rescoring = threading.Thread(target=lambda: list(run.rescore()))
    rescoring.start()
    eventually((tmp_path / "held").exists)
    for action in (lambda: list(other.rescore()), other.delete):
        with pytest.raises(NotReady, match="being rescored"):
            action()
    (tmp_path / "hold").unlink()
    rescoring.join()
    assert len(list(other.rescore())) == 2 and run.state().rescorings == 2
    other.delete()
    with pytest.raises(NotFound):
        run.ack(0)


HELD = """
import pathlib, time
import rollmesh as rm
class Held(rm.Task):
    @rm.reward
    def one(self, trace):
        while pathlib.Path(__file__).with_name("hold").exists():
            pathlib.Path(__file__).with_name("held").touch()
            time.sleep(0.02)
        return 1
@rm.taskset
def held(): yield Held(prompt="?")
"""


def test_a_coordinator_that_drains_finishes_what_it_began_and_hands_over_the_rest(model, gate):
    with two_coordinators(lease_seconds=600) as cluster:
        server = {"endpoints": [model.url]}
        run = cluster.client.create_run(taskset=TASKS, model=server, concurrency=4)
        cluster.other.run(run.id).submit([task()] * 30)
        eventually(lambda: B in map(caller, gate.calls))
        cluster.processes[B].terminate()
        gate.open()
        assert cluster.processes[B].wait(60) == 0
        events = list(run.events(until_idle=True))
        assert_sound(events, 30)
        assert not any(event.HasField("attempt_abandoned") for event in events)


def test_2000_episodes_end_once_though_one_is_killed_and_the_other_frozen(model, tokenizers, gate):
    def let_pass(count):
        """And then waits until each of the two has calls in flight."""
        gate.allowed = len(gate.calls) + count
        while set(map(caller, eventually(lambda: gate.calls[gate.allowed :]))) != {A, B}:
            time.sleep(0.05)
            gate.allowed += 1

    def abandoned():
        return sum(event.HasField("attempt_abandoned") for event in list(events))

    with two_coordinators(lease_seconds=4) as cluster:
        server = {
            "engine": "vllm",
            "endpoints": [model.url],
            "tokenizer": str(tokenizers["stable"]),
        }
        feed = {"tasks": 500, "group_size": 4, "repeat": True}
        run = cluster.client.create_run(
            taskset="arithmetic", model=server, concurrency=32, feed=feed
        )
        events, groups = [], []
        readers = [
            threading.Thread(target=kept.extend, args=[stream], daemon=True)
            for kept, stream in [
                (events, run.events(until_idle=True)),
                (groups, cluster.other.run(run.id).groups(until_idle=True)),
            ]
        ]
        for reader in readers:
            reader.start()

        let_pass(400)
        cluster.kill(A)
        gate.allowed += 200
        cluster.env["OPENAI_API_KEY"] = A
        cluster.start(A)
        eventually(abandoned)

        let_pass(400)
        after_the_kill = abandoned()
        cluster.processes[B].send_signal(signal.SIGSTOP)
        gate.allowed += 300  # so B wakes to the replies for episodes that are no longer its own
        eventually(lambda: abandoned() > after_the_kill)
        cluster.processes[B].send_signal(signal.SIGCONT)

        let_pass(100)
        gate.open()
        for reader in readers:
            reader.join()
        assert_sound(events, 2000)
        assert run.state().counts == pb.Counts(
            groups=500, ended_groups=500, episodes=2000, scored=2000
        )
        assert [group.seq for group in groups] == [
            e.seq for e in events if e.HasField("group_ended")
        ]
        assert len({s.episode_id for group in groups for s in group.samples}) == 2000
        assert sum(len(group.samples) for group in groups) == 2000
