"""Whole episodes, through the stand-ins."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from rollmesh import v1 as pb
from rollmesh.testing.conformance.support import until
from tests.hosted.cloud import KEY, serving
from tests.hosted.support import ROOT, needs_machines, needs_modal, needs_prime, stood_in
from tests.support import cluster
from tests.support.runs import assert_scored, bash, play_all

pytestmark = [*needs_machines, pytest.mark.slow]

FIX = "sed -i 's/!= 0/!= 0 or year % 400 == 0/' solution.py"


@asynccontextmanager
async def in_a_thread(manager):
    """The cloud needs this thread's event loop."""
    entered = await asyncio.to_thread(manager.__enter__)
    try:
        yield entered
    finally:
        await asyncio.to_thread(manager.__exit__)


@pytest.mark.parametrize(
    "runtime", [pytest.param("modal", marks=needs_modal), pytest.param("prime", marks=needs_prime)]
)
async def test_a_quota_costs_nothing_and_a_preemption_costs_an_attempt(runtime, model, monkeypatch):
    monkeypatch.setattr(cluster, "ROLLMESH", stood_in(runtime))
    async with (
        serving() as cloud,
        in_a_thread(cluster.Cluster(env={**cloud.env, "PYTHONPATH": ROOT})) as services,
    ):

        def script(call):
            """The first sandbox holds its episode up until it is preempted."""
            holds_up = len(cloud.machines) == 1
            return "Done." if call.turn else bash("touch /here; sleep 999" if holds_up else FIX)

        def play():
            server = {"name": "fake", "engine": "chat", "endpoints": [model.url]}
            settings = {"taskset": "fix-the-bug", "harness": "bash", "model": server}
            run = services.client.create_run(runtime=runtime, **settings)
            return play_all(run, [task for task in run.tasks() if task.key == "is_leap"] * 2)

        cloud.quota, model.script = 1, script
        playing = asyncio.create_task(asyncio.to_thread(play))
        await until(lambda: cloud.machines and (cloud.machines[0].root / "here").exists(), "a turn")
        await until(lambda: cloud.calls.count("create") > 2, "the other episode to be refused")
        cloud.quota = None
        cloud.machines[0].end("preempted")
        episodes = await playing
        await until(lambda: not cloud.running, "every machine to be removed")

    for played in episodes:
        assert_scored(played, 1)
    (abandoned,) = (each for played in episodes for each in played.of("attempt_abandoned"))
    assert abandoned.failure.kind == pb.FAILURE_KIND_LOST
    assert "preempted" in abandoned.failure.message
    assert KEY not in str([played.events for played in episodes])
