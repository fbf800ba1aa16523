"""Two runs, task by task. Pairing takes out how much tasks differ, which is usually the most."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rollmesh.core.settings import flatten
from rollmesh.viewer.catalog import Selection
from rollmesh.viewer.index import Row, Task

CONFIDENCE = 0.95
_TIE = 1e-9  # means of the same rewards can differ by rounding
_FEWEST_CHANGES = 6  # by chance alone, five tasks all move the same way one time in 16
_MAX_FREEDOM = 1000  # past it, the interval would narrow by a tenth of a percent at most


@dataclass(frozen=True)
class Pair:
    task: Task
    a: float
    b: float
    episodes_a: int
    episodes_b: int

    @property
    def difference(self) -> float:
        return self.b - self.a if abs(self.b - self.a) > _TIE else 0.0


@dataclass(frozen=True)
class Comparison:
    pairs: list[Pair]
    """The tasks that both runs scored, with the largest differences first."""
    only_a: int
    only_b: int
    unscored_a: int
    unscored_b: int
    """Episodes that are left out, and never taken as 0."""
    settings: dict[str, tuple[Any, Any]]
    """Those that differ."""

    @property
    def mean_a(self) -> float:
        return statistics.fmean(pair.a for pair in self.pairs)

    @property
    def mean_b(self) -> float:
        return statistics.fmean(pair.b for pair in self.pairs)

    @property
    def difference(self) -> float:
        return statistics.fmean(pair.difference for pair in self.pairs)

    @property
    def better(self) -> int:
        return sum(pair.difference > 0 for pair in self.pairs)

    @property
    def worse(self) -> int:
        return sum(pair.difference < 0 for pair in self.pairs)

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's, for the mean difference."""
        if (tasks := len(self.pairs)) < 2:
            return None
        mean = self.difference
        variance = math.fsum((pair.difference - mean) ** 2 for pair in self.pairs) / (tasks - 1)
        margin = critical_t(tasks - 1) * math.sqrt(variance / tasks)
        return mean - margin, mean + margin

    @property
    def verdict(self) -> str:
        if not (interval := self.interval):
            return "One task is too few to tell."
        if interval[0] <= 0 <= interval[1]:
            return "These tasks do not show that either is better."
        if self.better + self.worse < _FEWEST_CHANGES:
            return "Too few tasks changed to tell."
        return "B scores higher." if interval[0] > 0 else "A scores higher."


def compare(a: Selection, b: Selection) -> Comparison:
    in_a, in_b = _by_task(a.rows), _by_task(b.rows)
    pairs = [
        Pair(task, statistics.fmean(first), statistics.fmean(second), len(first), len(second))
        for name, (task, first) in in_a.items()
        if name in in_b and (second := in_b[name][1])
    ]
    set_a, set_b = flatten(a.run.config), flatten(b.run.config)
    return Comparison(
        pairs=sorted(pairs, key=lambda pair: (-abs(pair.difference), pair.task)),
        only_a=len(in_a) - len(pairs),
        only_b=len(in_b) - len(pairs),
        unscored_a=sum(row.reward is None for row in a.rows),
        unscored_b=sum(row.reward is None for row in b.rows),
        settings={
            name: (set_a.get(name), set_b.get(name))
            for name in sorted(set_a | set_b)
            if set_a.get(name) != set_b.get(name)
        },
    )


def _by_task(rows: Iterable[Row]) -> dict[tuple[str, str], tuple[Task, list[float]]]:
    tasks, rewards = {}, defaultdict(list)
    for row in rows:
        if row.reward is not None:
            tasks[name := (row.task.mix_name, row.task.key)] = row.task
            rewards[name].append(row.reward)
    return {name: (task, rewards[name]) for name, task in tasks.items()}


def critical_t(freedom: int) -> float:
    """With t = sqrt(freedom) tan(angle), the density of the angle is cos ** (freedom - 1)."""
    freedom, low, high = min(freedom, _MAX_FREEDOM), 0.0, math.pi / 2
    enough = CONFIDENCE * _cosine_integral(freedom - 1, high)
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if _cosine_integral(freedom - 1, middle) < enough else (low, middle)
        )
    return math.sqrt(freedom) * math.tan(low)


def _cosine_integral(power: int, angle: float) -> float:
    """From 0 to the angle, by the reduction formula."""
    sine, cosine = math.sin(angle), math.cos(angle)
    total = sine if power % 2 else angle
    for n in range(2 + power % 2, power + 1, 2):
        total = (cosine ** (n - 1) * sine + (n - 1) * total) / n
    return total
