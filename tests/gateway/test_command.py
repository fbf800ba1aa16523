"""Any program as the agent, and whose fault its ending is."""

import asyncio
import json
import shlex
import sys
import threading

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.testing import Answer
from tests.support.cluster import Cluster, eventually, rollmesh
from tests.support.runs import (
    HARNESSES,
    HERE,
    TASKS,
    Played,
    assert_failed,
    assert_scored,
    play,
    task,
)
from tests.support.sandboxes import ISOLATING

ASK = """
import json, os, sys, urllib.request
messages = [{"role": "user", "content": sys.stdin.buffer.read().decode()}]
assert json.load(open(os.environ["ROLLMESH_MESSAGES"]))[-1] == messages[0]
messages[0]["content"] += os.environ.get("SUFFIX", "")
body = json.dumps({"model": os.environ["ROLLMESH_MODEL"], "messages": messages}).encode()
key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, body, key)).read()
"""


def program(then="true", python=sys.executable, **settings):
    return {"id": "command", "command": f"{python} -c {shlex.quote(ASK)} && {then}", **settings}


@pytest.mark.parametrize("runtime", ISOLATING)
def test_a_program_with_no_network_gets_any_prompt_whole(new_run, model, runtime):
    prompt = "--help \0 $(reboot) 'é" + "x" * 140_000 + "\nhello"
    run = new_run(harness=program(python="python3"), runtime=runtime)
    assert_scored(play(run, task(prompt=prompt)), 1)
    assert model.calls[0].prompt == prompt


@pytest.fixture(scope="module")
def own_cluster(private_token):
    with Cluster(env={"SUFFIX": "!", "OTHER": "secret"}) as cluster:
        yield cluster


def test_a_program_has_a_private_home_and_only_the_variables_that_are_named(own_cluster, model):
    private = 'test -z "$OTHER" && test "$SET" = 1 && test -w "$HOME" && test -z "$(ls -A)"'
    harness = program(private, forward_env="SUFFIX", env={"SET": "1"})
    server = {"name": "fake", "endpoints": [model.url]}
    run = own_cluster.client.create_run(
        taskset=TASKS, model=server, harness=harness, runtime="subprocess"
    )
    assert_scored(play(run), 0)
    assert model.calls[0].prompt == "hello!"


def test_a_program_in_the_sandbox_cannot_read_ahead_or_end_its_own_episode(new_run):
    finish = shlex.quote(ASK.replace("/chat/completions", "/episode/finish"))
    refused = f"printf hello | {sys.executable} -c {finish} 2>&1 | grep -q 'Error 404'"
    run = new_run(harness=program(f"{refused} && kill -9 $$"), runtime="subprocess")
    assert_scored(play(run), 1, "agent_killed")


@pytest.mark.parametrize(
    ("harness", "complaint"),
    [
        ({"id": "command", "command": "no-such-agent"}, "exited with code 127"),
        ({"id": "command", "command": "true"}, "ended without a reply"),
        ({"id": "command", "command": "kill -9 $$"}, "exited with code 137"),
        (program('echo "broke at $OPENAI_API_KEY"; exit 3'), "code 3. It said: broke at [key]"),
        (program("kill -SEGV $$"), "exited with code 139"),
    ],
)
def test_an_agents_own_crash_is_never_a_reward(new_run, harness, complaint):
    played = play(new_run(harness=harness, runtime="subprocess"))
    assert_failed(played, pb.FAILURE_KIND_HARNESS, pb.PHASE_AGENT, complaint)


def test_an_agent_that_hangs_before_it_asks_is_never_a_reward(new_run):
    harness = {"id": "command", "command": "sleep 60"}
    played = play(new_run(harness=harness, runtime="subprocess", limits={"seconds": 0.2}))
    assert_failed(played, pb.FAILURE_KIND_HARNESS, pb.PHASE_AGENT, "before it asked")


@pytest.mark.parametrize(
    ("harness", "finish_reason", "stop_reason"),
    [
        (program("kill -9 $$"), "stop", "agent_killed"),
        (program("exit 3", score_errors=True), "stop", "agent_error"),
        (program("exit 3"), "length", "reply_limit"),
        (program("sleep 60"), "stop", "time_limit"),
    ],
)
def test_an_ending_that_the_policy_can_cause_is_scored(
    new_run, model, harness, finish_reason, stop_reason
):
    model.script = lambda call: Answer("hello", finish_reason=finish_reason)
    limits = {"seconds": 3 if stop_reason == "time_limit" else 600}
    run = new_run(harness=harness, runtime="subprocess", limits=limits)
    assert_scored(played := play(run), 1, stop_reason)
    assert ("exited with code" in played.trace.agent_error) == (stop_reason != "time_limit")


PICTURE = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]


@pytest.mark.parametrize(
    ("harness", "fields", "complaint"),
    [
        (f"{HARNESSES}:Twice", {"follow_ups": ["more"]}, "has follow-ups, which the harness"),
        ("chat", {"skills": ["."]}, "has skills"),
        ("chat", {"prompt": [{"role": "user", "content": PICTURE}]}, "no place for an image"),
    ],
)
def test_an_impossible_pairing_is_refused_before_any_episode(new_run, harness, fields, complaint):
    run = new_run(harness=harness)
    with pytest.raises(InputError, match=complaint):
        run.submit([task(**fields)])
    assert not run.state().counts.episodes


def test_settings_that_an_agent_cannot_take_are_refused(new_run):
    for settings in ({"disabled_tools": "shell"}, {"forward_env": "NO_SUCH_VARIABLE"}):
        with pytest.raises(InputError, match=f"harness.{next(iter(settings))}"):
            new_run(harness=program(**settings), runtime="subprocess")


def test_a_skills_folder_beside_the_taskset_counts_unless_it_is_empty(model, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import rollmesh as rm\n"
        "class One(rm.Task):\n    @rm.reward\n    def one(self): return 1\n"
        "@rm.taskset\ndef mine(): yield One(prompt='hello')\n"
    )
    (tmp_path / "skills").mkdir()
    command = ["eval", "mine.py", "--base-url", model.url, "--json"]
    assert rollmesh(*command, cwd=tmp_path).returncode == 0
    (tmp_path / "skills/fold").mkdir()
    (tmp_path / "skills/fold/SKILL.md").write_text("Fold it.")
    refused = rollmesh(*command, cwd=tmp_path)
    assert refused.returncode == 2 and "has skills" in refused.stderr
    reads = program('grep -q Fold "$HOME/skills/fold/SKILL.md"')["command"]
    flags = ["--harness", "command", "--runtime", "subprocess", "--set", f"harness.command={reads}"]
    (tmp_path / "more/iron").mkdir(parents=True)
    (tmp_path / "more/iron/SKILL.md").write_text("Iron it.")
    (tmp_path / "more/run.toml").write_text('harness.skills = ["iron"]')
    flags[-1] += ' && grep -q Iron "$HOME/skills/iron/SKILL.md"'
    done = rollmesh(*command, *flags, "--config", "more/run.toml", cwd=tmp_path)
    assert json.loads(done.stdout)["scored"] == 1


def test_rewards_see_the_answer_that_a_harness_gives_in_place_of_a_reply(new_run, model):
    model.script = lambda call: "HELLO"
    assert_scored(play(new_run(harness=f"{HARNESSES}:Computing")), 1)


def test_a_home_that_was_spoiled_before_a_follow_up_is_scored(new_run):
    run = new_run(harness=program('rm -r "$HOME"; touch "$HOME"'), runtime="subprocess")
    assert_scored(play(run, task(follow_ups=["more"])), 1, "agent_error")


@pytest.mark.parametrize("service", ["runtime", "harness", "taskset", "coordinator"])
def test_a_program_runs_again_for_free_when_a_service_is_killed_under_it(
    own_cluster, model, service
):
    is_killed = threading.Event()

    async def script(call):
        while not is_killed.is_set():
            await asyncio.sleep(0.01)
        return "hello"

    model.script = script
    run = own_cluster.client.create_run(
        taskset=TASKS,
        model={"endpoints": [model.url]},
        harness=program(),
        runtime="subprocess",
        intercepts={"look": f"{HERE.parent}/hooks/plugs.py"},
        retries={"episode": 0},
    )
    run.submit([task()])
    eventually(lambda: model.calls)
    own_cluster.kill(service)
    own_cluster.start(service)
    is_killed.set()
    played = Played(list(run.events(until_idle=True)))
    assert_scored(played, 1)
    assert {each.failure.kind for each in played.of("attempt_abandoned")} == {pb.FAILURE_KIND_LOST}
