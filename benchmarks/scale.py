"""The targets that need no peer: long episodes, many at once, and many in one run."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from benchmarks.contenders import OUTPUT, PROGRAM, ROLLMESH
from benchmarks.measure import Command, Measurement, measure, sample_processes
from benchmarks.tables import rounded, table
from benchmarks.trial import InvalidRun, run_once
from benchmarks.viewer import page_seconds
from benchmarks.workloads import W1, W3, Workload
from benchmarks.workspace import ENVIRONMENT, RUNS

TURNS = replace(W3, name="turns", episodes=6, concurrency=1)
CROWD = Workload("crowd", episodes=10_000, concurrency=10_000, is_held=True)
LONG = replace(W1, name="long", episodes=100_000)
FLAT = 1.1
"""The most that a figure which should not grow may be multiplied by, to allow for noise."""


@dataclass(frozen=True)
class Reading:
    title: str
    value: float
    unit: str
    at_most: float | None = None

    @property
    def is_missed(self) -> bool:
        return self.at_most is not None and self.value > self.at_most


def readings_table(readings: list[Reading]) -> str:
    rows = [["", "rollmesh", "at most"]]
    for each in readings:
        limit = f"{each.at_most:,g} {each.unit}" if each.at_most else ""
        rows.append([each.title, f"{rounded(each.value)} {each.unit}", limit])
    return table(rows)


def _help() -> Iterator[Reading]:
    seconds = median(_run("help", "--help")[0].wall_seconds for _ in range(5))
    yield Reading("`rollmesh --help`", seconds, "s", 0.3)


def _turns() -> Iterator[Reading]:
    """With one episode at a time, all that is spent between two calls belongs to one turn."""
    clocks: list[int] = []
    seconds: list[float] = []

    def read_clocks() -> None:
        if not clocks:  # by now, every service has started
            samples = sample_processes().items()
            clocks.extend(_cpu_clock(p.pid) for p, each in samples if ROLLMESH.role(each.argv))
        seconds.append(sum(map(time.clock_gettime, clocks)))

    def ms_up_to(last: int) -> float:
        starts = range(0, len(seconds), TURNS.turns)
        calls = (start + turn for start in starts for turn in range(last - 4, last + 1))
        return 1000 * median(seconds[call] - seconds[call - 1] for call in calls)

    run_once(ROLLMESH, TURNS, on_call=read_clocks)
    early, late = ms_up_to(10), ms_up_to(200)
    yield Reading("w3: own CPU for turn 10", early, "ms")
    yield Reading("w3: own CPU for turn 200", late, "ms")
    yield Reading("Turn 200 / turn 10", late / early, "times", 2)


def _crowd() -> Iterator[Reading]:
    cost = run_once(ROLLMESH, CROWD).cost
    yield Reading("10,000 episodes in flight: peak memory", _peak_mb(cost), "MB", 1500)


def _long() -> Iterator[Reading]:
    calls: list[float] = []
    run = run_once(ROLLMESH, LONG, on_call=lambda: calls.append(time.monotonic()))
    tenth = len(calls) // 10
    spans = (calls[0], calls[tenth]), (calls[-1 - tenth], calls[-1])
    first, last = (tenth / (end - start) for start, end in spans)
    yield Reading("100,000 episodes: speed in the first tenth", first, "a second")
    yield Reading("Time of the last tenth / the first", first / last, "times", FLAT)
    first, last = (max(b for t, b in run.cost.memory.items() if a < t < z) for a, z in spans)
    yield Reading("Peak memory in the first tenth", first / 1e6, "MB")
    yield Reading("Peak memory in the last tenth / the first", last / first, "times", FLAT)

    cost, printed = _run("resume", "eval", "--resume", "--json", "-o", run.folder / OUTPUT)
    _expect_all("--resume", json.loads(printed.read_text())["scored"])
    yield Reading("`--resume` of that run", cost.wall_seconds, "s")
    yield Reading("Its peak memory / the run's", 1e6 * _peak_mb(cost) / first, "times", FLAT)

    short = run_once(ROLLMESH, W1).folder / OUTPUT
    usual = _peak_mb(_run("export", "export", short)[0])
    cost, printed = _run("export", "export", run.folder / OUTPUT)
    with printed.open("rb") as rows:
        _expect_all("export", sum(1 for _ in rows))
    yield Reading("`export` of that run", cost.wall_seconds, "s")
    yield Reading("Its peak memory / that for w1's run", _peak_mb(cost) / usual, "times", FLAT)
    for page, seconds in page_seconds(run.folder / OUTPUT):
        yield Reading(f"`view` of that run: {page}", seconds, "s")


def _run(name: str, *arguments: str | Path) -> tuple[Measurement, Path]:
    """Gives the file of its standard output too."""
    (folder := RUNS / name).mkdir(parents=True, exist_ok=True)
    cost = measure(Command([PROGRAM, *arguments], ENVIRONMENT), folder)
    if cost.exit_code != 0:
        raise InvalidRun(f"rollmesh {arguments[0]} failed. See {folder}.")
    return cost, folder / "stdout"


def _expect_all(command: str, episodes: int) -> None:
    if episodes != LONG.episodes:
        raise InvalidRun(f"{command} gave {episodes} episodes, not {LONG.episodes}.")


def _peak_mb(cost: Measurement) -> float:
    return max(cost.memory.values()) / 1e6


def _cpu_clock(pid: int) -> int:
    """As clock_getcpuclockid makes it on Linux. /proc counts only hundredths of a second."""
    return ~pid << 3 | 2


SCALES: dict[str, Callable[[], Iterator[Reading]]] = {
    "help": _help,
    "turns": _turns,
    "crowd": _crowd,
    "long": _long,
}
