"""A store that cannot be written to."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest

from benchmarks.postgres import Postgres
from rollmesh import v1 as pb
from rollmesh.coordinator.log import open_log
from rollmesh.coordinator.run import Run
from rollmesh.core.errors import Unavailable
from tests.store.support import assert_sound, create_run
from tests.support.cluster import Cluster, eventually
from tests.support.postgres import needs_postgres
from tests.support.runs import TASKS, task


async def test_while_the_disk_is_full_nothing_is_shown_and_nothing_is_lost(tmp_path):
    async with open_log(tmp_path) as log:
        run = Run(log, SimpleNamespace(), await log.write(create_run))
        run.ledger.notice("first")
        await run.outbox.flush()
        await log.write(lambda db: db.run("PRAGMA max_page_count = 1"))
        run.ledger.notice("x" * 100_000)
        with pytest.raises(Unavailable, match="full"):
            await run.outbox.flush()
        run.ledger.notice("last")
        assert log.reader.run(run.state.id).last_seq == 2
        await log.write(lambda db: db.run("PRAGMA max_page_count = 1000"))
        await asyncio.wait_for(run.outbox.room(), 30)
        notices = log.reader.events(run.state.id, ["notice"])
        assert [(e.seq, len(e.notice)) for e in notices] == [(2, 5), (3, 100_000), (4, 4)]
        await run.close()


@needs_postgres
def test_a_run_and_its_reader_outlast_a_crash_of_postgresql(model):
    with closing(Postgres()) as server, Cluster(store=server.new_database()) as cluster:
        run = cluster.client.create_run(
            taskset=TASKS, model={"endpoints": [model.url]}, concurrency=4
        )
        run.submit([task()] * 100, 2)
        stream = run.events(until_idle=True)
        events = [next(stream)]
        eventually(lambda: run.state().counts.scored)
        server.crash()
        assert len(model.calls) < 200
        server.start()
        events += stream
        assert_sound(events, 200)
        assert {e.episode_ended.status for e in events if e.HasField("episode_ended")} == {
            pb.STATUS_SCORED
        }
