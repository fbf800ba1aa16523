"""Three packages, each under verifiers itself and under rollmesh, on one scripted model."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.workspace import ROOT
from rollmesh import v1 as pb
from rollmesh.workers import environments
from tests.support.runs import play_all
from tests.support.sandboxes import needs_agents
from tests.verifiers.script import asked, script
from tests.verifiers.support import OFFLINE

pytestmark = needs_agents

CHAT = {"harness": {"id": "null"}}
CASES = {
    "single-turn": ("boxed_sums", {"agent": CHAT}, [[1.0], [0.2], [0.1], [0.9]]),
    "tools": (
        "corner_shop",
        {"agent": CHAT | {"max_turns": 4}},
        [[0.5], [-0.5], [-0.5], [-0.25], [-0.25], [-0.25]],
    ),
    "two agents": (
        "twenty_questions",
        {"guesser": {}, "keeper": {}},
        [[1.0, 0.0], [0.9, 0.0], [-0.3, 1.0]],
    ),
}


@pytest.fixture(scope="session")
def under_verifiers(package, tmp_path_factory):
    uv = pytest.importorskip("uv").find_uv_bin()
    environment = environments.installed(package.environment(""))
    home = tmp_path_factory.mktemp("home")
    (home / ".local/bin").mkdir(parents=True)
    (home / ".local/bin/uv").symlink_to(uv)
    left_out = ("XDG_CACHE_HOME", "PYTHONDONTWRITEBYTECODE")
    variables = {name: value for name, value in os.environ.items() if name not in left_out}
    variables |= {"HOME": str(home), "UV_PYTHON": str(Path(sys.executable).resolve())}
    downloads = subprocess.check_output([uv, "cache", "dir", "--color=never"], text=True)
    variables["UV_CACHE_DIR"] = downloads.strip()
    # It would install what its agent imports in mid-run, where it has no route out.
    argv = [*OFFLINE, environment / "bin/python", Path(__file__).with_name("write_agent.py")]
    agent = subprocess.check_output(argv, env=variables, cwd=ROOT, text=True).strip()
    for verb in ("lock", "sync"):
        subprocess.run(
            [uv, verb, "-q", "--no-config", "--script", agent], env=variables, check=True
        )

    def run(module, seats, folder):
        env = {name: seat | {"runtime": {"type": "subprocess"}} for name, seat in seats.items()}
        env["taskset"] = {"id": module}
        argv = [*OFFLINE, sys.executable, "-m", "tests.verifiers.reference", environment, folder]
        subprocess.run([*argv, json.dumps(env)], env=variables, cwd=ROOT, check=True)
        episodes = list(map(json.loads, (folder / "run/traces.jsonl").read_text().splitlines()))
        assert all(episode["ok"] for episode in episodes)
        episodes.sort(key=lambda episode: episode["task"]["data"]["idx"])
        return episodes, json.loads((folder / "asked.json").read_text())

    return run


def theirs(trace):
    rewards = {name: (r["score"], r["weight"]) for name, r in trace["rewards"].items()}
    return rewards or {"none": (0, 1)}, trace["metrics"], trace["info"]


def ours(trace):
    rewards = {s.name: (s.value, s.weight) for s in trace.scores if s.HasField("weight")}
    metrics = {s.name: s.value for s in trace.scores if not s.HasField("weight")}
    return rewards, metrics, json.loads(trace.info_json or "{}")


def play_case(case, new_run, model, first=None):
    module, seats, rewards = CASES[case]
    model.script, run, rewards = script, new_run(module, seats), rewards[:first]
    episodes = [played.ended for played in play_all(run, list(run.tasks())[:first])]
    assert [each.status for each in episodes] == [pb.STATUS_SCORED] * len(rewards), episodes
    assert [[round(t.reward, 9) for t in each.traces] for each in episodes] == rewards
    return episodes


@pytest.mark.parametrize("case", CASES)
def test_the_rewards_are_those_of_the_slow_comparison(case, new_run, model):
    play_case(case, new_run, model, first=3)  # each of the shop's episodes starts a server


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_scores_and_the_models_prompts_are_the_same(
    case, new_run, model, under_verifiers, tmp_path
):
    episodes = play_case(case, new_run, model)
    reference, prompts = under_verifiers(*CASES[case][:2], tmp_path)
    assert [{t.seat: ours(t) for t in each.traces} for each in episodes] == [
        {t["agent"]["name"]: theirs(t) for t in each["traces"]} for each in reference
    ]
    assert asked(model.calls) == prompts
