"""The Compose stack on PostgreSQL, with two coordinators."""

import os

import pytest

from rollmesh_client import Client
from tests.compose.stack import HostModel, Stack, service_of, why_not
from tests.store.support import assert_sound
from tests.support.cluster import eventually
from tests.support.sandboxes import BUSYBOX, containers, engine

POSTGRES = os.environ.get("ROLLMESH_TEST_POSTGRES", "postgres:15")
WHY_NOT = why_not() or ("" if engine().images.list(POSTGRES) else f"no image {POSTGRES}")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(WHY_NOT), reason=WHY_NOT),
    pytest.mark.timeout(600, func_only=True),
]
EPISODES = 8
CONNECT = "import psycopg; db = psycopg.connect('user=rollmesh host=/postgres')"


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    variables = {
        "COMPOSE_FILE": "compose.yaml:compose.postgres.yaml",
        "ROLLMESH_POSTGRES": POSTGRES,
    }
    with Stack(tmp_path_factory.mktemp("compose"), **variables).started() as stack:
        yield stack


@pytest.fixture
def stack(started):
    started.up()
    return started


@pytest.fixture
def model():
    with HostModel() as model:
        yield model


@pytest.fixture
def run(stack, model):
    """Half of its episodes wait in mid-run. Each coordinator plays two of those."""
    model.holding = True
    with Client(stack.address, token=stack.token, reconnect_seconds=120) as client:
        run = client.create_run(
            taskset=str(stack.checkout / "tasksets/squares.py"),
            harness="bash",
            runtime={"id": "docker", "image": BUSYBOX},
            model={"endpoints": [model.url]},
            retries={"episode": 0},
            concurrency=4,
        )
        # A peer that joined later would find every slot taken.
        eventually(lambda: coordinators_at_work(stack, run) == 2)
        run.submit([{"number": number} for number in range(EPISODES)])
        eventually(lambda: model.held == 4)
        yield run


def coordinators_at_work(stack, run):
    (peer,) = stack.containers("peer")
    query = f"SELECT count(*) FROM rollmesh.leases WHERE run = '{run.id}' AND is_working = 1"
    script = f"{CONNECT}; print(*db.execute({query!r}).fetchone())"
    return int(peer.exec_run(["python", "-c", script]).output)


def finish(run, model):
    """Gives the abandoned attempts."""
    model.holding = False
    events = list(run.events(until_idle=True))
    assert_sound(events, EPISODES)
    assert [e.episode_ended.reward for e in events if e.HasField("episode_ended")] == [1] * EPISODES
    eventually(lambda: not containers(run.id), 100)
    return [event.attempt_abandoned for event in events if event.HasField("attempt_abandoned")]


def test_only_the_coordinators_reach_the_store(stack):
    services = [each for each in stack.containers() if service_of(each) != "postgres"]
    reaching = [each for each in services if not each.exec_run(["python", "-c", CONNECT]).exit_code]
    assert sorted(map(service_of, reaching)) == ["coordinator", "peer"]
    (postgres,) = stack.containers("postgres")
    assert postgres.attrs["HostConfig"]["NetworkMode"] == "none"


def test_the_coordinator_takes_over_from_a_killed_peer(stack, run, model):
    (peer,) = stack.containers("peer")
    peer.kill()
    assert [attempt.spent_retry for attempt in finish(run, model)] == [False] * 2


def test_a_run_outlasts_a_restart_of_the_store_and_then_of_the_stack(stack, run, model):
    stack.compose("restart", "postgres")
    assert finish(run, model) == []
    before = list(run.events(until_idle=True))
    stack.compose("down")
    stack.up()
    assert list(run.events(until_idle=True)) == before
