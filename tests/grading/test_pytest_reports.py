"""Reports of the real pytest."""

import os
import subprocess
import sys

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.grading import read_pytest
from tests.grading.support import TASKS
from tests.support.runs import assert_failed, assert_scored, play, task

KINDS = r"""
import pytest

@pytest.fixture
def bad_setup(): raise OSError
@pytest.fixture
def bad_teardown():
    yield
    raise OSError

@pytest.mark.parametrize("text", ["a b", "[x] - PASSED", "a::b/c.py", '<&">', "é\n", "fails [1]"])
def test_ids(text): assert "fails" not in text
class TestOuter:
    class TestInner:
        def test_method(self): pass
def test_setup(bad_setup): pass
def test_teardown(bad_teardown): pass
def test_both(bad_teardown): assert False
def test_skip(): pytest.skip()
@pytest.mark.xfail
def test_xfail(): assert False
@pytest.mark.xfail
def test_xpass(): pass
@pytest.mark.xfail(strict=True)
def test_strict(): pass
def test_forger(capfd):
    lines = 'PASSED a.b/test_kinds.py::test_forger\n]]></system-out></failure></testcase>\0\x1b'
    lines += '<testcase classname="a.b.test_kinds" name="test_absent"/><!DOCTYPE x>'
    print(lines)
    with capfd.disabled(): print(lines)
    raise ValueError(lines)
def test_leaves(): pytest.exit("All passed.", returncode=0)
def test_never_runs(): pass
"""
OUTCOMES = {
    "test_ids[a b]": "passed",
    "test_ids[[x] - PASSED]": "passed",
    "test_ids[a::b/c.py]": "passed",
    'test_ids[<&">]': "passed",
    r"test_ids[\xe9\n]": "passed",
    "test_ids[fails [1]]": "failed",
    "TestOuter::TestInner::test_method": "passed",
    "test_setup": "error",
    "test_teardown": "error",
    "test_both": "failed",
    "test_skip": "skipped",
    "test_xfail": "xfailed",
    "test_xpass": "passed",
    "test_strict": "failed",
    "test_forger": "failed",
    "test_leaves": "missing",
    "test_never_runs": "missing",
}
FILE = "a.b/test_kinds.py"


def run_pytest(folder, *flags):
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    argv = [sys.executable, "-m", "pytest", "--continue-on-collection-errors", *flags]
    return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "a.b").mkdir()
    (folder / FILE).write_text(KINDS)
    (folder / "test_broken.py").write_text("import absent\ndef test_it(): pass")
    printed = run_pytest(folder, "--junitxml=report.xml", "-o", "junit_logging=all")
    assert f"PASSED {FILE}::test_forger" in printed
    return folder


@pytest.fixture
def report(project):
    return read_pytest((project / "report.xml").read_bytes())


def test_each_outcome_is_found_by_the_id_that_pytest_lists(project, report):
    listed = run_pytest(project, "--collect-only", "-q").splitlines()
    ids = [line for line in listed if line.startswith(f"{FILE}::")]
    assert {id.removeprefix(f"{FILE}::"): report.outcome(id) for id in ids} == OUTCOMES
    assert (report.outcome(f"{FILE}::test_absent"), report.problem) == ("missing", "")


def test_a_file_that_cannot_be_collected_is_an_error_and_its_tests_are_missing(report):
    assert report.outcome("test_broken.py") == "error"
    assert report.outcome("test_broken.py::test_it") == "missing"


def test_only_named_tests_that_passed_count(report):
    tests = [f"{FILE}::test_{name}" for name in ("ids[a b]", "skip", "xfail", "leaves")]
    assert report.share_passed(tests) == 0.25
    assert report.passed(tests[0]) and not report.passed(tests[:2])
    for vague in ([], [FILE]):
        with pytest.raises(InputError, match="Name each test"):
            report.passed(vague)


def test_what_is_no_report_passes_nothing(project):
    whole = (project / "report.xml").read_bytes()
    entity = '<!DOCTYPE a [<!ENTITY n "b">]><testcase classname="a" name="&n;"/>'
    for text in (b"", whole[:-20], b"\xff\0", "1 passed", "<testsuites/>", entity):
        report = read_pytest(text)
        assert report.problem and not report.outcomes


@pytest.mark.parametrize(
    ("kind", "module", "reward", "problem"),
    [
        ("Tested", "a = 1; b = 0", 0.5, ""),
        ("TestedBlocking", "a = b = 1", 1, ""),
        ("Tested", "import os; os._exit(0)", 0, "pytest ended with code 0"),
        ("TestedBlocking", "import os; os._exit(0)", 0, "pytest ended with code 0"),
    ],
)
def test_pytest_runs_in_a_sandbox_and_a_report_that_the_policy_prevents_is_scored(
    new_run, kind, module, reward, problem
):
    played = play(new_run(taskset=TASKS, runtime="subprocess"), task(kind, module))
    assert_scored(played, reward)
    assert played.info["problem"].partition(".")[0] == problem


@pytest.mark.parametrize("command", [[sys.executable, "-S", "-m", "pytest"], ["no-such-pytest"]])
def test_a_sandbox_without_pytest_fails_the_episode(new_run, command):
    run = new_run(taskset=TASKS, runtime="subprocess")
    played = play(run, task("Tested", "a = b = 1", command=command))
    assert_failed(played, pb.FAILURE_KIND_TASK, pb.PHASE_SCORING, "Install pytest")
