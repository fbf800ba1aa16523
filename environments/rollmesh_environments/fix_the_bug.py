"""Small git repositories with one bug each, graded by hidden tests in a clean sandbox."""

import json
from collections.abc import Iterator
from typing import Any

import rollmesh as rm

PROMPT = """The repository in your working directory has a bug: `python3 -m unittest` fails.
Fix {name} in solution.py, so that it does what its docstring says."""

VISIBLE_TEST = """import unittest

from solution import {name}


class Test(unittest.TestCase):
    def test_{name}(self):
        self.assertEqual({name}(*{arguments!r}), {expected!r})
"""

# The agent's code runs in this process, so it only reports. The answers never enter the sandbox.
HIDDEN_TEST = """import json, sys, solution
results = [getattr(solution, sys.argv[1])(*arguments) for arguments in json.load(sys.stdin)]
print("\\n" + json.dumps(results))
"""


class FixTheBug(rm.Task):
    name: str
    source: str
    cases: list[tuple[list[Any], Any]]
    """Arguments, and the result. The agent sees only the first."""

    sandbox: dict[str, Any] = {"memory_mb": 512}
    capture_patch: bool | str = True
    artifacts: list[str] = ["solution.py"]
    clean_grading: bool = True

    async def setup(self, sandbox: rm.Sandbox) -> None:
        arguments, expected = self.cases[0]
        test = VISIBLE_TEST.format(name=self.name, arguments=arguments, expected=expected)
        await sandbox.write("solution.py", self.source)
        await sandbox.write("test_solution.py", test)
        commit = "git -c user.name=rollmesh -c user.email=rollmesh@localhost commit -qm Start"
        made = await sandbox.exec(f"python3 -V && git init -q && git add . && {commit}")
        if not made.ok:
            raise RuntimeError(f"The sandbox needs python3 and git. {made.stderr}")

    @rm.reward(timeout=30)
    async def hidden_tests(self, sandbox: rm.Sandbox) -> bool:
        arguments, expected = zip(*self.cases, strict=True)
        command = ["python3", "-c", HIDDEN_TEST, self.name]
        result = await sandbox.exec(command, stdin=json.dumps(arguments))
        return result.ok and result.stdout.endswith(f"\n{json.dumps(expected)}\n")


BUGS: dict[str, tuple[str, list[tuple[list[Any], Any]]]] = {
    "median": (
        '''def median(numbers):
    """The middle value, or the mean of the two in the middle, as a float."""
    ordered = sorted(numbers)
    return float(ordered[len(ordered) // 2])
''',
        [([[1, 2, 3, 4]], 2.5), ([[5, 1, 3]], 3.0), ([[10, -2]], 4.0), ([[7]], 7.0)],
    ),
    "chunks": (
        '''def chunks(items, size):
    """The items in lists of `size`. The last list may be shorter."""
    return [items[start : start + size] for start in range(0, len(items) - size + 1, size)]
''',
        [
            ([[1, 2, 3], 2], [[1, 2], [3]]),
            ([[], 3], []),
            ([[1], 5], [[1]]),
            ([[1, 2], 1], [[1], [2]]),
        ],
    ),
    "is_leap": (
        '''def is_leap(year):
    """Whether the year has a 29 February in the Gregorian calendar."""
    return year % 4 == 0 and year % 100 != 0
''',
        [([2000], True), ([1900], False), ([2024], True), ([2023], False), ([2400], True)],
    ),
}


@rm.taskset
def fix_the_bug() -> Iterator[FixTheBug]:
    """Fix a function in a small git repository. Use it with `--harness bash`."""
    for name, (source, cases) in BUGS.items():
        prompt = PROMPT.format(name=name)
        yield FixTheBug(id=name, prompt=prompt, name=name, source=source, cases=cases)
