"""Who is blamed for each status of a Pod, and for each refusal of the API server's."""

import asyncio

import pytest

from rollmesh import v1 as pb
from rollmesh.core.background import running
from rollmesh.core.errors import Full, InputError, NotReady, SandboxDied, Unavailable
from rollmesh.runtime.kubernetes import api, manifests, status
from rollmesh.runtime.kubernetes import watch as watching
from rollmesh.runtime.kubernetes.manifests import Blueprint, Box
from rollmesh.runtime.kubernetes.pod import Pod
from rollmesh.runtime.kubernetes.settings import Operator, Settings

OUT_OF_MEMORY = {"terminated": {"reason": "OOMKilled", "exitCode": 137}}
RUNNING = {"running": {}}
PREEMPTED = [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]


def blueprint(memory_mb=64):
    return Blueprint(Box("task:1", pb.SandboxSpec(memory_mb=memory_mb)))


def pod(main, kit=None, memory_mb=64, metadata=(), **fields):
    made = manifests.pod("name", "", "", blueprint(memory_mb), Settings(), Operator())
    made["metadata"].update(metadata)
    kit = kit or {"terminated": {"exitCode": 0}}
    fields["initContainerStatuses"] = [{"name": "kit", "state": kit}]
    fields["containerStatuses"] = [{"name": "main", "state": main}]
    return made | {"status": fields}


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


@pytest.mark.parametrize(
    ("seen", "blame", "words"),
    [
        (pod(OUT_OF_MEMORY), SandboxDied, "memory"),
        (pod(OUT_OF_MEMORY, memory_mb=0), Unavailable, "OOMKilled"),
        (pod(OUT_OF_MEMORY, reason="Evicted", message="low on memory"), Unavailable, "low on"),
        (pod(OUT_OF_MEMORY, reason="DeadlineExceeded"), Unavailable, "DeadlineExceeded"),
        (pod(OUT_OF_MEMORY, conditions=PREEMPTED), Unavailable, "Preemption"),
        (pod(OUT_OF_MEMORY, metadata={"deletionTimestamp": "now"}), Unavailable, "deleted"),
        (pod({"terminated": {"reason": "OOMKilled", "exitCode": 0}}), Unavailable, "was cut"),
        (pod({"terminated": {"reason": "Error", "exitCode": 137}}), Unavailable, "outside"),
        (pod(RUNNING, conditions=PREEMPTED), Unavailable, "Preemption"),
        (pod(RUNNING, conditions=[PREEMPTED[0] | {"status": "False"}]), type(None), ""),
        (pod(RUNNING), type(None), ""),
    ],
)
def test_only_its_own_limit_of_memory_is_the_policys_doing(seen, blame, words):
    error = status.ending(seen, "main")
    assert type(error) is blame
    assert words in str(error)


@pytest.mark.parametrize(
    ("seen", "blame", "words"),
    [
        (pod(waiting("ErrImagePull", "not found")), NotReady, "not found"),
        (pod(waiting("ImagePullBackOff", "Back-off: ErrImagePull: denied")), NotReady, "denied"),
        (pod({}, kit=waiting("ErrImagePull")), NotReady, "'python:3.12-slim'"),
        (pod(waiting("InvalidImageName")), InputError, "'task:1'"),
        (pod(waiting("CreateContainerConfigError", "no subPath")), NotReady, "no subPath"),
        (pod({}, kit={"terminated": {"exitCode": 1, "message": "no ldd"}}), NotReady, "no ldd"),
        (pod({"terminated": {"exitCode": 128, "reason": "StartError"}}), NotReady, "StartError"),
        (pod({}, reason="OutOfcpu"), Unavailable, "OutOfcpu"),
        (pod({}, kit=OUT_OF_MEMORY, conditions=PREEMPTED), Unavailable, "Preemption"),
        (pod(waiting("ErrImagePull", "pull QPS exceeded")), type(None), ""),
        (pod(waiting("ErrImagePull", "429 Too Many Requests")), type(None), ""),
        (pod(waiting("ImagePullBackOff", "Back-off pulling image")), type(None), ""),
        (pod(waiting("PodInitializing"), kit=RUNNING), type(None), ""),
    ],
)
def test_a_pod_that_will_never_start_is_not_waited_for(seen, blame, words):
    error = status.failure_to_start(seen)
    assert type(error) is blame
    assert words in str(error)


@pytest.mark.parametrize(
    ("code", "message", "blame"),
    [
        (403, 'pods "a" is forbidden: exceeded quota: all, requested: pods=1', Full),
        (409, 'Operation cannot be fulfilled on resourcequotas "all"', Full),
        (429, "Too many requests, please try again later.", Full),
        (403, 'pods "a" is forbidden: failed quota: all: must specify limits.cpu', NotReady),
        (403, 'User "u" cannot create resource "pods"', NotReady),
        (422, 'Pod "a" is invalid', InputError),
        (500, "etcdserver: leader changed", Unavailable),
    ],
)
def test_a_cluster_with_no_room_makes_the_caller_wait(code, message, blame):
    assert type(api.refusal(code, message)) is blame


class Forgetful:
    """An API server that has no history to watch from, and no Pods."""

    async def pods(self, **query):
        return {"items": [], "metadata": {"resourceVersion": "1"}}

    async def watch_pods(self, **query):
        yield {"type": "ERROR", "object": {"code": 410}}


async def test_a_deletion_that_the_watch_missed_is_found(monkeypatch):
    monkeypatch.setattr(watching, "RECONNECT_SECONDS", 0)
    watch = watching.Watch(server := Forgetful())
    await watch.catch_up()
    stored, on_its_way = (Pod(server, watch, None, blueprint()) for _ in range(2))
    stored.exists = True
    watch.followers = {each.name: each for each in (stored, on_its_way)}
    async with running(watch.follow_forever()):
        assert "deleted" in str(await stored.why_ended("main"))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(on_its_way.why_ended("main"), 0.05)


async def test_a_sweep_after_the_death_does_not_take_the_blame():
    followed = Pod(None, None, None, blueprint())
    followed.note(pod(OUT_OF_MEMORY))
    followed.note(pod(OUT_OF_MEMORY, metadata={"deletionTimestamp": "now"}))
    followed.note_gone()
    assert type(await followed.why_ended("main")) is SandboxDied
