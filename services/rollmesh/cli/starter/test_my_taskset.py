import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

from rollmesh.testing import Call, FakeModel

TASKSET = str(Path(__file__).with_name("my_taskset.py"))


def rollmesh(command: str, *flags: str) -> Any:
    with tempfile.TemporaryDirectory() as output:
        argv = [sys.executable, "-m", "rollmesh", command, TASKSET, "--json", "-o", output, *flags]
        return json.loads(subprocess.run(argv, stdout=subprocess.PIPE).stdout)


class Test(unittest.TestCase):
    def test_the_solution_earns_full_marks_and_doing_nothing_does_not(self) -> None:
        report = rollmesh("validate")
        self.assertEqual((report["problems"], report["without_solution"]), ([], 0))

    def test_a_model_that_miscounts_earns_nothing(self) -> None:
        def miscount(call: Call) -> str:
            return str(call.prompt.split("'")[3].count("a") + 1)

        with FakeModel(miscount) as model:
            self.assertEqual(rollmesh("eval", "--base-url", model.url)["reward_mean"], 0)
