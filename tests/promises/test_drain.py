"""SIGTERM loses no attempt."""

import signal
import subprocess

import pytest

from rollmesh_client import Client
from tests.support.cluster import Cluster, eventually, in_background
from tests.support.runs import BASH, TASKS, task


def waiting_at(gate):
    wait = f"touch {gate}/$$; until [ -e {gate}/open ]; do sleep 0.02; done"
    return task("Workshop", f"$ {wait}; cp given made\ndone")


def settings(model):
    return {"taskset": TASKS, "model": {"endpoints": [model.url]}, "concurrency": 2, **BASH}


def assert_each_ran_once(run):
    events = list(run.events(kinds=["attempt_abandoned", "episode_ended"], until_idle=True))
    assert [(event.attempt, event.episode_ended.reward) for event in events] == [(1, 1)] * 4


@pytest.fixture(scope="module")
def cluster(private_token):
    with Cluster() as cluster:
        yield cluster


@pytest.mark.parametrize("name", ["coordinator", "runtime", "harness", "taskset"])
def test_a_service_finishes_its_episodes_and_leaves_the_rest(cluster, name, model, tmp_path):
    run = cluster.client.create_run(**settings(model))
    run.submit([waiting_at(tmp_path)], 4)
    eventually(lambda: len(list(tmp_path.iterdir())) == 2)
    process = cluster.processes[name]
    process.terminate()
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(1)
    (tmp_path / "open").touch()
    assert process.wait(30) == 0
    assert len(list(tmp_path.iterdir())) == 3
    cluster.start(name)
    assert_each_ran_once(run)


def test_all_services_together_drain_too(model, tmp_path):
    (gate := tmp_path / "gate").mkdir()
    serve = ("serve", "--listen", f"unix:{tmp_path}/s", "--store", tmp_path / "store")
    with Client(f"unix:{tmp_path}/s") as client:
        with in_background(*serve) as process:
            process.stdout.readline()
            run = client.create_run(**settings(model))
            run.submit([waiting_at(gate)], 4)
            eventually(lambda: len(list(gate.iterdir())) == 2)
            process.terminate()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(1)
            (gate / "open").touch()
        with in_background(*serve) as process:
            process.stdout.readline()
            assert_each_ran_once(run)
            process.send_signal(signal.SIGINT)


@pytest.mark.parametrize("signals", [1, 2])
def test_the_time_limit_or_a_second_signal_ends_the_wait(signals, model, tmp_path):
    with Cluster({"runtime": ["--drain-seconds=0.5"] if signals == 1 else []}) as cluster:
        cluster.client.create_run(**settings(model)).submit([waiting_at(tmp_path)])
        eventually(lambda: list(tmp_path.iterdir()))
        process = cluster.processes["runtime"]
        process.terminate()
        eventually(lambda: (signals == 2 and process.terminate()) or process.poll() is not None, 30)
