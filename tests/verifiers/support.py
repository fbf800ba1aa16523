import sys
from pathlib import Path

from rollmesh.workers import environments
from tests.support.runs import play_all

CACHE = environments.cache() / "tests"
PACKAGES = Path(__file__).with_name("packages")
THE_THREE = ("boxed_sums", "corner_shop", "twenty_questions")
OFFLINE = [sys.executable, "-m", "tests.verifiers.offline"]


def play_through(run):
    return play_all(run, list(run.tasks()))
