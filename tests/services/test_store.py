import asyncio
import sqlite3
from contextlib import closing

import pytest

from rollmesh import v1 as pb
from rollmesh.coordinator.log import open_log
from rollmesh.coordinator.store import FILE_NAME, Reader, Writer
from rollmesh.core.errors import InputError, Unavailable


def test_a_store_has_one_writer(tmp_path):
    with closing(Writer(tmp_path)), pytest.raises(InputError, match="Another rollmesh process"):
        Writer(tmp_path)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [("user_version = 2", "has format 2"), ("application_id = 1", "not a rollmesh store")],
)
def test_a_store_of_another_format_is_refused_and_left_alone(tmp_path, change, complaint):
    Writer(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as db:
        db.execute(f"PRAGMA {change}")
    before = (tmp_path / FILE_NAME).read_bytes()
    for opener in (Reader, Writer):
        with pytest.raises(InputError, match=complaint):
            opener(tmp_path)
    assert (tmp_path / FILE_NAME).read_bytes() == before


async def test_while_the_disk_is_full_nothing_is_shown_and_nothing_is_lost(tmp_path):
    run = pb.Run(id="r")
    async with open_log(tmp_path) as log:
        log.append(run, pb.Event(notice="first"))
        await log.flush()
        log._writer._db.execute("PRAGMA max_page_count = 1")
        log.append(run, pb.Event(notice="x" * 100_000))
        with pytest.raises(Unavailable, match="full"):
            await log.flush()
        log.append(run, pb.Event(notice="last"))
        assert log.reader.run("r").last_seq == 1
        log._writer._db.execute("PRAGMA max_page_count = 1000")
        await asyncio.wait_for(log.room(), 30)
        assert [(e.seq, len(e.notice)) for e in log.reader.events("r")] == [
            (1, 5),
            (2, 100_000),
            (3, 4),
        ]
