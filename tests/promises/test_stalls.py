"""Promise 5: a deadline that passes while one of our processes stands still costs no reward."""

import shutil
import signal
import time
from pathlib import Path

import psutil
import pytest

from rollmesh import v1 as pb
from tests.support.cluster import Cluster, eventually
from tests.support.runs import Played, assert_scored, play, task

STALLING = {"taskset": str(Path(__file__).with_name("stalling.py")), "runtime": "subprocess"}


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.mark.parametrize(("class_name", "prompt"), [("InReward", "done"), ("InTool", "$ go\ndone")])
def test_a_frozen_worker_costs_no_reward(new_run, tmp_path, class_name, prompt):
    run, file = new_run(**STALLING), tmp_path / "pid"
    run.submit([task(class_name, prompt, pid_file=str(file))])
    worker = psutil.Process(int(eventually(lambda: file.exists() and file.read_text())))
    eventually(lambda: worker.status() == psutil.STATUS_STOPPED)
    time.sleep(2)
    worker.resume()
    assert_scored(played := Played(list(run.events(until_idle=True))), 1)
    assert played.of("attempt_abandoned")[0].failure.kind == pb.FAILURE_KIND_LOST


def test_a_frozen_runtime_does_not_use_up_a_commands_time(new_run):
    run = new_run(harness={"id": "bash", "command_seconds": 3}, runtime="subprocess")
    command = "sleep 0.1; kill -STOP $PPID; sleep 3; kill -CONT $PPID; sleep 0.1; echo whole"
    assert play(run, task(prompt=f"$ {command}\ndone")).tool_results == ["whole\n"]


@pytest.mark.skipif(not shutil.which("git"), reason="no git")
def test_a_frozen_runtime_costs_no_patch(cluster, new_run, model):
    def script(call):
        cluster.processes["runtime"].send_signal(signal.SIGSTOP)
        return "done"

    model.script = script
    run = new_run(limits={"hook_seconds": 3}, **STALLING)
    run.submit([task("Patched")])
    try:
        event = next(run.events(kinds=["attempt_abandoned", "episode_ended"]))
    finally:
        model.script = lambda call: "done"
        cluster.processes["runtime"].send_signal(signal.SIGCONT)
    assert event.attempt_abandoned.failure.kind == pb.FAILURE_KIND_LOST
