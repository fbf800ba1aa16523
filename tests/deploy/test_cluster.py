"""The manifests on a real cluster, with the trainer and the model server outside it."""

import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest
import yaml

from rollmesh import v1 as pb
from tests.deploy.stack import DEPLOY, KEY, SERVICES, Stack, until, why_not
from tests.deploy.trainer import Courier, Trainer
from tests.store.support import assert_sound
from tests.support.cluster import rollmesh
from tests.support.runs import Played, task

WHY_NOT = why_not()
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(WHY_NOT), reason=WHY_NOT),
    pytest.mark.timeout(1800),
]
REPLICAS = dict.fromkeys(SERVICES, 1) | {"coordinator": 2}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("kubernetes"))
    try:
        stack.add_taskset(Path(__file__).with_name("errands.py"))
        stack.apply()
        yield stack
    finally:
        try:
            print(stack.describe())  # pytest shows it after a failure
        finally:
            stack.remove()


@pytest.fixture
def model(stack):
    with Courier(stack.own_host) as model:
        yield model


def settings(model):
    return {
        "taskset": "/tasksets/errands.py",
        "model": {"endpoints": [model.url]},
        "retries": {"episode": 0},
    }


def test_every_service_comes_up(stack):
    assert Counter(pod.service for pod in stack.pods()) == REPLICAS
    assert all(pod.passes("") and pod.metrics() for pod in stack.pods())
    until(lambda: all(each["status"]["disruptionsAllowed"] == 1 for each in stack.get("pdb")))
    assert {each["metadata"]["name"] for each in stack.get("pdb")} == set(SERVICES)


def test_each_secret_reaches_only_those_that_need_it(stack):
    def those_where(test):
        return {
            pod.service
            for pod in stack.pods()
            if stack.kubectl("exec", pod.name, "--", "sh", "-c", f"! {test} || echo yes").stdout
        }

    assert those_where("test -s /token/token") == set(SERVICES)
    assert those_where('test "$OPENAI_API_KEY"') == {"coordinator"}
    assert those_where('test "$PGPASSWORD$ROLLMESH_STORE"') == {"coordinator"}
    assert those_where("test -e /var/run/secrets/kubernetes.io") == {"runtime"}
    assert those_where("test -e /tasksets/errands.py") == {"harness", "taskset", "scoring"}


def test_the_runtime_has_rights_only_over_sandboxes(stack):
    def may(action, namespace):
        account = f"--as=system:serviceaccount:{stack.namespace}:runtime"
        asked = ["auth", "can-i", *action.split(), account, f"--namespace={namespace}"]
        return {"yes\n": True, "no\n": False}[stack.kubectl(*asked, check=False).stdout]

    assert may("create pods", stack.sandboxes)
    assert not may("get secrets", stack.sandboxes)
    assert not any(
        may(each, stack.namespace) for each in ("create pods", "get pods", "get secrets")
    )


def test_the_api_server_takes_what_this_cluster_cannot_run(stack):
    """The volume's claim, the requests, and the page's autoscaler."""
    page = (DEPLOY.parent / "docs/reference/deploy.md").read_text()
    patches = re.findall(r"^```yaml\n(patches:.*?)^```", page, re.M | re.S)
    assert patches
    for patch in patches:
        # Under other names, since a claim cannot be added to a StatefulSet that exists.
        stack.submit(
            stack.settings | yaml.safe_load(patch) | {"nameSuffix": "-dry"}, dry_run="server"
        )


def test_eval_runs_the_example_with_the_coordinators_key(stack, model, tmp_path):
    model.script = lambda call: "3"
    env = os.environ | {"ROLLMESH_TOKEN_FILE": str(stack.folder / "secrets/token")}
    with stack.forwarded() as address:
        flags = ["--server", address, "--base-url", model.url, "--json"]
        done = rollmesh("eval", "/tasksets/letters.py", *flags, cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert (summary["scored"], summary["reward_mean"]) == (3, pytest.approx(1 / 3))
    assert {call.headers["Authorization"] for call in model.calls} == {f"Bearer {KEY}"}


def test_a_program_in_a_sandbox_reaches_its_own_coordinator(stack, model):
    body = json.dumps({"messages": [{"role": "user", "content": "Go."}]})
    key = '--header "Authorization: Bearer $OPENAI_API_KEY"'
    ask = f"wget -qO- {key} --post-data '{body}' \"$OPENAI_BASE_URL/chat/completions\""
    harness = {"id": "command", "command": f"{ask} | grep -q Done && cp parcel doorstep"}
    with stack.client() as client:
        run = client.create_run(**settings(model), harness=harness, concurrency=2)
        run.submit([task("SandboxErrand")] * 4)
        played = Played(list(run.events(until_idle=True)))
    assert [ended.reward for ended in played.of("episode_ended")] == [1] * 4, played.events[-2:]
    until(lambda: not stack.sandbox_pods())


def test_a_run_goes_through_a_scale_up_a_deleted_pod_and_a_rolling_update(stack, model):
    with stack.client() as client:
        trainer = Trainer(client.create_run(**settings(model)), model)
        scale_up(stack, trainer)
        delete_a_harness_pod(stack, trainer)
        assert trainer.of("attempt_abandoned") == []

        lost = kill_a_harness_pod(stack, trainer)
        abandoned = trainer.of("attempt_abandoned")
        assert len(abandoned) == lost
        assert not any(event.attempt_abandoned.spent_retry for event in abandoned)
        assert_metrics_agree(stack, client, trainer)

        replace_every_pod(stack, trainer)
        assert trainer.of("attempt_abandoned") == abandoned
        assert_metrics_agree(stack, client, trainer)

        assert_sound(trainer.events, trainer.episodes)
        assert trainer.events == list(trainer.run.events(until_idle=True))
    endings = [event.episode_ended for event in trainer.of("episode_ended")]
    assert {(ended.status, ended.reward) for ended in endings} == {(pb.STATUS_SCORED, 1)}
    until(lambda: not stack.sandbox_pods())
    print(f"{trainer.episodes} episodes, {len(trainer.events)} events, {lost} attempts lost")


def scale_up(stack, trainer):
    """An autoscaler keeps its minimum even where it has no metrics."""
    with trainer.working():
        for service, count in REPLICAS.items():
            patch = f"- {{op: replace, path: /spec/minReplicas, value: {count + 1}}}"
            target = {"kind": "HorizontalPodAutoscaler", "name": service}
            stack.settings["patches"].append({"target": target, "patch": patch})
        stack.apply()
        assert Counter(pod.service for pod in stack.pods()) == Counter(REPLICAS) + Counter(SERVICES)
        scorers = {pod.name for pod in stack.pods("scoring")}
        until(lambda: scorers_in(trainer) == scorers)


def delete_a_harness_pod(stack, trainer):
    with trainer.model.holding():
        hold_work_on_every_pod(stack, trainer)
        leaving, *_ = stack.pods("harness")
        with trainer.working():
            stack.kubectl("delete", "pod", leaving.name, "--wait=false")
            stack.wait_for_rollouts()
        assert leaving.work() and not leaving.passes("")
    until(lambda: not stack.pods(leaving=True))
    trainer.wait_for_all()


def kill_a_harness_pod(stack, trainer):
    """Gives the number of agents that it had."""
    with trainer.model.holding():
        hold_work_on_every_pod(stack, trainer)
        victim, *_ = stack.pods("harness")
        agents = victim.work()
        stack.kubectl("delete", "pod", victim.name, "--grace-period=1")
        stack.wait_for_rollouts()
    trainer.wait_for_all()
    return agents


def replace_every_pod(stack, trainer):
    with trainer.model.holding():
        hold_work_on_every_pod(stack, trainer)
        old = stack.pods()
        with trainer.working():
            stack.kubectl("rollout", "restart", "deployment")
            stack.wait_for_rollouts()
            until(lambda: not set(old) & set(stack.pods()))
        draining = [pod for pod in old if pod.service != "scoring"]
        assert set(draining) <= set(stack.pods(leaving=True))
        assert all(pod.work() and pod.passes("liveness") and not pod.passes("") for pod in draining)
    with trainer.working():  # while the stream, and every call, moves to a new coordinator
        until(lambda: not stack.pods(leaving=True))
    trainer.wait_for_all()
    assert Counter(pod.service for pod in stack.pods()) == Counter(pod.service for pod in old)
    assert not any(stack.restarts().values())


def hold_work_on_every_pod(stack, trainer):
    """Except the scoring service's, since these episodes wait before they come to that."""
    trainer.wait_for_all()
    pods = stack.pods("coordinator", "runtime", "harness", "taskset")
    for coordinator in stack.pods("coordinator") * 4:
        with stack.client(coordinator) as client:
            trainer.hold(["SandboxErrand", "Errand"], through=client)
        if all(pod.work() for pod in pods):
            return
    raise AssertionError(f"some were given no work: {[(pod.name, pod.work()) for pod in pods]}")


def scorers_in(trainer):
    traces = (event.episode_ended.traces[0] for event in trainer.of("episode_ended"))
    return {json.loads(trace.info_json or "{}").get("scored_by") for trace in traces} - {None}


def assert_metrics_agree(stack, client, trainer):
    """A coordinator's JSON log says which attempts were its own, in this run or an earlier one."""
    events = {}
    for run in client.runs():
        for event in client.run(run.id).events(until_idle=True):
            events.setdefault((run.id, event.episode_id, event.attempt), []).append(event)
    attempts = Counter(key for key in events if key[1])

    def logged():
        return {
            name: [
                (line["run"], line["episode"], line["attempt"])
                for line in lines
                if "attempt" in line
            ]
            for name, lines in stack.logs().items()
        }

    until(lambda: sum(map(len, logged().values())) >= len(attempts))
    assert Counter(key for keys in logged().values() for key in keys) == attempts

    for pod in stack.pods("coordinator"):
        own = Played([event for key in logged()[pod.name] for event in events[key]])
        usages = [call.usage for call in own.of("call")]
        expected = {
            "episodes_total scored": len(own.of("episode_ended")),
            "episodes_total failed": 0,
            "episodes_running": 0,
            "failed_attempts_total lost": len(own.of("attempt_abandoned")),
            "phase_seconds_count agent": len(own.of("episode_ended")),
            "model_calls_total": len(usages),
            "tokens_total prompt": sum(usage.prompt_tokens for usage in usages),
            "tokens_total completion": sum(usage.completion_tokens for usage in usages),
        }
        metrics = pod.metrics()
        assert {name: metrics.get(name, 0) for name in expected} == expected

    def counted(status):
        name = f"run_episodes {trainer.run.id} {status}"
        return {pod.metrics()[name] for pod in stack.pods("coordinator")}

    until(lambda: (counted("scored"), counted("unfinished")) == ({trainer.episodes}, {0}))
    assert sum(pod.metrics().get("tokens_total completion", 0) for pod in stack.pods()) > 0
    until(lambda: not any(pod.work() for pod in stack.pods()))
