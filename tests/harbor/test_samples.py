"""Every sample task, under Harbor's own validation and in real Docker."""

import json
import os
import subprocess
from http.server import BaseHTTPRequestHandler

import pytest

from rollmesh.harness.programs.terminus import Terminus
from rollmesh.runtime import bundles
from rollmesh.testing import Answer
from tests.harbor.samples import AGENTS_HOST, ALLOWED, HOST, VERIFIERS_HOST, samples
from tests.harbor.support import IMAGE, serving, task, write, write_all
from tests.support.cluster import rollmesh
from tests.support.runs import bash
from tests.support.sandboxes import needs_agents, needs_docker

NAMES = list(samples())
VALIDATE = """
import json, sys
from pathlib import Path
from harbor.lint import lint_task
from harbor.lint.models import LintRule
from harbor.models.task.task import Task
def findings(path):
    found = lint_task(path, selected_rules={LintRule.UNKNOWN_CONFIG_FIELD})
    return [each.message for each in found] + ["not valid"] * (not Task.is_valid_dir(path))
print(json.dumps({path.name: findings(path) for path in Path(sys.argv[1]).iterdir()}))
"""


class Welcome(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with serving(Welcome, AGENTS_HOST) as port, serving(Welcome, VERIFIERS_HOST, port):
        yield write_all(tmp_path_factory.mktemp("tasks"), samples(port))


def run(command, folder, out, *flags):
    flags = [f"--set=taskset.forward_env={ALLOWED}", "-o", out, "--json", *flags]
    ran = rollmesh(command, folder, *flags, env=os.environ | HOST)
    assert ran.returncode in (0, 1), ran.stderr
    return ran


def episodes(out, *flags):
    """By their task's name."""
    lines = rollmesh("export", out, "--format=episodes", *flags).stdout.splitlines()
    return {row["task"]["id"]: row for row in map(json.loads, lines)}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("runs") / "validate"


@pytest.fixture(scope="module")
def validated(folder, out):
    return run("validate", folder, out)


@pytest.fixture(scope="module")
def solved(validated, out):
    return episodes(out, "--run=solution")


@pytest.fixture(scope="module")
def idle(validated, out):
    return episodes(out, "--run=idle")


@needs_agents
async def test_harbor_accepts_every_sample_and_rejects_broken_tasks(tmp_path):
    write_all(tmp_path / "tasks", samples())
    write(tmp_path / "tasks/no-tests", task() | {"tests/test.sh": None})
    write(tmp_path / "tasks/misspelt", task(IMAGE + "memory_gb = 1"))
    python = await bundles.installed(Terminus.bundle) / "bin/python"
    argv = [python, "-c", VALIDATE, tmp_path / "tasks"]
    printed = subprocess.check_output(argv, text=True, env={"HOME": str(tmp_path)})
    findings = json.loads(printed)
    assert {name: found for name, found in findings.items() if found and name in NAMES} == {}
    assert findings["no-tests"] and findings["misspelt"]


@pytest.mark.slow
@pytest.mark.timeout(900)
@needs_agents
@needs_docker
@pytest.mark.parametrize(("agent", "reward"), [("oracle", 1), ("nop", 0)])
async def test_harbor_itself_lints_the_samples_and_gives_the_same_rewards(tmp_path, agent, reward):
    if subprocess.run("docker compose version", shell=True, capture_output=True).returncode:
        pytest.skip("Harbor needs `docker compose`")
    python = await bundles.installed(Terminus.bundle) / "bin/python"
    env = {name: value for name, value in os.environ.items() if name.startswith("DOCKER_")}
    env |= {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "HARBOR_TELEMETRY": "0"}
    env |= {name: HOST[name] for name in ALLOWED.split(",")}

    def harbor(*arguments):
        argv = [python, "-m", "harbor.cli.main", *arguments]
        subprocess.run(argv, env=env, cwd=tmp_path, check=True)

    harbor("lint", "--ignore=shared-verifier", *write_all(tmp_path / "tasks", samples()).iterdir())
    # To keep a network policy, Harbor would pull an image of its own.
    harbor("run", "--path=tasks", "--exclude-task-name=network", f"--agent={agent}", "--yes", "-q")
    results = [json.loads(path.read_text()) for path in tmp_path.glob("jobs/*/*/result.json")]
    rewards = {
        each["task_name"]: each["exception_info"] or each["verifier_result"]["rewards"]["reward"]
        for each in results
    }
    assert rewards == dict.fromkeys(set(NAMES) - {"network"}, reward)


@needs_docker
class TestInDocker:
    def test_validate_finds_no_problem(self, validated):
        report = json.loads(validated.stdout)
        assert (report["problems"], report["without_solution"]) == ([], 0)
        assert report["valid"] == len(NAMES)

    def test_each_scores_1_with_its_solution(self, solved):
        assert sorted(solved) == sorted(NAMES)
        wrong = [
            (name, row.get("failure"), [trace["info"] for trace in row["traces"]])
            for name, row in solved.items()
            if row["reward"] != 1
        ]
        assert wrong == []

    def test_each_scores_0_without(self, idle):
        outcomes = {name: (row["reward"], row.get("failure")) for name, row in idle.items()}
        assert outcomes == dict.fromkeys(NAMES, (0, None))

    def test_each_step_has_a_trace_until_one_misses_its_minimum(self, solved, idle):
        def steps(row):
            return [trace["info"]["step"] for trace in row["traces"]]

        assert steps(solved["steps"]) == ["first", "second", "third"]
        assert steps(idle["steps"]) == ["first"]

    def test_no_value_of_a_hosts_variable_is_stored_or_logged(self, validated, solved, out):
        assert "JUDGE=${HARBOR_JUDGE}" in solved["variables"]["traces"][0]["info"]["test_output"]
        everything = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
        everything += (validated.stdout + validated.stderr).encode()
        assert b"GIVEN=${HARBOR_ALLOWED}" in everything
        assert [value for value in HOST.values() if value.encode() in everything] == []

    def test_a_model_gets_the_tools_of_each_transport_and_may_break_one(
        self, folder, tmp_path, model
    ):
        names = ["local_word", "web_word", "old_word", "web_quit", "web_word"]
        replies = [Answer(tool_calls=[(name, "{}")]) for name in names]
        replies += [bash("echo beta > /done"), "Done."]
        model.script = lambda call: replies[call.turn]
        flags = ["--set=taskset.tasks=mcp", "--base-url", model.url]
        assert json.loads(run("eval", folder, tmp_path / "run", *flags).stdout)["reward_mean"] == 1
        results = [text for role, text in model.calls[-1].messages if role == "tool"]
        assert results[:3] == ["alpha", "beta ${HARBOR_ALLOWED}", "gamma"]
        assert all(text.startswith("Error: The tool's server failed") for text in results[3:5])

    @pytest.mark.slow
    @needs_agents
    def test_a_real_agent_plays_each_step_as_its_user(self, folder, tmp_path, model):
        commands = {"one": "touch one", "two": "id -un > two", "three": "touch three"}

        def terminus(call):
            (command,) = (it for name, it in commands.items() if f"Make {name}." in call.prompt)
            keys = [{"keystrokes": f"{command}\n", "duration": 2}]
            return json.dumps({"analysis": "", "plan": "", "commands": keys, "task_complete": True})

        model.script = terminus
        flags = ["--harness=terminus-2", "--set=sandbox.network=none", "--base-url", model.url]
        run("eval", folder, tmp_path / "run", "--set=taskset.tasks=steps", *flags)
        row = episodes(tmp_path / "run")["steps"]
        assert (row.get("failure"), row["reward"], len(row["traces"])) == (None, 1, 3)
