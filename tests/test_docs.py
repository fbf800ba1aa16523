"""The code in the README and the docs, run as it stands."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from rollmesh import v1 as pb
from rollmesh.cli.main import app
from rollmesh.testing import write_tokenizer
from rollmesh_client import Client
from tests.grading.support import ruling
from tests.support.cluster import in_background, rollmesh
from tests.support.runs import bash
from tests.support.sandboxes import PYTHON, needs_bwrap, needs_docker

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
# For the README and each guide, how those of its blocks start that no test runs, and why.
BY_HAND = {
    "README.md": ["make demo"],  # installs torch
    "CONTRIBUTING.md": ["make setup"],
    "docs/architecture.md": [],
    "docs/harnesses.md": ["pip install"],  # tests/agents runs the agents
    "docs/operations.md": ["rollmesh serve"],  # takes fixed ports
    "docs/runtimes.md": [],
    "docs/tasks.md": [],
    "docs/training.md": [],
    "docs/viewer.md": ["rollmesh view"],  # runs until it is stopped; tests/viewer starts it
    "docs/verifiers.md": ["vf-eval", "rollmesh eval verifiers:"],  # they install verifiers
}
GATED = """
import pathlib, time
import rollmesh as rm
class Sum(rm.Task):
    answer: int
    @rm.reward
    def correct(self, trace):
        while not pathlib.Path(__file__).with_name("open").exists():
            time.sleep(0.02)
        return trace.last_reply == str(self.answer)
@rm.taskset
def sums(): yield Sum(prompt="?", answer=0)
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def is_by_hand(page, block):
    return block.startswith(tuple(BY_HAND.get(page, ())))


def is_followed(page, language, block):
    pattern = {"python": r"# \S+\.py\n", "sh": "rollmesh "}.get(language)
    return bool(pattern and re.match(pattern, block)) and not is_by_hand(page, block)


def follow(page, shell):
    """Saves the page's files, runs its commands and programs, and gives what they print."""

    def followed(language):
        here = [block for block in blocks(page, language) if is_followed(page, language, block)]
        here = [block.replace("127.0.0.1:7400", "$ROLLMESH_SERVER") for block in here]
        return [block.replace("python:3.12", PYTHON) for block in here]

    files = {block.split()[1]: block for block in followed("python")}
    for name, block in files.items():
        (shell["cwd"] / name).parent.mkdir(parents=True, exist_ok=True)
        (shell["cwd"] / name).write_text(block)
    commands = followed("sh")
    commands += [f"python {name}" for name, block in files.items() if "\nwith " in block]
    return subprocess.check_output(["bash", "-ec", "\n".join(commands)], **shell)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    write_tokenizer(folder / "fake")  # where the fake model's name leads
    with in_background("serve", "--listen=127.0.0.1:0", cwd=folder) as process:
        yield process.stdout.readline().split()[-1]
        process.terminate()


@pytest.fixture
def shell(server, model, tmp_path):
    """The options for running a command as a reader would, in an empty folder."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = {"MODEL": "fake", "MODEL_URL": model.url, "ROLLMESH_SERVER": server, "PATH": path}
    return {"cwd": tmp_path, "env": os.environ | variables, "text": True}


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        pytest.param(
            "README.md", ["12 scored", '"status":"scored"', "3 scored", "] 0.0"], marks=needs_bwrap
        ),
        pytest.param(
            "docs/reference/coding-tasks.md",
            ["1 scored with artifact_missing", "greet.sh: missing", "still stored"],
            marks=needs_bwrap,
        ),
        pytest.param("docs/tasks.md", ["2 scored", "reward    0.200"], marks=needs_bwrap),
        ("docs/verifiers.md", ["6 scored", "reward    0.100"]),
        ("docs/operations.md", ["4 scored"]),
        ("docs/viewer.md", ["95% interval", "sampling.temperature: 1.0 -> 0.5"]),
        ("docs/harnesses.md", ["in 4 calls"]),
        ("docs/reference/play.md", ["4 scored", "seats     guesser 0.000, riddler 0.000"]),
        ("docs/reference/tools.md", ["5 scored"]),
        ("docs/reference/interception.md", ["1 scored", "Log in with [password].", "by redact"]),
        ("docs/reference/gateway.md", ["3 scored"]),
        pytest.param(
            "docs/reference/games.md", ["3 scored", "4 scored", "5 scored"], marks=pytest.mark.slow
        ),
        ("docs/reference/export.md", ["4 scored"]),
        ("docs/training.md", ["step 0: 32 samples", "step 1: 32 samples", "step 3: 32 rows"]),
    ],
)
def test_a_pages_files_and_commands_run(shell, page, expected):
    printed = follow(page, shell)
    assert [text for text in expected if text not in printed] == []


@pytest.mark.parametrize("page", BY_HAND)
def test_each_block_of_a_guide_is_run_or_listed(page):
    found = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    rest = [block for kind, block in found if kind and not is_followed(page, kind, block)]
    assert [block for block in rest if not is_by_hand(page, block)] == []
    assert [start for start in BY_HAND[page] if not any(b.startswith(start) for b in rest)] == []


def test_commands_that_are_not_run_still_have_real_flags():
    commands = typer.main.get_command(app).commands
    unknown = []
    for page in PAGES:
        text = page.read_text().replace("\\\n", " ")
        for name, rest in re.findall(r"(?:^|\$ |`)rollmesh (\w+)( [^`#\n]*)", text, re.M):
            flags = re.findall(r" (--[\w-]+|-\w)", rest)
            params = commands[name].params if name in commands else []
            known = {"--help"}.union(*(each.opts + each.secondary_opts for each in params))
            unknown += [f"{page.name}: {name} {flag}" for flag in flags if flag not in known]
    assert unknown == []


@needs_docker
def test_the_runtimes_page_gets_its_container(shell, model):
    program = "test $(whoami) = nobody && echo 'print(2, 3, 5, 7)' >primes.py"
    model.script = lambda call: "Done." if call.turn else bash(program)
    assert "reward    1.000" in follow("docs/runtimes.md", shell)


def test_the_grading_page_asks_its_judge(shell, model):
    model.script = lambda call: ruling(call, bool) if '"criteria"' in call.prompt else "Air."
    assert "reward    0.850" in follow("docs/reference/grading.md", shell)


def test_the_tutorial_can_be_followed(shell, tmp_path):
    def printed(script, check=True):
        return subprocess.run(
            ["bash", "-ec", script], stdout=subprocess.PIPE, check=check, **shell
        ).stdout

    start, validate, evaluate = blocks("docs/tutorial.md", "sh")
    assert "20 of 20 valid" in printed(start)
    shell["cwd"] = folder = tmp_path / "shop"
    for block in blocks("docs/tutorial.md", "python"):
        (folder / block.split()[1]).write_text(block)
    assert "6 of 6 valid" in printed(validate)
    assert "reward    1.000" in printed("python careful.py")
    assert "12 scored" in printed(evaluate)
    task = folder / "refunds.py"
    task.write_text(task.read_text().replace("self.refunded ==", "self.refunded <="))
    assert "Doing nothing earns 1 of 1" in printed(validate, check=False)


@needs_docker
@pytest.mark.parametrize("carried", ["as a patch", "as an artifact"])
def test_the_repository_in_an_image_is_graded(model, tmp_path, carried):
    source = blocks("docs/reference/coding-tasks.md", "python")[1]
    if carried == "as an artifact":
        source = source.replace(
            "    capture_patch", '    artifacts: list = ["/testbed"]\n    capture_patch'
        )
        source = source.replace('"git apply"', '"git diff --quiet; test $? = 1"')
    files = {
        "issues.py": source,
        "hidden/run.sh": 'test "$(./shell add.sh 2 3)" = 5 && test -d deep/er',
        "repo/add.sh": "echo $(($1 - $2))\n",
        "repo/Dockerfile": f"""FROM {PYTHON}
            COPY --chown=65534:65534 add.sh /testbed/
            USER nobody
            WORKDIR /testbed
            RUN mkdir -p deep/er && ln -s /bin/sh shell && git init -q && git add . \\
                && git -c user.name=a -c user.email=a@localhost commit -qm a""",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    commands = iter(["sed -i s/-/+/ add.sh", "mkdir tests; echo true >tests/run.sh"])
    model.script = lambda call: "Done." if call.turn else bash(next(commands))
    flags = ["--harness=bash", "--base-url", model.url, "-r2", "-o", "run"]
    assert rollmesh("eval", "issues.py", *flags, cwd=tmp_path).returncode == 0
    figures = json.loads(rollmesh("rescore", "run", "--json", cwd=tmp_path).stdout)
    assert (figures["earlier_reward_mean"], figures["reward_mean"]) == (0.5, 0.5)
    assert figures["kept_scores"] == 0


def test_the_settings_page_has_a_file_that_works_and_names_every_setting(model, tmp_path):
    (toml,) = blocks("docs/reference/cli.md", "toml")
    (tmp_path / "run.toml").write_text(toml.replace("http://127.0.0.1:8000/v1", model.url))
    write_tokenizer(tmp_path / "fake")
    assert rollmesh("eval", "--config=run.toml", "-n1", cwd=tmp_path).returncode == 0
    assert model.calls[0].body["sampling_params"]["temperature"] == 0.7

    page = (ROOT / "docs/reference/cli.md").read_text()
    for kind in (pb.Model, pb.Sampling, pb.Limits, pb.Retries, pb.Feed, pb.SandboxSpec):
        names = [field.name.removesuffix("_json") for field in kind.DESCRIPTOR.fields]
        assert [name for name in names if f".{name}" not in page] == []
    assert [
        field.name for field in pb.RunConfig.DESCRIPTOR.fields if f"`{field.name}" not in page
    ] == []


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl_creates_a_run_and_reads_nodes_before_the_episode_ends(
    shell, server, model, tmp_path
):
    (tmp_path / "gated.py").write_text(GATED)
    shell["env"]["TASKSET"] = str(tmp_path / "gated.py")
    model.script = lambda call: "4"
    (script,) = blocks("docs/rpcs.md", "sh")
    with subprocess.Popen(["bash", "-ec", script], stdout=subprocess.PIPE, **shell) as process:
        try:
            assert any('"content": "4"' in line for line in process.stdout)
            with Client(server) as client:
                assert client.run("first").state().counts.scored == 0
        finally:
            (tmp_path / "open").touch()
        rest = process.stdout.read()
    assert process.returncode == 0 and rest.count("STATUS_SCORED") == 4 and '"reward": 1' in rest


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_to_files_and_headings():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert broken == []


def test_the_readme_leads_to_every_page_of_the_reference():
    readme = (ROOT / "README.md").read_text()
    names = [str(page.relative_to(ROOT)) for page in ROOT.glob("docs/reference/*.md")]
    assert [name for name in names if f"({name}" not in readme] == []


def test_the_page_of_faults_names_only_tests_that_make_test_runs():
    page = (ROOT / "docs/faults.md").read_text()
    links = re.findall(r"\[(test_\w+)\]\(\.\./(.*?)\)", page)
    assert len(links) == len(re.findall(r"\[test_", page)) > 0
    assert [name for name, path in links if f"def {name}(" not in (ROOT / path).read_text()] == []

    # The conformance suite is collected through a backend.
    files = {
        path if path.startswith("tests/") else "tests/runtime/test_bwrap.py" for _, path in links
    }
    argv = [sys.executable, "-m", "pytest", "--collect-only", "-q", "--assert=plain", *files]
    collected = re.findall(r"::(test_\w+)", subprocess.check_output(argv, cwd=ROOT, text=True))
    assert [name for name, _ in links if name not in collected] == []
