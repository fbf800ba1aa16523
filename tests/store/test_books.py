"""The same on both stores."""

import io
import random

import pytest

from rollmesh import v1 as pb
from rollmesh.coordinator.store import blobs, retention
from rollmesh.coordinator.store.books import open_books
from rollmesh.coordinator.store.reader import Reader
from rollmesh.core.errors import NotFound, NotReady
from rollmesh.rpc.sizes import MAX_MESSAGE_BYTES
from tests.store.support import Holder, append, create_run, endings, submitted


def picture(data):
    return {"prompt": [pb.Message(images=[pb.Image(data=data)])]}


def prune(db, run, seq):
    with open_books(db, run) as books:
        books.acknowledge(seq)
    while not retention.prune_some(db, run, seq):
        pass


def rows_in(db):
    tables = ["runs", "events", "open_groups", "pruned_groups", "leases", "blobs", "blob_owners"]
    counts = {table: db.column(f"SELECT count(*) FROM {table}")[0] for table in tables}
    return {table: count for table, count in counts.items() if count}


def test_pages_fit_in_a_message_and_give_every_event_whole(db):
    sizes = [
        1,
        400_000,
        400_000,
        400_000,
        921_590,
        921_600,
        3_000_000,
        *[900_000] * 5,
        *[10] * 2500,
    ]
    run = append(db, create_run(db), *(pb.Event(notice="x" * size) for size in sizes))
    reader, after = Reader(db), 1
    while page := reader.page(run.id, after, run.last_seq, []):
        assert pb.WatchResponse(events=page).ByteSize() < MAX_MESSAGE_BYTES
        after = page[-1].seq
    assert after == run.last_seq
    read = [(event.seq, len(event.notice)) for event in reader.events(run.id, ["notice"])]
    assert read == list(enumerate(sizes, 2))


@pytest.mark.parametrize("size", [0, 1, blobs.PART_BYTES, 2 * blobs.PART_BYTES + 1])
def test_a_blob_comes_back_as_it_went_in(db, size):
    data = random.Random(size).randbytes(size)
    first, again = (blobs.put_file(db, blobs.Owner(), io.BytesIO(data)) for _ in range(2))
    assert first == again and first.size == size
    assert Reader(db).read_blob(first.sha256) == data


def test_a_transaction_that_fails_leaves_nothing(db):
    run = create_run(db)
    with pytest.raises(ZeroDivisionError), open_books(db, run) as books:
        books.log(notice="never")
        raise ZeroDivisionError
    assert append(db, run, pb.Event(notice="later")).last_seq == 2
    assert [event.notice for event in Reader(db).events(run.id, ["notice"])] == ["later"]


@pytest.mark.parametrize("id", ["a\0b", "'; DROP TABLE runs; --", "%s ?"])
def test_an_id_is_only_text(db, id):
    run, reader = create_run(db), Reader(db)
    with pytest.raises(NotFound):
        reader.run(id)
    assert reader.unknown_groups(run.id, [id]) == [id]


def test_groups_are_claimed_in_order_and_only_a_little_ahead(db):
    run = append(db, create_run(db, concurrency=2), *(submitted(f"g{n}") for n in range(9, 0, -1)))
    holder = Holder(db, run, "a")
    holder.commit()
    assert (holder.groups, holder.slots) == (["g9", "g8", "g7", "g6"], 2)
    holder.commit(["g8"])
    assert holder.groups == ["g9", "g7", "g6", "g5"]


def test_a_commit_that_is_sent_again_logs_nothing_twice(db):
    run = append(db, create_run(db), submitted("one"), submitted("two"))
    holder = Holder(db, run, "a")
    holder.commit()
    holder.commit(["one"], hears_back=False)
    assert holder.commit(["one"]).run.counts.scored == 1
    holder.commit()
    assert holder.groups == ["two"]


def test_pruning_takes_whole_groups_and_only_the_blobs_that_were_theirs_alone(db, monkeypatch):
    monkeypatch.setattr(retention, "GROUPS_AT_A_TIME", 1)
    run, other, reader = create_run(db), create_run(db), Reader(db)
    append(db, other, submitted("far", **picture(b"other run's")))
    append(db, run, submitted("late", **picture(b"shared")), submitted("a", **picture(b"shared")))
    append(db, run, submitted("b", **picture(b"own")), submitted("c", **picture(b"other run's")))
    seq = append(db, run, *endings("a"), *endings("b"), *endings("c")).last_seq
    append(db, run, *endings("late"))
    with pytest.raises(NotReady, match="acknowledged"):
        retention.prune_some(db, run, seq)
    prune(db, run, seq)
    assert [event.group_id for event in reader.events(run.id)] == ["late"] * 3
    assert sorted(db.column("SELECT data FROM blobs")) == [b"other run's", b"shared"]
    assert (reader.run(run.id).pruned_seq, reader.run(run.id).counts.scored) == (seq, 4)
    assert reader.submissions(run.id, ["a", "new"]) == {"a": None}


def test_an_upload_that_nothing_uses_goes_after_a_week(db, monkeypatch):
    run = create_run(db)
    blobs.put_file(db, blobs.Owner(), io.BytesIO(b"upload"))
    prune(db, run, 1)
    assert rows_in(db)["blobs"] == 1
    monkeypatch.setattr(retention, "UPLOAD_SECONDS", 0)
    prune(db, run, append(db, run, pb.Event(notice="later")).last_seq)
    assert "blobs" not in rows_in(db)


def test_a_deleted_run_leaves_no_row(db):
    run = append(
        db, create_run(db), submitted("g", **picture(b"own")), pb.Event(notice="x" * 2**20)
    )
    holder = Holder(db, run, "a")
    holder.commit()
    with pytest.raises(NotReady, match="Cancel"):
        retention.delete_some(db, run)
    holder.commit(["g"])
    assert retention.delete_some(db, run)
    assert rows_in(db) == {}
    with pytest.raises(NotFound):
        holder.commit()
