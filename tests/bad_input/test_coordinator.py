"""The coordinator's RPCs that leave no work behind. The others are in test_stored.py."""

import pytest

from rollmesh import v1 as pb
from tests.bad_input.lab import TASKS, rpcs_of
from tests.bad_input.mutants import mutants
from tests.bad_input.verdicts import in_parallel
from tests.support.runs import assert_scored, play, task

pytestmark = pytest.mark.usefixtures("bystanders")

ELSEWHERE = ("CreateRun", "UpdateRun", "Submit", "ListRuns")


def valid_requests(lab, run):
    (group,) = run.groups(until_idle=True)
    run.ack(group.seq)
    blob = lab.call("WriteBlob", pb.WriteBlobRequest(data=b"kept"))[0].blob
    return {
        "GetRun": pb.GetRunRequest(run_id=run.id),
        "ListTasks": pb.ListTasksRequest(run_id=run.id, split=pb.SPLIT_EVAL, limit=1),
        "Cancel": pb.CancelRequest(run_id=run.id, group_ids=[group.id]),
        "Watch": pb.WatchRequest(run_id=run.id, after=1, kinds=["node"], until_idle=True),
        "ListEvents": pb.ListEventsRequest(run_id=run.id, after=1, kinds=["node"]),
        "Ack": pb.AckRequest(run_id=run.id, seq=1),
        "Prune": pb.PruneRequest(run_id=run.id, seq=1),
        "DeleteRun": pb.DeleteRunRequest(run_id=f"{run.id}-gone"),
        "ReadBlob": pb.ReadBlobRequest(sha256=blob.sha256),
        "WriteBlob": pb.WriteBlobRequest(data=b"kept"),
        "Rescore": pb.RescoreRequest(
            run_id=run.id,
            taskset=TASKS,
            runtime={"id": "subprocess"},
            judge={"name": "fake", "endpoints": [lab.model.url]},
            rewards={"replied": {"weight": 2}},
            metrics={"extra": {"function": f"{TASKS}:extra"}},
        ),
    }


@pytest.mark.parametrize("rpc", [rpc for rpc in rpcs_of("coordinator") if rpc not in ELSEWHERE])
def test_every_field(lab, cases_of, rpc):
    play(run := lab.new_run(), task("Plain"))
    valid = valid_requests(lab, run)[rpc]
    lab.call(rpc, valid)
    cases = cases_of(rpc, mutants(valid))
    each = map if rpc == "Rescore" else in_parallel  # a run has one rescoring at a time
    cases.check(each(lambda mutant: lab.outcome(rpc, mutant.request), cases.chosen))
    assert_scored(play(run, task("Plain")), 1)
