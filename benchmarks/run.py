"""Measure the sandbox backends, then rollmesh and the peer in turn, then rollmesh at scale.

Exits with 1 if a target is missed, and 2 if a run was invalid.
"""

import argparse
import itertools
import os
import resource
import subprocess
import sys
from collections.abc import Iterator

from benchmarks import report, workspace
from benchmarks.contenders import CONTENDERS, LEAN, STOCK, Contender
from benchmarks.network import go_offline
from benchmarks.scale import SCALES, readings_table
from benchmarks.trial import InvalidRun, Trial, run_once, run_trial
from benchmarks.workloads import W1, WORKLOADS, Workload

SANDBOXES = "sandboxes"


def main() -> int:
    options, missed = _parse_options(), []
    contenders = [CONTENDERS[name] for name in options.contenders]
    workloads = [WORKLOADS[name] for name in options.workloads if name in WORKLOADS]
    if SANDBOXES in options.workloads and not _measure_sandboxes(options):
        missed.append(SANDBOXES)
    workspace.prepare(with_peer=bool(workloads) and (LEAN in contenders or STOCK in contenders))
    if not go_offline():
        _note("This system allows no network namespace, so the runs keep their network.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    try:
        if trials := list(_run_rounds(options.rounds, workloads, contenders)):
            print(report.comparison(trials), report.by_process(trials), sep="\n\n", end="\n\n")
            missed += report.misses(trials)
        scales = (SCALES[name]() for name in options.workloads if name in SCALES)
        if readings := list(itertools.chain(*scales)):
            print(readings_table(readings))
            missed += (reading.title for reading in readings if reading.is_missed)
    except InvalidRun as error:
        _note(str(error))
        return 2
    if missed:
        _note(f"Missed: {'; '.join(missed)}.")
    return 1 if missed else 0


def _measure_sandboxes(options: argparse.Namespace) -> bool:
    """Apart, since going offline takes a process of one thread. Whether its targets hold."""
    program = [sys.executable, "-m", "benchmarks.sandboxes", str(options.rounds), options.image]
    return not subprocess.run(program, env=os.environ | {"GRPC_VERBOSITY": "NONE"}).returncode


def _run_rounds(
    rounds: int, workloads: list[Workload], contenders: list[Contender]
) -> Iterator[Trial]:
    for contender in contenders if workloads else ():
        if warm_up := contender.sized(W1.baseline):  # so that no measured run reads cold files
            run_once(contender, warm_up)
    for number, whole, contender in itertools.product(range(rounds), workloads, contenders):
        if not (workload := contender.sized(whole)):
            continue
        trial = run_trial(contender, workload)
        full, baseline = trial.full.cost, trial.baseline.cost
        _note(
            f"round {number + 1}/{rounds}  {workload.name}  {contender.name:8}"
            f"{trial.cpu_ms_per_call:8.2f} ms a call  ({full.cpu_seconds:.1f} s of CPU"
            f" less {baseline.cpu_seconds:.1f} s, in {full.wall_seconds:.1f} s)"
        )
        yield trial


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    add, everything = parser.add_argument, [SANDBOXES, *WORKLOADS, *SCALES]
    add("--workloads", nargs="+", choices=everything, default=everything, help="default: all")
    add("--image", default="busybox", help="for the docker backend; default: busybox")
    add("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS, help="default: all")
    add("--rounds", type=int, default=3, metavar="N", help="default: 3")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def _note(text: str) -> None:
    print(text, file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
