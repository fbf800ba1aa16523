"""The Compose stack, with its client and its model server outside it."""

import itertools
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import RollmeshError
from rollmesh_client import Client
from tests.compose.stack import KEY, USER, HostModel, Stack, service_of, why_not
from tests.support.cluster import eventually, rollmesh
from tests.support.runs import Played
from tests.support.sandboxes import BUSYBOX, containers, engine

WHY_NOT = why_not()
pytestmark = [
    pytest.mark.skipif(bool(WHY_NOT), reason=WHY_NOT),
    pytest.mark.timeout(300, func_only=True),  # building the image has a limit of its own
]
PORTS = {"coordinator": 7400, "runtime": 7401, "harness": 7402, "taskset": 7403, "scoring": 7404}
# Long enough for another runtime to sweep a container that a killed one had not yet started.
SWEEP_SECONDS = 100


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("compose")).started() as stack:
        yield stack


@pytest.fixture
def stack(started):
    """With three runtimes, whatever the last test did to it."""
    if len(started.containers("runtime")) != 3 or not started.containers("coordinator"):
        started.up()
    return started


@pytest.fixture
def model():
    with HostModel() as model:
        yield model


@pytest.fixture
def run(stack, model):
    """Its episodes wait in mid-run until `finish`."""
    model.holding = True
    with Client(stack.address, token=stack.token, reconnect_seconds=120) as client:
        run = client.create_run(
            taskset=str(stack.checkout / "tasksets/squares.py"),
            harness="bash",
            runtime={"id": "docker", "image": BUSYBOX},
            model={"endpoints": [model.url]},
            retries={"episode": 0},
        )
        yield run
        run.cancel_all()


@pytest.fixture
def meanwhile():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)  # after a failure, it ends only when the stack does


def hold(run, model, count):
    held = model.held
    run.submit([{"number": held + index} for index in range(count)])
    eventually(lambda: model.held == held + count)


def hold_some_on_each(stack, run, model):
    """A runtime gets work once the coordinator has looked it up, which is every few seconds."""
    runtimes = stack.containers("runtime")
    for _ in range(10):
        hold(run, model, len(runtimes))
        counts = {runtime: stack.sandboxes_on(runtime) for runtime in runtimes}
        if all(counts.values()):
            assert sum(counts.values()) == len(containers(run.id)) == model.held
            return counts
    raise AssertionError(f"a runtime was given no work: {counts}")


def finish(run, model):
    """Checks that each episode is scored once and leaves nothing. Gives the abandoned attempts."""
    model.holding = False
    played = Played(list(run.events(until_idle=True)))
    assert [event.seq for event in played.events] == list(range(1, len(played.events) + 1))
    submitted = [event.group_id for event in played.events if event.HasField("group_submitted")]
    ended = [event for event in played.events if event.HasField("episode_ended")]
    assert submitted and sorted(event.group_id for event in ended) == sorted(submitted)
    for ending in played.of("episode_ended"):
        assert (ending.status, ending.reward) == (pb.STATUS_SCORED, 1), ending
    eventually(lambda: not containers(run.id), SWEEP_SECONDS)
    return played.of("attempt_abandoned")


def is_draining(container):
    address = f"127.0.0.1:{PORTS[service_of(container)]}"
    probe = container.exec_run(["python", "-m", "rollmesh.rpc.health", address])
    return probe.exit_code == 1 and b"draining" in probe.output


def test_the_five_services_and_the_viewer_are_healthy(stack):
    running = stack.containers()
    assert Counter(map(service_of, running)) == dict.fromkeys([*PORTS, "viewer"], 1) | {
        "runtime": 3
    }
    assert {container.health for container in running} == {"healthy"}


def test_only_the_coordinator_and_the_viewer_have_ports_and_those_are_on_loopback(stack):
    published = [
        (service_of(container), binding["HostIp"], int(binding["HostPort"]))
        for container in stack.containers()
        for bindings in container.ports.values()
        for binding in bindings or ()
    ]
    assert sorted(published) == [
        ("coordinator", "127.0.0.1", stack.port),
        ("viewer", "127.0.0.1", stack.viewer_port),
    ]


def test_each_service_has_only_what_it_needs(stack):
    def those_where(test):
        return {service_of(c) for c in stack.containers() if c.exec_run(test).exit_code == 0}

    assert those_where("test -e /var/run/docker.sock") == {"runtime"}
    assert those_where(["sh", "-c", "test $(id -u) = 0"]) == {"runtime"}
    assert those_where("printenv OPENAI_API_KEY") == {"coordinator"}
    assert those_where("test -e /store/rollmesh.db") == {"coordinator"}
    assert those_where(["test", "-w", str(stack.checkout / "tasksets")]) == set()


def test_what_the_stack_makes_on_the_host_is_the_users(stack):
    token = stack.config / "rollmesh/token"
    made = [stack.config, token.parent, token, stack.checkout / "tasksets"]
    assert {path.stat().st_uid for path in made} == {USER}
    assert token.stat().st_mode & 0o077 == 0 and len(stack.token) >= 32


def test_a_wrong_token_is_refused(stack):
    refused = pytest.raises(RollmeshError, match="token is missing or wrong")
    with Client(stack.address, token="wrong") as client, refused:
        client.runs()


def test_eval_on_the_host_finds_the_token_the_taskset_and_the_model(stack, model):
    server = ["--server", stack.address, "--base-url", model.url]
    agent = ["--harness=bash", "--runtime=docker", f"--set=runtime.image={BUSYBOX}"]
    done = rollmesh("eval", "tasksets/squares.py", *server, *agent, "--json", **stack.shell)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert (summary["scored"], summary["reward_mean"]) == (3, 1)
    assert {call.headers["Authorization"] for call in model.calls} == {f"Bearer {KEY}"}
    eventually(lambda: not containers(summary["run"]))

    link = stack.compose("logs", "--no-log-prefix", "viewer").split()[-1]
    with httpx.Client(follow_redirects=True, trust_env=False) as browser:
        assert (
            "Reward distribution"
            in browser.get(link.replace("/?", f"/run?run={summary['run']}&")).text
        )


def test_sandboxes_spread_over_three_runtimes(stack, run, model):
    hold(run, model, 9)
    counts = [stack.sandboxes_on(runtime) for runtime in stack.containers("runtime")]
    assert sum(counts) == 9 and all(counts), counts
    assert finish(run, model) == []  # so each sandbox served its episode to the end


def test_a_runtime_is_added_and_another_killed_in_mid_run(stack, run, model):
    victim, *_ = hold_some_on_each(stack, run, model)
    stack.up(runtimes=4)
    counts = hold_some_on_each(stack, run, model)
    assert len(counts) == 4

    victim.kill()
    eventually(lambda: len(containers(run.id)) == model.held - counts[victim])
    assert not any(attempt.spent_retry for attempt in finish(run, model))
    events = run.events(kinds=["attempt_abandoned"], until_idle=True)
    assert len({event.episode_id for event in events}) == counts[victim]
    victim.remove()


def test_a_runtime_that_gets_sigterm_finishes_its_sandboxes(stack, run, model, meanwhile):
    leaving, *staying = hold_some_on_each(stack, run, model)
    stopped = meanwhile(engine().api.stop, leaving.id)
    eventually(lambda: is_draining(leaving))

    before = sum(map(stack.sandboxes_on, staying))
    hold(run, model, 4)
    assert sum(map(stack.sandboxes_on, staying)) == before + 4
    assert finish(run, model) == []
    stopped.result(60)
    assert leaving.wait()["StatusCode"] == 0


def test_down_drains_and_the_run_goes_on_after_up(stack, run, model, meanwhile):
    run.update(concurrency=3)
    run.submit([{"number": number} for number in range(6)])
    eventually(lambda: model.held == 3)
    before = list(itertools.islice(run.events(), run.state().last_seq))

    (coordinator,) = stack.containers("coordinator")
    down = meanwhile(stack.compose, "down")
    eventually(lambda: is_draining(coordinator))
    model.holding = False
    down.result(120)
    assert stack.containers(stopped=True) == containers(run.id) == []
    assert sum(call.turn == 2 for call in model.calls) == 3

    stack.up()
    assert finish(run, model) == []
    assert list(run.events(until_idle=True))[: len(before)] == before


def test_the_local_profile_adds_the_policy_and_no_port(stack):
    services = json.loads(stack.compose("--profile=local", "config", "--format=json"))["services"]
    assert services["policy"]["build"]["args"]["EXTRAS"] == "local"
    assert "ports" not in services["policy"] and "policy" in services["coordinator"]["depends_on"]


def test_the_postgres_override_gives_peers_the_coordinators_settings_but_no_port(stack):
    files = ["--file=compose.yaml", "--file=compose.postgres.yaml"]
    services = json.loads(stack.compose(*files, "config", "--format=json"))["services"]
    assert services["coordinator"].pop("ports") and "ports" not in services["peer"]
    for each in (services["peer"], services["coordinator"]):
        each["volumes"].sort(key=lambda volume: volume["target"])
    assert services["peer"] == services["coordinator"]
    assert services["peer"]["environment"]["ROLLMESH_STORE"].startswith("postgresql://")


def test_a_program_in_a_sandbox_reaches_the_gateway_of_another_container(stack, model):
    body = json.dumps({"messages": [{"role": "user", "content": "Go."}]})
    key = '--header "Authorization: Bearer $OPENAI_API_KEY"'
    ask = f"wget -qO- {key} --post-data '{body}' \"$OPENAI_BASE_URL/chat/completions\""
    with Client(stack.address, token=stack.token) as client:
        run = client.create_run(
            taskset=str(stack.checkout / "tasksets/squares.py"),
            harness={"id": "command", "command": f"{ask} | grep -q seen && echo 9 > square"},
            runtime={"id": "docker", "image": BUSYBOX},
            model={"endpoints": [model.url]},
        )
        run.submit([{"number": 3}])
        assert finish(run, model) == []
