"""Through a coordinator, on whichever store the tests were given."""

import pytest

from rollmesh.core.errors import NotFound, NotReady, OutOfRange
from tests.support.cluster import rollmesh
from tests.support.runs import play, task


def test_what_was_acknowledged_can_be_pruned_and_the_rest_is_as_before(cluster, new_run):
    run = new_run()
    run.submit([task(prompt=f"say {n}") for n in range(6)], 2, ids := list("abcdef"))
    groups = list(run.groups(until_idle=True))
    with pytest.raises(NotReady, match="acknowledged"):
        run.prune(groups[3].seq)
    run.ack(seq := groups[3].seq)
    assert run.prune().pruned_seq == seq
    for view in (run.events, run.groups):
        with pytest.raises(OutOfRange, match=f"pruned up to {seq}"):
            next(view(seq - 1))

    def tokens(groups):
        return [[sample.token_ids.tolist() for sample in group.samples] for group in groups]

    assert tokens(run.groups(seq, until_idle=True)) == tokens(groups[4:])
    last = run.state().last_seq
    assert [event.seq for event in run.events(seq, until_idle=True)] == [*range(seq + 1, last + 1)]
    run.submit([task(prompt=f"say {n}") for n in range(6)], 2, ids)
    assert run.cancel(ids) == 0 and run.state().last_seq == last
    exported = rollmesh("export", cluster.store, "--run", run.id)
    assert len(exported.stdout.splitlines()) == 4 and "pruned" in exported.stderr


def test_a_deleted_run_is_gone_for_its_readers_and_its_id_is_free(cluster, new_run):
    run = new_run(run_id="short-lived")
    run.update(paused=True)
    run.submit([task()])
    with pytest.raises(NotReady, match="Cancel all"):
        run.delete()
    run.cancel_all()
    watching = run.events(kinds=["group_ended"])
    next(watching)
    run.delete()
    run.delete()
    for action in (run.state, lambda: next(watching), lambda: run.submit([task()])):
        with pytest.raises(NotFound):
            action()
    again = new_run(run_id="short-lived", concurrency=3)
    assert play(again).ended.HasField("reward") and again.state().counts.groups == 1
