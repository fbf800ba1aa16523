"""Which sandbox an episode gets, and what it may reach."""

import http.server
import json
import os
import secrets
import shutil
import threading
import time

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, NotReady
from tests.support.cluster import Cluster, rollmesh
from tests.support.runs import BASH, TASKS, assert_failed, assert_scored, play, task
from tests.support.sandboxes import BUSYBOX, ISOLATING, engine, needs_bwrap, needs_docker


@pytest.fixture
def site():
    """Not on 127.0.0.1, which inside a sandbox is the sandbox itself."""

    class Hello(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"hello")

    with http.server.ThreadingHTTPServer(("127.0.0.2", 0), Hello) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.2:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("runtime", ISOLATING)
def test_setup_may_reach_more_than_the_agent(new_run, runtime, site):
    fetch = f"curl -fsS {site} 2>/dev/null || echo refused"
    one = task(
        "Inspected",
        f"$ {fetch}\ndone",
        before=fetch,
        check=fetch,
        sandbox={"setup_network": [site]},
    )
    played = play(new_run(harness="bash", runtime=runtime), one)
    seen = [played.info["before"], *played.tool_results, played.info["check"]]
    assert seen == ["hello", "refused\n", "refused\n"]

    widened = new_run(harness="bash", runtime=runtime, sandbox={"network": site})
    assert play(widened, one).tool_results == ["hello"]


@needs_bwrap
def test_no_policy_reaches_the_services(model, monkeypatch):
    class OverTcp(Cluster):
        def address(self, name):
            return f"127.0.0.2:{ports[name]}"

    ports = {
        name: _free_port() for name in ("coordinator", "runtime", "harness", "taskset", "scoring")
    }
    monkeypatch.setenv("ROLLMESH_TOKEN", "dummy")
    settings = {"harness": "bash", "sandbox": {"network": ["127.0.0.2"]}}
    prompt = "".join(f"$ curl -s 127.0.0.2:{port}\n" for port in ports.values())
    with OverTcp() as cluster:
        run = cluster.client.create_run(taskset=TASKS, model={"endpoints": [model.url]}, **settings)
        results = play(run, task(prompt=f"{prompt}done")).tool_results
    assert len(results) == 5
    assert all("network policy does not allow" in result for result in results)


def _free_port():
    with http.server.HTTPServer(("127.0.0.2", 0), None) as server:
        return server.server_port


def test_a_policy_that_the_runtime_cannot_keep_fails_before_any_model_call(new_run, model):
    played = play(new_run(**BASH), task(sandbox={"network": "none"}))
    assert_failed(played, pb.FAILURE_KIND_SANDBOX, pb.PHASE_SETUP, "cannot enforce sandbox.network")
    assert not played.nodes


@needs_bwrap
@needs_docker
def test_with_no_runtime_named_an_image_gets_docker_and_the_rest_bwrap(new_run):
    run, prompt = new_run(harness="bash"), "$ id -un; echo $0\n$ absent 2>&-\ndone"
    assert play(run, task(prompt=prompt)).tool_results[0] == "agent\nbash\n"
    results = play(run, task(prompt=prompt, image=BUSYBOX)).tool_results
    assert results == ["root\nsh\n", "[exit code 127]"]


@needs_docker
def test_without_bwrap_it_is_docker_with_the_default_image(model, tmp_path):
    (tmp_path / "ldd").symlink_to(shutil.which("ldd"))
    default = "python:3.12"
    borrowed = not engine().images.list(default) and engine().api.tag(BUSYBOX, *default.split(":"))
    try:
        with Cluster(env={"PATH": str(tmp_path)}) as cluster:
            run = cluster.client.create_run(taskset=TASKS, model={"endpoints": [model.url]})
            assert_scored(play(run, task("Tested", command="test -e /.dockerenv")), 1)
    finally:
        if borrowed:
            engine().images.remove(default)


@needs_docker
def test_while_the_engine_is_away_episodes_wait_and_spend_nothing(model, tmp_path):
    real = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
    (link := tmp_path / "docker").symlink_to(real)
    settings = {"taskset": TASKS, "model": {"endpoints": [model.url]}}
    settings["runtime"] = {"id": "docker", "image": BUSYBOX}
    with Cluster(env={"DOCKER_HOST": f"unix://{link}"}) as cluster:
        impatient = cluster.client.create_run(limits={"outage_seconds": 1}, **settings)
        patient = cluster.client.create_run(**settings)
        link.unlink()
        patient.submit([task("Tested")])
        played = play(impatient, task("Tested"))
        assert_failed(played, pb.FAILURE_KIND_OUTAGE, pb.PHASE_SETUP, "Docker does not answer")
        link.symlink_to(real)
        (end,) = patient.events(kinds=["episode_ended"], until_idle=True)
    assert (end.attempt, end.episode_ended.reward) == (1, 1)


def test_with_neither_the_message_says_how_to_get_one(model, tmp_path):
    advice = "install the package `bubblewrap`.*Cannot reach Docker.*--runtime subprocess"
    with Cluster(env={"PATH": str(tmp_path), "DOCKER_HOST": f"unix://{tmp_path}/no"}) as cluster:
        settings = {"taskset": TASKS, "model": {"endpoints": [model.url]}}
        with pytest.raises(NotReady, match=advice):
            cluster.client.create_run(harness="bash", **settings)
        played = play(cluster.client.create_run(**settings), task("Tested"))
    assert_failed(played, pb.FAILURE_KIND_SANDBOX, pb.PHASE_SETUP, "bubblewrap")


@needs_bwrap
def test_eval_starts_the_runtime_when_a_task_turns_out_to_need_it(model, tmp_path):
    flags = ["-n1", "--base-url", model.url, "--json", "-o", tmp_path / "run"]
    result = rollmesh("eval", "fix-the-bug", *flags)
    assert (result.returncode, json.loads(result.stdout)["reward_mean"]) == (0, 0), result.stderr


@pytest.fixture
def context(tmp_path):
    """Its Dockerfile leaves a new random number in the image each time that it is built."""
    label = f"test={secrets.token_hex(4)}"
    (tmp_path / "Dockerfile").write_text(
        f"FROM {BUSYBOX}\nLABEL {label}\nCOPY . /context\n"
        "RUN head -c8 /dev/urandom | md5sum >/built\n"
    )
    (tmp_path / "given").write_text("one")
    (tmp_path / "ignored").touch()
    (tmp_path / ".dockerignore").write_text("# not these\nign*\n")
    yield tmp_path
    for image in engine().images.list(filters={"label": label}):
        engine().images.remove(image.id, force=True)


@needs_docker
def test_a_dockerfile_is_built_once_however_many_episodes_ask(new_run, context):
    one = task("Inspected", dockerfile=str(context), check="cat /built /context/given; ls /context")
    began = time.time()
    played = play(new_run(), one, size=6)
    checks = {json.loads(end.traces[0].info_json)["check"] for end in played.of("episode_ended")}
    assert [check.partition("\n")[2] for check in checks] == ["oneDockerfile\ngiven\n"]
    digest = played.of("group_submitted")[0].task.build.digest
    events = engine().events(int(began), int(time.time()) + 1, {"event": "tag"}, decode=True)
    assert sum(digest in event["Actor"]["Attributes"]["name"] for event in events) == 1


@needs_docker
def test_a_failed_build_shows_its_output(new_run, context):
    with (context / "Dockerfile").open("a") as dockerfile:
        print("RUN echo out of $((1 + 1)) cheeses; exit 3", file=dockerfile)
    played = play(new_run(), task("Tested", dockerfile=str(context / "Dockerfile")))
    assert_failed(played, pb.FAILURE_KIND_SANDBOX, pb.PHASE_SETUP, "out of 2 cheeses")


def test_a_missing_dockerfile_is_refused_when_the_task_is_listed(new_run):
    with pytest.raises(InputError, match=r"There is no .*/tests/support/nowhere"):
        play(new_run(), task(dockerfile="nowhere"))
