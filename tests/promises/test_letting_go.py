"""An episode that is cut short gives back all that it held, and one that is only slow keeps it."""

import asyncio
import signal
import sys
import threading
from pathlib import Path

import grpc
import pytest

from rollmesh import v1 as pb
from rollmesh.rpc.jobs import HARNESS, SCORING, TASKSET
from rollmesh.v1.runtime_pb2_grpc import RuntimeServiceStub
from tests.support.cluster import PEERS, Cluster, eventually, is_running
from tests.support.runs import BASH, Played, assert_failed, assert_scored, obedient, play, task

TASKS = str(Path(__file__).with_name("holders.py"))
SLOTS = 2
ALL_FREE = dict.fromkeys(PEERS, SLOTS)
LEASE_SECONDS = 4
# The services, with two waits cut from minutes to seconds.
IMPATIENT = f"""
import sys, rollmesh.cli.main, rollmesh.workers.front
rollmesh.workers.front.KEEPALIVE_SECONDS = {LEASE_SECONDS // 2}
if sys.argv[2] == "coordinator":
    from rollmesh.coordinator.limits import DEFAULT_LIMITS
    DEFAULT_LIMITS.model_seconds = 0.25
rollmesh.cli.main.main()
"""


@pytest.fixture(scope="module")
def cluster(private_token):
    flags = {name: [f"--capacity={SLOTS}"] for name in PEERS}
    flags["coordinator"] = [f"--lease-seconds={LEASE_SECONDS}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tests.support.cluster.ROLLMESH", [sys.executable, "-c", IMPATIENT])
        with Cluster(flags) as cluster:
            yield cluster


@pytest.fixture
def holding_run(new_run):
    def holding_run(**limits):
        limits["model_seconds"] = 600
        return new_run(taskset=TASKS, judge="judge", limits=limits, **BASH)

    return holding_run


def free_slots(cluster):
    with grpc.insecure_channel(cluster.address("runtime")) as channel:
        renewed = RuntimeServiceStub(channel).RenewLeases(
            pb.RenewLeasesRequest(lease_seconds=LEASE_SECONDS)
        )
    free = {"runtime": renewed.free_capacity}
    for service in (HARNESS, SCORING, TASKSET):
        with grpc.insecure_channel(cluster.address(service.name)) as channel:
            heard = threading.Event()
            beats = getattr(service.stub(channel), service.method)(iter(heard.wait, True))
            free[service.name] = next(beats).free_capacity
            beats.cancel()
            heard.set()
    return free


def noted(file):
    return eventually(lambda: file.exists() and file.read_text().strip())


def assert_all_is_given_back(cluster, notes):
    daemon, workdir = noted(notes / "sandbox").split()
    eventually(lambda: not is_running(int(daemon)) and not Path(workdir).exists())
    eventually(lambda: free_slots(cluster) == ALL_FREE, 30)


async def hang(call):
    await asyncio.Event().wait()


@pytest.mark.parametrize("phase", ["setup", "model", "command", "finalize", "scoring", "judge"])
def test_cancelling_in_any_phase_gives_everything_back(
    cluster, holding_run, model, tmp_path, phase
):
    def script(call):
        asker = "judge" if call.body.get("model") == "judge" else "model"
        return hang(call) if asker == phase else obedient(call)

    model.script, run = script, holding_run()
    stay = f"echo $$ > {tmp_path}/pid; sleep 600"
    prompt = f"$ {stay}\ndone" if phase == "command" else "done"
    ids = run.submit([task("Holder", prompt, notes=str(tmp_path), commands={phase: stay})])
    if phase in ("model", "judge"):
        call = eventually(lambda: model.calls[phase == "judge" :])[0]
        assert run.cancel(ids) == 1
        eventually(lambda: call.dropped)
    else:
        pid = int(noted(tmp_path / "pid"))
        assert run.cancel(ids) == 1
        eventually(lambda: not is_running(pid))
    assert_all_is_given_back(cluster, tmp_path)
    ended = Played(list(run.events(until_idle=True))).ended
    assert ended.status == pb.STATUS_CANCELLED and not ended.HasField("reward")


@pytest.mark.parametrize("how", ["frozen", "killed"])
def test_what_a_silent_coordinator_held_comes_back_without_it(cluster, holding_run, tmp_path, how):
    once = f"test -e {tmp_path}/pid || {{ echo $$ > {tmp_path}/pid; sleep 600; }}"
    run = holding_run()
    run.submit([task("Holder", f"$ {once}\ndone", notes=str(tmp_path))])
    pid = int(noted(tmp_path / "pid"))
    assert free_slots(cluster) == dict.fromkeys(PEERS, SLOTS - 1) | {"scoring": SLOTS}

    coordinator = cluster.processes["coordinator"]
    coordinator.send_signal(signal.SIGSTOP if how == "frozen" else signal.SIGKILL)
    try:
        assert_all_is_given_back(cluster, tmp_path)
        assert not is_running(pid)
    finally:
        coordinator.send_signal(signal.SIGCONT)
        if how == "killed":
            coordinator.wait()
            cluster.start("coordinator")
    played = Played(list(run.events(until_idle=True)))
    assert_scored(played, 1)
    assert {each.spent_retry for each in played.of("attempt_abandoned")} == {False}


def test_a_reward_that_spins_loses_its_process_and_its_slot(cluster, holding_run, tmp_path):
    played = play(holding_run(scoring_seconds=0.5), task("Spinner", notes=str(tmp_path)))
    assert_failed(played, pb.FAILURE_KIND_TIMEOUT, pb.PHASE_SCORING, "Spinner.endless")
    eventually(lambda: not is_running(int(noted(tmp_path / "pid"))))
    eventually(lambda: free_slots(cluster) == ALL_FREE, 30)


def test_code_that_blocks_its_interpreter_past_every_lease_runs_once(holding_run, model, tmp_path):
    run, blocked = holding_run(), {"seconds": LEASE_SECONDS + 1, "notes": str(tmp_path)}
    run.submit([task(name, **blocked) for name in ("BlockedSetup", "BlockedReward")])
    events = list(run.events(kinds=["attempt_started", "episode_ended"], until_idle=True))
    assert [event.attempt for event in events] == [1] * 4
    assert [ended.reward for ended in Played(events).of("episode_ended")] == [1, 1]
    assert sorted(noted(tmp_path / "blocks").split()) == ["BlockedReward", "BlockedSetup"]
    assert len(model.calls) == 2


def test_a_model_server_that_hangs_meets_a_limit_that_nobody_set(new_run, model):
    model.script = hang
    played = play(new_run(retries={"episode": 0}))
    assert_failed(played, pb.FAILURE_KIND_MODEL, pb.PHASE_AGENT, "No reply within 0.25 s")
