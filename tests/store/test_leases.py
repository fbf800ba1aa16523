"""Several holders of one run, with no process between the test and PostgreSQL."""

from collections import Counter
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollmesh.coordinator.store import open_database
from rollmesh.coordinator.store.books import open_books
from rollmesh.coordinator.store.database import StoreFailed
from rollmesh.coordinator.store.reader import Reader
from tests.store.support import Holder, append, create_run, submitted
from tests.support.postgres import shared_server

EXPIRED = -1


@pytest.fixture
def location():
    return shared_server().new_database()


def with_groups(db, run, count):
    return append(db, run, *(submitted(f"g{n}") for n in range(count)))


def test_a_holder_that_wakes_too_late_ends_nothing(db):
    run = with_groups(db, create_run(db), 1)
    frozen, other = Holder(db, run, "a"), Holder(db, run, "b")
    frozen.commit(seconds=EXPIRED)
    other.commit()
    assert frozen.groups == other.groups == ["g0"]
    assert frozen.commit(["g0"]).run.counts.scored == 0
    assert other.commit(["g0"]).run.counts.scored == 1


@pytest.mark.parametrize(("count", "held"), [(12, 4), (100, 8)])
def test_a_batch_is_split_evenly_among_those_that_wait_for_it(db, count, held):
    run = create_run(db, concurrency=12)
    holders = [Holder(db, run, name) for name in "abc"]
    for holder in holders:
        holder.commit()
    with_groups(db, run, count)
    for holder in holders:
        holder.commit()
    assert [(len(each.groups), each.slots) for each in holders] == [(held, 4)] * 3


def test_a_newcomer_gets_its_half_of_the_concurrency(db):
    run = with_groups(db, create_run(db, concurrency=8), 100)
    old, new = Holder(db, run, "a"), Holder(db, run, "b")
    slots = []
    for holder in (old, new, old, new, old, new):
        holder.commit()
        slots.append((old.slots, new.slots))
    assert slots == [(8, 0), (8, 0), (4, 0), (4, 0), (4, 0), (4, 4)]


@settings(max_examples=25)
@given(
    concurrency=st.integers(1, 7),
    steps=st.lists(
        st.tuples(st.integers(0, 2), st.sampled_from(["work", "work", "freeze", "deaf", "seize"])),
        min_size=10,
        max_size=30,
    ),
)
def test_whatever_happens_each_group_ends_once_within_the_concurrency(db, concurrency, steps):
    run = with_groups(db, create_run(db, concurrency), 20)
    holders = [Holder(db, run, name) for name in "abc"]
    for index, step in steps:
        holder = holders[index]
        holder.commit(
            holder.groups[:1],
            seconds=EXPIRED if step == "freeze" else 60,
            hears_back=step != "deaf",
            changes=[lambda _, lease: lease.seize(["g5", "g9"], 99)] * (step == "seize"),
        )
        assert sum(db.column("SELECT slots FROM leases WHERE run = ?", run.id)) <= concurrency
    for holder in holders * 25:
        if holder.commit(holder.groups).run.counts.ended_groups == 20:
            break
    ends = Counter(event.group_id for event in Reader(db).events(run.id, ["group_ended"]))
    assert ends == {f"g{n}": 1 for n in range(20)}


def test_a_transaction_that_stalls_is_rolled_back_by_another_coordinator(db, location):
    run = create_run(db)
    with closing(open_database(location, writing=True)) as frozen:
        with pytest.raises(StoreFailed), open_books(frozen, run) as books:
            books.log(notice="never")
            db.interrupt_stalled(60)
            books.log(notice="not yet stalled")
            db.interrupt_stalled(0)
            assert with_groups(db, run, 1).last_seq == 2
        assert books.run.last_seq == 3
        assert Reader(frozen).run(run.id).last_seq == 2
