"""Which tests passed, from pytest's JUnit report. What a test prints has no part in that."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, overload
from xml.etree import ElementTree

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, InputError
from rollmesh.grading.steps import Later, Steps, follow

if TYPE_CHECKING:
    from rollmesh.rpc.sandbox import BlockingSandbox, Sandbox

MAX_REPORT_BYTES = 64 << 20
PYTEST = ("python3", "-m", "pytest")

Outcome = Literal["failed", "error", "skipped", "xfailed", "passed", "missing"]
_WORST_FIRST: tuple[Outcome, ...] = ("failed", "error", "skipped", "xfailed", "passed")
_OF_TAG: dict[str, Outcome] = {"failure": "failed", "error": "error", "skipped": "skipped"}


@dataclass(frozen=True)
class PytestReport:
    outcomes: Mapping[str, Outcome] = field(default_factory=dict)
    """By dotted name, as in tests.test_sum.TestSum.test_big[1 2]."""
    problem: str = ""
    """Why there are no outcomes."""

    def outcome(self, test: str) -> Outcome:
        """Takes pytest's own id, as in tests/test_sum.py::TestSum::test_big[1 2]."""
        address, bracket, parameters = test.partition("[")
        file, *names = address.split("::")
        module = file.removeprefix("./").removesuffix(".py").replace("/", ".")
        return self.outcomes.get(".".join([module, *names]) + bracket + parameters, "missing")

    def share_passed(self, tests: Iterable[str]) -> float:
        """The tests must be named, since the code under test can skip them or end the session."""
        passed = [self.outcome(test) == "passed" for test in _named(tests)]
        return sum(passed) / len(passed)

    def passed(self, tests: Iterable[str]) -> bool:
        return self.share_passed(tests) == 1


def read_pytest(report: str | bytes) -> PytestReport:
    """Reads what `pytest --junitxml` wrote. If that is no report, no test has passed."""
    text = report if isinstance(report, str) else report.decode(errors="replace")
    if "<!DOCTYPE" in text:  # pytest writes none, and its entities could fill the memory
        return PytestReport(problem="The report is not pytest's.")
    try:
        root = ElementTree.fromstring(text)
    except (ElementTree.ParseError, ValueError) as error:
        return PytestReport(problem=f"The report is not XML: {error}")
    outcomes: dict[str, Outcome] = {}
    for case in root.iter("testcase"):
        # One with no name was interrupted, and one that fails in teardown too comes twice.
        if name := ".".join(filter(None, (case.get("classname"), case.get("name")))):
            found = {outcomes.get(name, "passed"), *map(_outcome, case)}
            outcomes[name] = min(found, key=_WORST_FIRST.index)
    return PytestReport(outcomes, "" if outcomes else "The report has no tests.")


@overload
def run_pytest(
    sandbox: "Sandbox",
    *arguments: str,
    command: Sequence[str] = PYTEST,
    cwd: str = "",
    timeout: float | None = None,
) -> Later[PytestReport]: ...
@overload
def run_pytest(
    sandbox: "BlockingSandbox",
    *arguments: str,
    command: Sequence[str] = PYTEST,
    cwd: str = "",
    timeout: float | None = None,
) -> PytestReport: ...
def run_pytest(
    sandbox: "Sandbox | BlockingSandbox",
    *arguments: str,
    command: Sequence[str] = PYTEST,
    cwd: str = "",
    timeout: float | None = None,
) -> PytestReport | Later[PytestReport]:
    """Runs pytest, and reads its report. If the sandbox has no pytest, the episode fails."""
    program = [command] if isinstance(command, str) else list(command)

    def steps() -> Steps[PytestReport]:
        yield from _check_installed(sandbox, program)  # before the code under test can break it
        path = f"/tmp/pytest-{secrets.token_hex(8)}.xml"  # where no report can lie in wait
        flags = [f"--junitxml={path}", "--rootdir=.", "--continue-on-collection-errors"]
        argv = [*program, *flags, *arguments]
        ran = yield sandbox.exec(argv, cwd=cwd, timeout=timeout, merge_stderr=True)
        try:
            report = yield sandbox.read(path, max_bytes=MAX_REPORT_BYTES)
        except OSError as error:
            how = "ran out of time" if ran.timed_out else f"ended with code {ran.exit_code}"
            return PytestReport(problem=f"pytest {how}. {error}\n{ran.stdout[-2000:]}")
        yield sandbox.exec(["rm", "-f", path])
        return read_pytest(report)

    return follow(steps())


def _check_installed(sandbox: "Sandbox | BlockingSandbox", program: list[str]) -> Steps[None]:
    """From another folder, where nothing that the agent wrote can be in its way."""
    probe = yield sandbox.exec([*program, "--version"], cwd="/", merge_stderr=True)
    if not probe.ok:
        raise Failed(
            pb.FAILURE_KIND_TASK,
            f"The sandbox cannot run `{' '.join(program)}`. Install pytest in its image, or give "
            f"run_pytest another `command`, with no relative path. {probe.stdout[-500:]}",
        )


def _outcome(detail: ElementTree.Element) -> Outcome:
    return "xfailed" if detail.get("type") == "pytest.xfail" else _OF_TAG.get(detail.tag, "passed")


def _named(tests: Iterable[str]) -> list[str]:
    named = [tests] if isinstance(tests, str) else list(tests)
    if not named or not all("::" in test for test in named):
        raise InputError(
            f"Name each test that must pass, as in tests/test_a.py::test_b, not {named!r:.80}."
        )
    return named
