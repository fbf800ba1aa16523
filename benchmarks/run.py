"""Measure each sandbox backend, and then rollmesh and the peer in turn. Print the medians.

Exits with 1 if bwrap misses a target or the lean peer wins a workload, and 2 if a run was invalid.
"""

import argparse
import itertools
import os
import subprocess
import sys
from collections.abc import Iterator

from benchmarks import report, workspace
from benchmarks.contenders import CONTENDERS, ROLLMESH, Contender
from benchmarks.network import go_offline
from benchmarks.trial import InvalidRun, Trial, run_once, run_trial
from benchmarks.workloads import W1, WORKLOADS, Workload

SANDBOXES = "sandboxes"


def main() -> int:
    options = _parse_options()
    missed = 0
    if SANDBOXES in options.workloads:  # apart, since going offline takes a process of one thread
        program = [sys.executable, "-m", "benchmarks.sandboxes"]
        quiet = os.environ | {"GRPC_VERBOSITY": "NONE"}
        missed = subprocess.run(
            [*program, str(options.rounds), options.image], env=quiet
        ).returncode
    if workloads := [WORKLOADS[name] for name in options.workloads if name != SANDBOXES]:
        return _compare(options, workloads) or missed
    return missed


def _compare(options: argparse.Namespace, workloads: list[Workload]) -> int:
    contenders = [CONTENDERS[name] for name in options.contenders]
    workspace.prepare(with_peer=contenders != [ROLLMESH])
    if not go_offline():
        _note("This system allows no network namespace, so the runs keep their network.")
    try:
        trials = list(_run_rounds(options.rounds, workloads, contenders, options.processes))
    except InvalidRun as error:
        _note(str(error))
        return 2

    print(report.comparison(trials))
    if options.processes:
        print(f"\n{report.by_process(trials)}")
    if lost := list(report.losses(trials)):
        _note(f"rollmesh is not ahead of the lean peer on {', '.join(lost)}.")
        return 1
    return 0


def _run_rounds(
    rounds: int, workloads: list[Workload], contenders: list[Contender], processes: bool
) -> Iterator[Trial]:
    for contender in contenders:  # so that no measured run is the first to read its files
        run_once(contender, W1.baseline)
    for number, workload, contender in itertools.product(range(rounds), workloads, contenders):
        trial = run_trial(contender, workload, sample=processes and contender is ROLLMESH)
        full, baseline = trial.full.cost, trial.baseline.cost
        _note(
            f"round {number + 1}/{rounds}  {workload.name}  {contender.name:8}"
            f"{trial.cpu_ms_per_call:8.2f} ms a call  ({full.cpu_seconds:.1f} s of CPU"
            f" less {baseline.cpu_seconds:.1f} s, in {full.wall_seconds:.1f} s)"
        )
        yield trial


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    add, everything = parser.add_argument, [SANDBOXES, *WORKLOADS]
    add("--workloads", nargs="+", choices=everything, default=everything, help="default: all")
    add("--image", default="busybox", help="for the docker backend; default: busybox")
    add("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS, help="default: all")
    add("--rounds", type=int, default=3, metavar="N", help="default: 3")
    add("--processes", action="store_true", help="also print rollmesh's CPU by process")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.processes and ROLLMESH.name not in options.contenders:
        parser.error("--processes needs rollmesh among the contenders")
    return options


def _note(text: str) -> None:
    print(text, file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
