"""Makes this release's stored run, once: `python -m tests.compatibility.stored`."""

import itertools
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from rollmesh.testing import CHATML, Answer, FakeModel, write_tokenizer
from rollmesh.testing.tokenizer import IMAGE
from tests.support.cluster import rollmesh

HERE = Path(__file__).parent
RELEASES = HERE / "releases"
RESULTS = {
    "show.txt": ["show", "-n", "100"],
    "episodes.jsonl": ["export", "--format=episodes"],
    "samples.jsonl": ["export", "--format=samples"],
    "first-sft.jsonl": ["export", "--format=sft", "--rescoring=0"],
}
_PLAIN = {"COLUMNS": "160", "PYTHONUTF8": "1", "TERM": "dumb"}
SEEING = (
    "{% macro body(content) %}{% if content is string %}{{ content }}{% else %}"
    "{% for part in content %}{{ part.text if part.type == 'text' else '" + IMAGE + "' }}"
    "{% endfor %}{% endif %}{% endmacro %}"
) + CHATML.replace("message.content", "body(message.content)")


def result(name: str, store: Path) -> str:
    command, *flags = RESULTS[name]
    ran = rollmesh(command, store, *flags, env=os.environ | _PLAIN)
    assert ran.returncode == 0, ran.stderr
    return "".join(line.rstrip() + "\n" for line in ran.stdout.splitlines())


def make(release: Path, scratch: Path) -> None:
    _install_specimen(scratch)
    write_tokenizer(scratch / "fake", SEEING)  # where the model's name leads
    options = {"cwd": scratch, "env": os.environ | {"PYTHONPATH": str(scratch)}}
    with FakeModel(_script(), scratch / "fake") as model:
        flags = ["--engine=vllm", "--runtime=subprocess", "-r2", "-c1"]
        ran = rollmesh("eval", "specimen", "--base-url", model.url, *flags, "-orun", **options)
    assert "6 scored, 2 failed" in ran.stdout, ran
    ran = rollmesh("rescore", "run", "--set=rewards.correct.weight=3", **options)
    assert "still stored" in ran.stdout, ran

    for name in RESULTS:
        (scratch / name).write_text(result(name, scratch / "run"), encoding="utf-8")
    release.mkdir(parents=True)
    with closing(sqlite3.connect(scratch / "run/rollmesh.db")) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    for path in [scratch / "run/rollmesh.db", *(scratch / name for name in RESULTS)]:
        assert str(scratch).encode() not in path.read_bytes(), path
        shutil.copy(path, release)


def _install_specimen(folder: Path) -> None:
    """A run knows an installed taskset by its id, and a file by its whole path."""
    shutil.copy(HERE / "specimen.py", folder)
    (info := folder / "specimen-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: specimen\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[rollmesh.tasksets]\nspecimen = specimen:specimen\n")


def _script():
    sums, colours = itertools.cycle(["4", "5"]), itertools.cycle(["blue", "red"])

    def script(call):
        if "Save" in call.prompt:
            return next(sums) if call.turn else Answer(tool_calls=[("save", '{"text": "4"}')])
        if "Greet" in call.prompt:
            return "Hi." if call.turn else "Oh, darn."
        return next(colours) if call.images else Answer("Not this one.", status=400)

    return script


if __name__ == "__main__":
    if (release := RELEASES / version("rollmesh")).exists():
        sys.exit(f"{release} exists, and a release's run never changes. Raise the version first.")
    with tempfile.TemporaryDirectory() as scratch:
        make(release, Path(scratch))
