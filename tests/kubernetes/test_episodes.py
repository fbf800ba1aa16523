"""Episodes on real Pods, through a real coordinator. The runs name no runtime."""

import json
import time

import pytest

from rollmesh import v1 as pb
from rollmesh.runtime import bundles
from rollmesh.testing.conformance.support import Sleeper
from tests.agents.support import CHORES, COMMANDS, assert_one_branch, chore
from tests.harbor import support as harbor
from tests.kubernetes.lab import BUSYBOX, PYTHON, WAIVER, needs_cluster
from tests.support.cluster import Cluster, eventually
from tests.support.runs import Played, assert_failed, assert_scored, bash, play, samples_of, task

pytestmark = [pytest.mark.slow, needs_cluster]
SCHEDULE_SECONDS = 5


@pytest.fixture(scope="module")
def cluster(namespace):
    settings = {
        "ROLLMESH_DEFAULT_RUNTIME": "kubernetes",
        "ROLLMESH_KUBERNETES_IMAGE": BUSYBOX,
        "ROLLMESH_KUBERNETES_SCHEDULE_SECONDS": str(SCHEDULE_SECONDS),
    }
    with Cluster(env=namespace.env | WAIVER | settings) as cluster:
        yield cluster


def made_a_file(prompt="$ touch made\nDone.", **fields):
    return task("Tested", prompt, command="test -e made", **fields)


def finish(run):
    return Played(list(run.events(until_idle=True)))


def test_an_episode_is_scored_and_its_pod_goes(new_run, namespace):
    assert_scored(play(new_run(harness="bash"), made_a_file()), 1)
    eventually(lambda: not namespace.pods())


def test_an_evicted_episode_runs_again_and_gets_no_reward_for_it(new_run, namespace, model):
    sleeper = Sleeper()
    commands = iter([str(sleeper), "touch made"])
    model.script = lambda call: "Done." if call.turn else bash(next(commands))
    (run := new_run(harness="bash")).submit([made_a_file()], 1)
    eventually(sleeper.count)
    namespace.evict(*namespace.pods())
    played = finish(run)
    (abandoned,) = played.of("attempt_abandoned")
    assert abandoned.failure.kind == pb.FAILURE_KIND_LOST
    assert "EvictionByEvictionAPI" in abandoned.failure.message
    assert_scored(played, 1)


def test_waiting_for_a_node_is_neither_the_agents_time_nor_an_outage(new_run, namespace):
    label, patience = f"{namespace.name}=yes", 3 * SCHEDULE_SECONDS
    run = new_run(
        harness="bash",
        runtime={"id": "kubernetes", "node_selector": {namespace.name: "yes"}},
        limits={"seconds": patience, "outage_seconds": patience},
    )
    run.submit([made_a_file()], 1)
    time.sleep(patience + SCHEDULE_SECONDS)
    namespace.kubectl("label", "nodes", "--all", label)
    try:
        played = finish(run)
    finally:
        namespace.kubectl("label", "nodes", "--all", f"{namespace.name}-")
    assert not played.of("attempt_abandoned")
    assert_scored(played, 1)


def test_a_policy_that_uses_up_its_memory_takes_the_floor(new_run, model):
    fill = "cat /dev/zero >/dev/shm/{0}; head -c 4000000 /dev/zero"
    model.script = lambda call: bash(fill.format(call.turn)) if call.turn < 20 else "Done."
    run = new_run(harness="bash", engine="chat", sandbox={"memory_mb": 40})
    played = play(run, task("Tested", floor=-1))
    assert not played.of("attempt_abandoned")
    assert (played.ended.status, played.ended.reward) == (pb.STATUS_SCORED, -1)


def test_an_image_that_cannot_be_pulled_fails_before_any_model_call(new_run, model):
    played = play(new_run(harness="bash"), made_a_file(image="registry.invalid/absent"))
    assert_failed(played, pb.FAILURE_KIND_SANDBOX, pb.PHASE_SETUP, "Cannot pull the image")
    assert not model.calls


def test_a_real_agent_works_through_the_tunnel(new_run, model):
    if not list(bundles.cache().glob("pi-*/bin")):
        pytest.skip("the cluster may have no route out, so tests/agents must install pi first")
    model.script = lambda call: bash(COMMANDS[call.turn]) if call.turn < len(COMMANDS) else "Done."
    run = new_run(taskset=CHORES, harness="pi")
    played = play(run, chore(image=PYTHON))
    assert_scored(played, 1)
    assert_one_branch(played, samples_of(run), model.calls)


@pytest.mark.parametrize("entrypoint", [None, ["httpd", "-f", "-h", "/etc"]])
def test_a_harbor_service_runs_only_if_its_program_is_known(new_run, model, tmp_path, entrypoint):
    web = {"image": BUSYBOX} | ({"entrypoint": entrypoint} if entrypoint else {})
    files = harbor.task(test=harbor.passes_if("curl -fs http://web/passwd"))
    files["environment/docker-compose.yaml"] = json.dumps({"services": {"web": web}})
    taskset = {"id": "harbor", "source": str(harbor.write(tmp_path / "task", files))}
    if entrypoint:
        refused = finish(new_run(taskset=taskset, harness="bash", feed={"tasks": 1}))
        assert_failed(refused, pb.FAILURE_KIND_TASK, pb.PHASE_SETUP, "taskset.ignore")
    taskset["ignore"] = "entrypoint"
    played = finish(new_run(taskset=taskset, harness="bash", feed={"tasks": 1}))
    if entrypoint:
        assert_scored(played, 1)
    else:
        assert_failed(played, pb.FAILURE_KIND_TASK, pb.PHASE_SETUP, "Give the service an `entry")
        assert not model.calls
