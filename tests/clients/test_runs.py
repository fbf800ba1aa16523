"""The Go and TypeScript clients against the real services."""

import asyncio
import os
import socket
import subprocess
import threading
from contextlib import chdir

import grpc
import pytest

from rollmesh import v1 as pb
from rollmesh.rpc.connect import Address, make_stub, open_blocking_channel
from rollmesh.rpc.sizes import MAX_MESSAGE_BYTES
from rollmesh.testing import Answer, FakeModel, write_tokenizer
from rollmesh.v1.coordinator_pb2_grpc import CoordinatorServiceStub
from tests.clients.drivers import Failed
from tests.support.cluster import Cluster, eventually
from tests.support.runs import TASKS, task

VERSION = 2**53 + 1  # the first that a JavaScript number cannot hold
LONG_REPLY = 150_000  # more arguments than a JavaScript call can take


class TcpCluster(Cluster):
    def __init__(self, cwd):
        super().__init__()
        self.cwd = cwd
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def address(self, name):
        return f"127.0.0.1:{self.port}" if name == "coordinator" else super().address(name)

    def start(self, *names):
        with chdir(self.cwd):
            super().start(*names)


@pytest.fixture(scope="module")
def tcp(private_token, tmp_path_factory):
    folder = tmp_path_factory.mktemp("services")
    write_tokenizer(folder / "fake")  # where the fake model's name leads
    with TcpCluster(folder) as cluster:
        yield cluster


@pytest.fixture
def config(model, tokenizers):
    server = pb.Model(engine="vllm", endpoints=[model.url], tokenizer=str(tokenizers["stable"]))
    return {"taskset": pb.Plugin(id=TASKS), "model": server}


def groups_by_stub(cluster, run_id):
    """As the drivers give them, and how many parts said `more`."""
    address = Address(cluster.address("coordinator"))
    request = pb.WatchRequest(run_id=run_id, view=pb.VIEW_SAMPLES, until_idle=True)
    with open_blocking_channel(address) as channel:
        responses = list(make_stub(CoordinatorServiceStub, channel, address).Watch(request))
    groups, group, sample = [], pb.WatchResponse(), pb.Sample()
    for response in responses:
        for part in response.samples:
            sample.MergeFrom(part)
            if not part.more:
                sample.more = False
                group.samples.append(sample)
                sample = pb.Sample()
        for end in response.events:
            group.events.add(seq=end.seq, group_id=end.group_id, group_ended=end.group_ended)
            groups.append(group)
            group = pb.WatchResponse()
    return groups, sum(part.more for response in responses for part in response.samples)


def same(ours, theirs):
    """Keeps pytest from printing megabytes."""
    return ours == theirs


def test_a_run_outlasts_a_killed_coordinator_and_gives_pythons_samples(connect, tcp, config, model):
    released = threading.Event()

    async def script(call):
        while call.prompt in ("train 2", "train 3") and not released.is_set():
            await asyncio.sleep(0.02)
        return call.prompt if call.body["sampling_params"]["seed"] % 2 else "something else"

    model.script = script
    trainer, reader = connect(tcp.address("coordinator")), connect(tcp.address("coordinator"))
    reader.run_id = trainer.create(**config).id
    run = tcp.client.run(trainer.run_id)
    tasks = trainer.do("tasks", limit=4)
    assert tasks == list(run.tasks(limit=4))
    assert trainer.do("update", policy_version=VERSION)[0].policy_version == VERSION
    trainer.do("submit", groups=[pb.Group(id=t.key, task=t, size=3) for t in tasks])

    groups, events = (
        trainer.start("groups", until_idle=True),
        reader.start("events", until_idle=True),
    )
    seen_groups, seen_events = [next(groups), next(groups)], [next(events)]
    eventually(lambda: len(model.calls) >= 12)
    tcp.kill("coordinator")
    released.set()
    tcp.start("coordinator")
    seen_groups += groups
    seen_events += events

    assert seen_events == list(run.events(until_idle=True))
    assert sum(event.HasField("attempt_abandoned") for event in seen_events) == 6
    assert seen_groups == groups_by_stub(tcp, run.id)[0]
    samples = [sample for group in seen_groups for sample in group.samples]
    assert [sample.policy_version for sample in samples] == [VERSION] * 12
    pythons = [sample for group in run.groups(until_idle=True) for sample in group.samples]
    for ours, theirs in zip(samples, pythons, strict=True):
        for name in ("token_ids", "mask", "is_content", "logprobs"):
            assert getattr(ours, name) == getattr(theirs, name).tolist()
        assert (ours.reward, ours.advantage) == (theirs.reward, theirs.advantage)

    trainer.do("ack", seq=seen_groups[-1].events[0].seq)
    assert run.state().counts.acked_groups == 4


def test_long_samples_and_large_tasks_and_events_arrive_whole(connect, cluster, config, tokenizers):
    def script(call):
        return Answer(ids=[300 + n % 50 for n in range(LONG_REPLY)], finish_reason="length")

    trainer = connect(cluster.address("coordinator"))
    with FakeModel(script, tokenizers["stable"], experts=(2, 2)) as model:
        config["model"].endpoints[:], config["model"].routed_experts = [model.url], True
        run = cluster.client.run(trainer.create(**config).id)
        trainer.do("submit", groups=[pb.Group(id="a", task=task(payload="é" * MAX_MESSAGE_BYTES))])
        groups = trainer.do("groups", until_idle=True)

    expected, parts = groups_by_stub(cluster, run.id)
    assert parts > 2 and same(groups, expected)
    (sample,) = groups[0].samples
    assert sum(sample.mask) == LONG_REPLY and sample.routed_experts and not sample.more
    events = trainer.do("events", until_idle=True)
    assert same(events, list(run.events(until_idle=True)))
    assert {"group_submitted", "node"} <= {
        event.WhichOneof("kind") for event in events if event.ByteSize() > MAX_MESSAGE_BYTES
    }


def test_large_tasks_are_listed_and_many_are_submitted(connect, cluster, config, tmp_path):
    sizes = [MAX_MESSAGE_BYTES, *[200_000] * 4]  # the prompt is in a task twice
    rows = tmp_path / "rows.csv"
    rows.write_text("prompt,answer\n" + "".join(f"{n}{'x' * s},y\n" for n, s in enumerate(sizes)))
    trainer = connect(cluster.address("coordinator"))
    run = cluster.client.run(trainer.create(**config | {"taskset": pb.Plugin(id=str(rows))}).id)
    trainer.do("update", paused=True)
    tasks = trainer.do("tasks")
    assert same(tasks, list(run.tasks())) and tasks[0].ByteSize() > MAX_MESSAGE_BYTES
    trainer.do("submit", groups=[pb.Group(id=t.key, task=t) for t in tasks])
    run.cancel_all()
    events = run.events(kinds=["group_submitted"], until_idle=True)
    assert same([event.group_submitted.task for event in events], tasks)


def test_refusals_say_what_is_wrong(connect, tcp, config):
    with pytest.raises(Failed, match="The token is missing or wrong") as refusal:
        connect(tcp.address("coordinator"), token="wrong").create(**config)
    assert refusal.value.code == grpc.StatusCode.UNAUTHENTICATED

    trainer = connect(tcp.address("coordinator"))
    trainer.run_id = "named"
    assert trainer.create(**config).id == "named"
    with pytest.raises(Failed, match="before 99") as refusal:
        trainer.do("events", after=99)
    assert refusal.value.code == grpc.StatusCode.OUT_OF_RANGE


def test_the_example_runs(programs, tcp, model):
    env = os.environ | {"MODEL_URL": model.url, "ROLLMESH_SERVER": tcp.address("coordinator")}
    printed = subprocess.check_output(programs.example, env=env, text=True, timeout=120)
    assert printed == "step 0: 32 samples\nstep 1: 32 samples\n"
