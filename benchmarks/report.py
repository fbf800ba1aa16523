"""Trials as Markdown tables of medians."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.contenders import LEAN, ROLLMESH
from benchmarks.measure import Measurement
from benchmarks.trial import Trial
from benchmarks.workloads import W1, W2, W3, Workload

_REST = "commands, and the rest"


@dataclass(frozen=True)
class Figure:
    """Less is better."""

    title: str
    unit: str
    workload: Workload
    read: Callable[[Trial], float]

    def medians(self, trials: Sequence[Trial]) -> dict[str, float]:
        """By contender's name."""
        values = defaultdict(list)
        for trial in trials:
            if trial.workload.name == self.workload.name:
                values[trial.contender.name].append(self.read(trial))
        return {name: median(rounds) for name, rounds in values.items()}


CPU_FIGURES = (
    Figure("w1: CPU per episode", "ms", W1, lambda trial: trial.cpu_ms_per_call),
    Figure("w2: CPU per model call", "ms", W2, lambda trial: trial.cpu_ms_per_call),
    Figure("w3: CPU per model call", "ms", W3, lambda trial: trial.cpu_ms_per_call),
)
FIGURES = (
    *CPU_FIGURES,
    Figure("One episode from a cold start", "s", W1, lambda t: t.baseline.cost.wall_seconds),
    Figure("Disk per w3 episode", "MB", W3, lambda t: t.full.disk_bytes / W3.episodes / 1e6),
)


def comparison(trials: Sequence[Trial]) -> str:
    names = list(dict.fromkeys(trial.contender.name for trial in trials))
    peers = [name for name in names if name != ROLLMESH.name and ROLLMESH.name in names]
    rows = [["", *names, *(f"{peer} / {ROLLMESH.name}" for peer in peers)]]
    for figure in FIGURES:
        if medians := figure.medians(trials):
            values = [f"{rounded(medians[name])} {figure.unit}" for name in names]
            ratios = [rounded(medians[peer] / medians[ROLLMESH.name]) for peer in peers]
            rows.append([figure.title, *values, *ratios])
    return table(rows)


def losses(trials: Sequence[Trial]) -> Iterator[str]:
    """The workloads on which both ran, and rollmesh is not ahead of the lean peer."""
    for figure in CPU_FIGURES:
        medians = figure.medians(trials)
        ours, theirs = medians.get(ROLLMESH.name), medians.get(LEAN.name)
        if ours is not None and theirs is not None and ours >= theirs:
            yield figure.workload.name


def by_process(trials: Sequence[Trial]) -> str:
    """Where rollmesh's CPU goes."""
    rounds = defaultdict(list)
    for trial in trials:
        if trial.contender is ROLLMESH:
            rounds[trial.workload.name].append(_ms_per_call_by_role(trial))
    roles = {role for column in rounds.values() for costs in column for role in costs}
    rows = [["ms of CPU per model call", *rounds]]
    for role in sorted(roles, key=lambda role: (role == _REST, role)):
        medians = [median(costs.get(role, 0) for costs in column) for column in rounds.values()]
        rows.append([role, *(f"{value:z.2f}" for value in medians)])
    return table(rows)


def _ms_per_call_by_role(trial: Trial) -> dict[str, float]:
    full, baseline = _seconds_by_role(trial.full.cost), _seconds_by_role(trial.baseline.cost)
    return {role: trial.ms_per_call(full[role] - baseline[role]) for role in full}


def _seconds_by_role(cost: Measurement) -> defaultdict[str, float]:
    seconds = defaultdict[str, float](float)
    for process in cost.processes:
        if role := _role(process.argv):
            seconds[role] += process.cpu_seconds
    seconds[_REST] = cost.cpu_seconds - sum(seconds.values())
    return seconds


def _role(argv: list[str]) -> str | None:
    match argv:
        case [_, program, "eval", *_] if Path(program).name == "rollmesh":
            return "CLI"
        case [*_, "-m", "rollmesh.cli.service", spec, _]:
            service: str = json.loads(spec)["service"]
            return service if service in ("coordinator", "runtime") else f"{service} supervisor"
        case [*_, "-m", "rollmesh.runtime.scratch", _]:
            return "runtime janitor"
        case [*_, "-m", module] if module.startswith("rollmesh."):
            return module.removeprefix("rollmesh.").replace(".", " ")
    return None


def rounded(value: float) -> str:
    """To three significant digits, or to a whole number."""
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def table(rows: list[list[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    header, *body = ([title.ljust(first), *map(str.rjust, cells, widths)] for title, *cells in rows)
    rule = ["-" * first, *(":".rjust(width, "-") for width in widths)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *body))
