import sys

import rollmesh as rm
from rollmesh import grading

RUBRIC = {"apples": 3, "pears": 1, "worms": -2}


class Lenient(rm.Task):
    floor_errors: bool = True
    floor: float = -7


class Async(Lenient):
    @rm.reward
    async def agrees(self, trace, judge):
        return await grading.matches_reference(judge, trace, ["apples", "quinces"])

    @rm.reward(weight=10)
    async def quality(self, trace, judge):
        return await grading.by_rubric(judge, trace, RUBRIC)


class Blocking(Lenient):
    @rm.reward
    def agrees(self, trace, judge):
        return grading.matches_reference(judge, trace, ["apples", "quinces"])

    @rm.reward(weight=10)
    def quality(self, trace, judge):
        return grading.by_rubric(judge, trace, RUBRIC)


class Catching(Lenient):
    @rm.reward
    def agrees(self, trace, judge):
        try:
            return grading.matches_reference(judge, trace, "apples")
        except Exception:
            return 0


class Forgetful(Lenient):
    @rm.reward
    async def agrees(self, trace, judge):
        return bool(grading.matches_reference(judge, trace, "apples"))


class AsyncMath(Lenient):
    @rm.reward
    async def correct(self, trace):
        return grading.same_math(trace.last_reply, "1")


class Tested(Lenient):
    """The reply is the module under test."""

    command: list[str] = [sys.executable, "-m", "pytest"]
    sandbox: dict = {"env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}}

    async def finalize(self, trace, sandbox):
        await sandbox.write("work.py", trace.last_reply)
        tests = "import work\ndef test_a(): assert work.a\ndef test_b(): assert work.b"
        await sandbox.write("tests/test_work.py", tests)

    @rm.reward
    async def passes(self, trace, sandbox):
        return self.share(trace, await grading.run_pytest(sandbox, "tests", command=self.command))

    def share(self, trace, report):
        trace.info["problem"] = report.problem
        return report.share_passed(f"tests/test_work.py::test_{each}" for each in "ab")


class TestedBlocking(Tested):
    def passes(self, trace, sandbox):
        return self.share(trace, grading.run_pytest(sandbox, "tests", command=self.command))


class Chore(rm.Task):
    """It has no reward."""

    answer: int = 42


@rm.taskset
def tasks():
    yield Async(prompt="Name a fruit.")
