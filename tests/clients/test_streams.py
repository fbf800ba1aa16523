"""Breaks at exact places, from a scripted coordinator."""

import pytest
from grpc import StatusCode

from rollmesh import v1 as pb
from tests.clients.drivers import Failed
from tests.clients.scripted import HANG, cut_once

SEQ = 2**63 + 1


def state(policy_version=0, **config):
    return pb.GetRunResponse(run=pb.Run(config=config, policy_version=policy_version))


def samples(*parts):
    return pb.WatchResponse(samples=parts)


def events(*some):
    return pb.WatchResponse(events=some)


def end(seq, *versions, **marks):
    episodes = [pb.EpisodeResult(policy_version=version) for version in versions]
    return pb.Event(seq=seq, group_id=f"g{seq}", group_ended={"episodes": episodes, **marks})


def group(event, *whole):
    return pb.WatchResponse(samples=whole, events=[event])


def sent(server, kind):
    return [request for request in server.requests if isinstance(request, kind)]


@pytest.mark.parametrize("cut", [StatusCode.UNAVAILABLE, StatusCode.CANCELLED])
def test_a_half_received_group_is_dropped_and_read_again(connect, server, cut):
    short = pb.Sample(episode_id="short", token_ids=[9], advantage=0)
    head = pb.Sample(episode_id="long", reward=0.1, policy_version=SEQ, more=True)
    middle = pb.Sample(token_ids=[1, 2], logprobs=[-0.1, -0.2], kept={"sizes": [1]}, more=True)
    tail = pb.Sample(token_ids=[3], logprobs=[-0.3], kept={"sizes": [2], "token_ids": [4, 5, 6]})
    long = pb.Sample(episode_id="long", reward=0.1, policy_version=SEQ, token_ids=[1, 2, 3])
    long.MergeFrom(pb.Sample(logprobs=[-0.1, -0.2, -0.3]))
    long.kept.MergeFrom(pb.KeptSets(sizes=[1, 2], token_ids=[4, 5, 6]))
    first = end(SEQ, task_key="key", mix_name="mix", no_variance=True)
    second, third = end(SEQ + 2, incomplete=True), end(SEQ + 4, stale=True)
    server.script["GetRun"] = [cut, state()]
    server.script["Watch"] = [
        [group(first, short), samples(short, head), samples(middle), cut],
        [samples(short), cut],
        [samples(short, head), samples(middle, tail, short), events(second), events(third)],
    ]
    expected = [group(first, short), group(second, short, long, short), group(third)]
    assert connect(server.address).do("groups", after=1) == expected
    watches = sent(server, pb.WatchRequest)
    assert [(w.after, w.view) for w in watches] == [(n, pb.VIEW_SAMPLES) for n in (1, SEQ, SEQ)]


def test_a_connection_that_drops_inside_a_message_is_a_break(connect, server):
    part = pb.Sample(seat="x" * 200_000)
    whole = [samples(part), samples(part), events(end(1))]
    server.script = {"GetRun": [state()], "Watch": [whole, whole]}
    with cut_once(server.port, after_bytes=300_000) as address:
        assert connect(address).do("groups") == [group(end(1), part, part)]
    assert server.script["Watch"] == []


def test_events_go_on_from_the_last_and_a_broken_blob_is_read_again(connect, server):
    one, two, three = (pb.Event(seq=SEQ + n, notice=f"number {n}") for n in range(3))
    data = two.SerializeToString()
    front, back = pb.ReadBlobResponse(data=data[:5]), pb.ReadBlobResponse(data=data[5:])
    large = pb.Event(seq=two.seq, large={"sha256": "ab"})
    server.script["Watch"] = [[events(one, large), StatusCode.UNAVAILABLE], [events(three)]]
    server.script["ReadBlob"] = [[front, StatusCode.UNAVAILABLE], [front, back]]
    assert connect(server.address).do("events", kinds=["notice"]) == [one, two, three]
    again = pb.WatchRequest(after=two.seq, kinds=["notice"], view=pb.VIEW_EVENTS)
    assert server.requests[-1] == again


def test_a_groups_end_may_be_large(connect, server):
    sample, ended = pb.Sample(token_ids=[1]), end(7, 0, task_key="key")
    server.script = {
        "GetRun": [state()],
        "Watch": [[samples(sample), events(pb.Event(seq=7, large={"sha256": "ab"}))]],
        "ReadBlob": [[pb.ReadBlobResponse(data=ended.SerializeToString())]],
    }
    assert connect(server.address).do("groups") == [group(ended, sample)]


@pytest.mark.parametrize(("limit", "left"), [(3, 1), (None, None)])
def test_tasks_go_on_from_the_last(connect, server, limit, left):
    tasks = [pb.Task(key=key) for key in "abc"]
    server.script["ListTasks"] = [
        [pb.ListTasksResponse(tasks=tasks[:2]), StatusCode.UNAVAILABLE],
        [pb.ListTasksResponse(tasks=tasks[2:])],
    ]
    assert connect(server.address).do("tasks", offset=10, limit=limit, shuffle_seed=SEQ) == tasks
    assert server.requests[-1] == pb.ListTasksRequest(offset=12, limit=left, shuffle_seed=SEQ)


def test_a_broken_upload_starts_again(connect, server):
    task, blob = pb.Task(data_json="x" * (1 << 20)), pb.BlobRef(sha256="ab")
    server.script["WriteBlob"] = [StatusCode.UNAVAILABLE, pb.WriteBlobResponse(blob=blob)]
    server.script["Submit"] = [StatusCode.UNAVAILABLE, pb.SubmitResponse()]
    connect(server.address).do("submit", groups=[pb.Group(id="a", task=task, size=2)])
    assert sent(server, bytes) == [task.SerializeToString()] * 2
    assert server.requests[-1].groups == [pb.Group(id="a", task={"large": blob}, size=2)]


def test_staleness_is_checked_as_each_group_is_read(connect, server):
    sample, old = pb.Sample(token_ids=[1]), [SEQ + 1, None, SEQ]
    ends = [end(1, *old), end(2, *old), end(3, SEQ + 9), end(4, None)]
    versions = [0, SEQ + 1, SEQ + 2, SEQ + 2, SEQ + 2]
    server.script["GetRun"] = [state(version, max_staleness=1) for version in versions]
    server.script["Watch"] = [[group(event, sample) for event in ends]]
    expected = [group(event, sample) for event in ends]
    expected[1] = group(end(2, *old, stale=True))
    assert connect(server.address).do("groups") == expected


def test_a_refusal_in_mid_stream_is_not_tried_again(connect, server):
    server.script["GetRun"] = [state(max_staleness=0), StatusCode.NOT_FOUND]
    server.script["Watch"] = [[events(pb.Event(seq=1)), StatusCode.INTERNAL], [events(end(1))]]
    client = connect(server.address)
    for command, code in [("events", StatusCode.INTERNAL), ("groups", StatusCode.NOT_FOUND)]:
        with pytest.raises(Failed, match="as scripted") as refusal:
            client.do(command)
        assert refusal.value.code == code


def test_leaving_the_loop_ends_the_stream(connect, server):
    server.script = {"GetRun": [state()], "Watch": [[events(end(1)), events(end(2)), HANG]]}
    client = connect(server.address)
    assert client.do("groups", stop_after=1) == [group(end(1))]
    assert server.hung_up.wait(60) and client.process.poll() is None
    client.process.stdin.close()
    assert client.process.wait(60) == 0  # nothing that is left keeps it alive


@pytest.mark.parametrize(
    ("stop_by", "batch", "error"),
    [("cancel", 1, "aborted"), ("cancel", 2, "aborted"), ("close", 1, "clos")],
)
def test_cancelling_or_closing_ends_the_stream(connect, server, stop_by, batch, error):
    server.script["Watch"] = [[events(*[end(1), end(2)][:batch]), HANG]]
    client = connect(server.address)
    items = client.start("events", stop_after=1, stop_by=stop_by)
    assert next(items) == end(1)
    with pytest.raises(Failed, match=error):
        next(items)
    assert server.hung_up.wait(60) and client.process.poll() is None
    assert len(server.requests) == 1
