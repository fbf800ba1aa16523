"""Trials as tables of medians, beside the targets."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from benchmarks.contenders import GATEWAY, LEAN, ROLLMESH, STOCK, Contender
from benchmarks.tables import rounded, table
from benchmarks.trial import Trial
from benchmarks.workloads import W1, W2, W3, Workload

_REST = "agents, commands, the rest"


@dataclass(frozen=True)
class Figure:
    """Ours is to be `target` times less than that of the first of the peers."""

    title: str
    unit: str
    workload: Workload
    read: Callable[[Trial], float]
    target: float
    peers: tuple[Contender, ...] = (LEAN, STOCK)
    ours: Contender = ROLLMESH

    def median(self, trials: Sequence[Trial], contender: Contender) -> float | None:
        own = (
            t for t in trials if (t.workload.name, t.contender) == (self.workload.name, contender)
        )
        rounds = [self.read(trial) for trial in own if contender in (self.ours, *self.peers)]
        return median(rounds) if rounds else None

    def ratio(self, trials: Sequence[Trial], peer: Contender) -> float | None:
        ours, theirs = self.median(trials, self.ours), self.median(trials, peer)
        return theirs / ours if ours and theirs else None


def _cpu(trial: Trial) -> float:
    return trial.cpu_ms_per_call


def _own_cpu(trial: Trial) -> float:
    return sum(trial.ms_per_call_by_role.values())


def _cold_start(trial: Trial) -> float:
    return trial.baseline.cost.wall_seconds


def _disk(trial: Trial) -> float:
    return trial.full.disk_bytes / trial.workload.episodes / 1e6


FIGURES = (
    Figure("w1: CPU per episode", "ms", W1, _cpu, 3),
    Figure("w2: CPU per model call", "ms", W2, _cpu, 2.5),
    Figure("w3: CPU per model call", "ms", W3, _cpu, 4),
    Figure("w2, outside agent: own CPU per call", "ms", W2, _own_cpu, 3, (STOCK,), GATEWAY),
    Figure("w3, outside agent: own CPU per call", "ms", W3, _own_cpu, 3, (STOCK,), GATEWAY),
    Figure("One episode from a cold start", "s", W1, _cold_start, 4, (STOCK, LEAN)),
    Figure("Disk per w3 episode", "MB", W3, _disk, 2),
)


def comparison(trials: Sequence[Trial]) -> str:
    rows = [["", "rollmesh", "lean", "stock", "lean / ours", "stock / ours", "target"]]
    for figure in FIGURES:
        if any(medians := [figure.median(trials, each) for each in (figure.ours, LEAN, STOCK)]):
            values = [f"{rounded(value)} {figure.unit}" if value else "" for value in medians]
            ratios = [figure.ratio(trials, peer) for peer in (LEAN, STOCK)]
            values += [rounded(ratio) if ratio else "" for ratio in ratios]
            rows.append([figure.title, *values, f"{figure.peers[0].name}: {figure.target:g}"])
    return table(rows)


def misses(trials: Sequence[Trial]) -> Iterator[str]:
    for figure in FIGURES:
        if (ratio := figure.ratio(trials, figure.peers[0])) and ratio < figure.target:
            yield figure.title


def by_process(trials: Sequence[Trial]) -> str:
    """Where rollmesh's CPU goes."""
    rounds = defaultdict(list)
    for trial in trials:
        if trial.contender in (ROLLMESH, GATEWAY):
            title = trial.workload.name + ", outside" * (trial.contender is GATEWAY)
            rest = {_REST: _cpu(trial) - _own_cpu(trial)}
            rounds[title].append(trial.ms_per_call_by_role | rest)
    roles = {role for column in rounds.values() for costs in column for role in costs}
    rows = [["ms of CPU per model call", *rounds]]
    for role in sorted(roles, key=lambda role: (role == _REST, role)):
        medians = [median(costs.get(role, 0) for costs in column) for column in rounds.values()]
        rows.append([role, *(f"{value:z.2f}" for value in medians)])
    return table(rows)
