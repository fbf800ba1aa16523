"""Fuzzes the parsers, one process at a time. See docs/reliability.md."""

import argparse
import multiprocessing
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from tests.fuzz import guard
from tests.fuzz.search import Search, load

SHARE_OF_LONG_INPUTS = 0.25
# Read, and not imported, because atheris must be the first to import what it watches.
TARGETS = [
    f"{path.stem}.{name}"
    for path in sorted(Path(__file__).with_name("targets").glob("*.py"))
    for name in re.findall(r"^@target\(.*?^def (\w+)", path.read_text(), re.M | re.S)
]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"the starts of any of: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--folder", type=Path, default=".fuzz", help="for corpora and findings")
    parser.add_argument("--rehearse", type=int, metavar="N", help="only N mutations, no atheris")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="only this input")
    options = parser.parse_args()
    names = [name for name in TARGETS if name.startswith(tuple(options.names) or "")]
    if options.replay:
        names = [name for name in TARGETS if [name] == options.names]
    if not names:
        parser.error(f"Name {'one' if options.replay else 'any'} of: {', '.join(TARGETS)}")
    with tempfile.TemporaryDirectory() as scratch:
        guard.install(scratch)
        if options.replay:
            return guard.run(load(names[0]), options.replay.read_bytes())
        return int(sum(fuzz(name, options) for name in names) > 0)


def fuzz(name, options):
    """Gives the number of findings."""
    folder = options.folder / name
    shutil.rmtree(folder / "findings", ignore_errors=True)
    (folder / "findings").mkdir(parents=True)
    search = Search(name, folder)
    if options.rehearse is not None:
        search.rehearse(options.rehearse)
        tried = f"{options.rehearse} mutations"
    else:
        for_long = options.seconds * SHARE_OF_LONG_INPUTS
        short = apart(folder / "explore.log", search.explore, round(options.seconds - for_long))
        long = apart(folder / "lengthen.log", search.lengthen, for_long)
        tried = f"{short:,} inputs and {long:,} long ones"
    found = sorted(path for path in (folder / "findings").iterdir() if path.suffix != ".txt")
    print(f"{name}: {tried}, {len(found)} findings", *found, sep="\n  ", flush=True)
    return len(found)


def apart(log, search, seconds):
    """Runs a search in a child process. Gives the number of inputs that it tried."""

    def child():
        with log.open("w") as file:
            os.dup2(file.fileno(), sys.stderr.fileno())
        print("stat::number_of_executed_units:", search(seconds), file=sys.stderr)  # as libFuzzer

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    count = re.search(r"number_of_executed_units: (\d+)", log.read_text(errors="replace"))
    if process.exitcode or not count:
        sys.exit(f"The search ended early. See {log}.")
    return int(count[1])


sys.exit(main())
