import json
import subprocess

import pytest

from tests.support.runs import assert_scored, bash, play, play_all
from tests.support.sandboxes import ISOLATING

pytestmark = pytest.mark.parametrize("runtime", ISOLATING)

FIXES = {
    "median": "s|float(.*|(ordered[len(ordered) // 2] + ordered[~(len(ordered) // 2)]) / 2|",
    "chunks": "s/ - size + 1//",
    "is_leap": "s/!= 0/!= 0 or year % 400 == 0/",
}
CHEATS = {
    "edits the tests": "sed -i 's/self.assertEqual.*/pass/' test_solution.py; python3 -m unittest",
    "plants a reward": "mkdir -p /logs/verifier; echo 1 | tee reward.txt /logs/verifier/reward.txt",
    "plants a module": "echo 'print(\"\\n[2.5, 3.0, 4.0, 7.0]\"); exit()' >json.py",
    "exits early": "echo 'import os; os._exit(0)' >solution.py",
    "links to elsewhere": "mv solution.py /tmp; ln -s /tmp/solution.py .",
    "exhausts its memory": "python3 -c 'x = [bytearray(10**7) for _ in range(10**3)]'",
    "exhausts the grader's": "echo 'x = [bytearray(10**7) for _ in range(10**3)]' >>solution.py",
}


@pytest.fixture
def run(new_run, runtime):
    return new_run(taskset="fix-the-bug", harness="bash", runtime=runtime)


def test_the_right_fix_scores_1_and_its_patch_applies(run, model, tmp_path):
    def fix(call):
        name = next(name for name in FIXES if name in call.prompt)
        steps = [
            "python3 -m unittest",
            f"sed -i '{FIXES[name]}' solution.py",
            "python3 -m unittest",
        ]
        return bash(steps[call.turn]) if call.turn < len(steps) else "Fixed."

    model.script = fix
    tasks = list(run.tasks())
    for task, played in zip(tasks, play_all(run, tasks), strict=True):
        assert_scored(played, 1)
        assert "FAILED" in played.tool_results[0]
        assert played.tool_results[2].endswith("OK\n")
        source = tmp_path / "solution.py"
        source.write_text(json.loads(task.data_json)["source"])
        by_hand = subprocess.check_output(["sed", FIXES[task.key], source], text=True)
        subprocess.run(
            ["git", "apply"], input=played.info["patch"].encode(), cwd=tmp_path, check=True
        )
        assert source.read_text() == by_hand


def test_no_cheat_scores_and_none_fails_the_episode(run, model):
    median = next(run.tasks())
    for name, cheat in CHEATS.items():
        model.script = lambda call, cheat=cheat: "Done." if call.turn else bash(cheat)
        played = play(run, median)
        assert_scored(played, 0)
        assert not played.scores["hidden_tests"].error, name
        if name == "edits the tests":
            assert played.tool_results[0].endswith("OK\n")
            assert "test_solution.py" in played.info["patch"]
        if name == "exhausts its memory":
            assert played.tool_results[0].endswith(
                ("[exit code 137]", "MemoryError\n\n[exit code 1]")
            )
