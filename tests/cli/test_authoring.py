"""`init` and `validate`."""

import json
import shlex
import subprocess
import sys

import pytest

from rollmesh.cli.init import init
from rollmesh.core.errors import InputError
from tests.support.cluster import rollmesh

FLAWED = """
import rollmesh as rm

class Unsolved(rm.Task):
    @rm.reward(weight=0.5)
    def right(self, trace):
        return trace.last_reply == "yes" or self.id == "free"

    @rm.reward(weight=-1)
    def rude(self, trace):
        return trace.last_reply == "no"

class Solved(Unsolved):
    def setup(self):
        assert self.id != "no-setup", "it is missing"

    @rm.solution
    def solution(self):
        return {"wrong": "no", "odd": 7}.get(self.id, "yes")

class InAShell(rm.Task):
    @rm.reward
    async def made(self, sandbox):
        return (await sandbox.exec("test -e made")).ok

    @rm.solution
    async def solution(self, sandbox):
        await sandbox.exec("touch made")

class Plays(rm.Task):
    async def play(self, agents):
        await agents.agent.run((Solved if self.id == "mints" else Unsolved)(prompt="?"))

@rm.taskset
def flawed():
    yield from (Solved(id=id, prompt="?") for id in ("good", "free", "wrong", "odd", "no-setup"))
    yield from (Unsolved(id="unsolved", prompt="?"), InAShell(id="shell", prompt="?"))
    yield from (Plays(id="mints"), Plays(id="mints-unsolved"))
"""


def test_validate_names_each_flaw_and_no_sound_task(tmp_path):
    (tmp_path / "flawed.py").write_text(FLAWED)
    (tmp_path / "run.toml").write_text('model.name = "big"\nsampling.temperature = 0.5')
    flags = ["--runtime=subprocess", "--config=run.toml", "--json"]
    done = rollmesh("validate", "flawed.py", *flags, cwd=tmp_path)
    report = json.loads(done.stdout)
    assert (done.returncode, report["tasks"], report["valid"]) == (1, 9, 5)
    assert report["without_solution"] == 2
    found = {(each["task"], each["run"]): each["message"] for each in report["problems"]}
    expected = {
        ("free", "idle"): "Doing nothing earns 0.5 of 0.5 (right 1, rude 0).",
        ("wrong", "solution"): "The solution earns -1 of 0.5 (right 0, rude 1).",
        ("odd", "solution"): "must return text",
        ("no-setup", "idle"): "Doing nothing failed in setup",
        ("no-setup", "solution"): "it is missing",
    }
    assert found.keys() == expected.keys()
    assert [key for key, text in expected.items() if text not in found[key]] == []


def test_validate_keeps_its_episodes_only_for_a_problem_and_says_how_to_see_them(tmp_path):
    done = rollmesh("validate", "arithmetic", "-n3", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "tasks     3 of 3 valid\n")
    assert not list(tmp_path.glob("runs/*"))

    done = rollmesh("validate", "arithmetic", "-n1", "--pass-reward=2", cwd=tmp_path)
    assert "The solution earns 1 of 2" in done.stdout
    _, _, *command = shlex.split(done.stdout.splitlines()[-1])
    assert "correct = 1" in rollmesh(*command, cwd=tmp_path).stdout


def test_validate_refuses_a_taskset_that_does_not_load(tmp_path):
    (tmp_path / "broken.py").write_text(FLAWED.replace('id="shell"', "idd=1"))
    done = rollmesh("validate", "broken.py", "--runtime=subprocess", cwd=tmp_path)
    assert done.returncode == 2 and "Did you mean 'id'" in done.stderr


def test_init_writes_a_package_that_passes_its_own_test(tmp_path):
    assert "validate word_games.py" in rollmesh("init", "Word_Games", cwd=tmp_path).stdout
    folder = tmp_path / "Word_Games"
    assert 'word-games = "word_games:tasks"' in (folder / "pyproject.toml").read_text()
    argv = [sys.executable, "-m", "unittest"]
    tested = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
    assert tested.returncode == 0 and "Ran 2 tests" in tested.stderr


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("2fast", "cannot name"),
        ("class", "cannot name"),
        ("json", "Choose another name"),
        ("arithmetic", "Choose another name"),
        ("taken", "README.md exists"),
        ("taken/README.md/inner", "Cannot write"),
    ],
)
def test_init_overwrites_and_shadows_nothing(tmp_path, name, complaint):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/README.md").write_text("mine")
    with pytest.raises(InputError, match=complaint):
        init(tmp_path / name)
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == ["mine"]
