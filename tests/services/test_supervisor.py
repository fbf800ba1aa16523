import asyncio
import signal
import sys

import psutil
import pytest

from rollmesh import v1 as pb
from rollmesh.core.background import running
from rollmesh.workers.supervisor import Job, Placement, Pool, Supervisor


async def test_a_worker_that_freezes_outside_any_deadline_is_killed():
    supervisor = Supervisor("rollmesh.scoring.worker", Pool(frozen_seconds=2))
    before, ended = set(psutil.Process().children()), asyncio.Future()
    async with running(supervisor.run()):
        while not (workers := set(psutil.Process().children()) - before):
            await asyncio.sleep(0.01)
        (worker,) = workers
        worker.send_signal(signal.SIGSTOP)
        supervisor.open(Job(print, ended.set_result, Placement.SHARED, on_trial=False), b"")
        assert (await ended).kind == pb.FAILURE_KIND_LOST
    assert supervisor.stalled_seconds > 0 and not worker.is_running()


@pytest.mark.skipif(sys.platform != "linux", reason="needs real-time signals")
async def test_a_worker_that_dies_of_a_signal_with_no_name_takes_only_its_own_job():
    supervisor, number = Supervisor("rollmesh.scoring.worker", Pool()), signal.SIGRTMIN + 1
    before, ended = set(psutil.Process().children()), asyncio.Future()
    async with running(supervisor.run()):
        while not (workers := set(psutil.Process().children()) - before):
            await asyncio.sleep(0.01)
        (worker,) = workers
        worker.send_signal(number)
        supervisor.open(Job(print, ended.set_result, Placement.SHARED, on_trial=False), b"")
        assert str(await ended) == f"A worker got signal {number}."
