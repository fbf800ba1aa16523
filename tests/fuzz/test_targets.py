"""The fuzz targets without atheris, so that they keep up with the parsers."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
CARELESS = """
import sys
from pathlib import Path
from tests.fuzz import guard, search
from tests.fuzz.target import target

folder = Path(sys.argv[1])

@target(["seed"])
def careless(data):
    if data != b"seed":
        (folder / "outside").write_bytes(data)

search.load = lambda name: careless
guard.install(folder / "scratch")
search.Search("careless", folder).rehearse(5)
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def test_every_target_passes_its_seeds_and_some_mutations(tmp_path):
    ran = python("-m", "tests.fuzz", "--rehearse=20", f"--folder={tmp_path}")
    accounts = "".join(path.read_text() for path in tmp_path.glob("*/findings/*.txt"))
    assert ran.returncode == 0, ran.stdout + ran.stderr + accounts
    sources = "".join(path.read_text() for path in ROOT.glob("tests/fuzz/targets/*.py"))
    assert ran.stdout.count(", 0 findings") == sources.count("@target(") > 0


def test_a_write_outside_the_scratch_folder_is_stopped_and_is_a_finding(tmp_path):
    (tmp_path / "findings").mkdir()
    assert python("-c", CARELESS, tmp_path).returncode == 0
    (account,) = tmp_path.glob("findings/*.txt")
    assert "outside its folder" in account.read_text() and not (tmp_path / "outside").exists()
