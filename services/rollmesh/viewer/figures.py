"""The figures of a set of episodes. Only scored ones count towards anything about reward."""

import bisect
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from rollmesh.viewer.index import PHASES, Cause, Row

BINS = 20
MAX_POINTS = 80


class Bin(NamedTuple):
    low: float
    high: float
    """The least and the greatest value that it holds."""
    size: int
    place: int
    """Which of the `BINS` it is."""


class Point(NamedTuple):
    first_version: int
    last_version: int
    reward: float
    episodes: int


@dataclass(frozen=True)
class Figures:
    reward_mean: float | None
    tokens: int
    calls: int
    distribution: list[Bin]
    by_version: list[Point]
    scores: dict[str, float]
    by_mix: dict[str, float]
    stop_reasons: list[tuple[str, int]]
    causes: list[tuple[Cause, int]]
    phases: dict[str, float]


def figures_of(rows: Sequence[Row]) -> Figures:
    scored = [(row, row.reward) for row in rows if row.reward is not None]
    rewards = [reward for _, reward in scored]
    by_version: defaultdict[int, list[float]] = defaultdict(list)
    by_mix: defaultdict[str, list[float]] = defaultdict(list)
    for row, reward in scored:
        by_version[row.version or 0].append(reward)
        by_mix[row.task.mix_name].append(reward)
    timed = [row.phases for row in rows if row.phases]
    return Figures(
        reward_mean=fmean(rewards) if rewards else None,
        tokens=sum(row.tokens or 0 for row in rows),
        calls=sum(row.calls or 0 for row in rows),
        distribution=histogram(rewards),
        by_version=_curve(by_version),
        scores=_mean_scores([row for row, _ in scored]),
        by_mix={name: fmean(by_mix[name]) for name in sorted(by_mix) if name},
        stop_reasons=Counter(row.stop_reason for row, _ in scored).most_common(),
        causes=_causes([row.cause for row in rows if row.cause]),
        phases={p: fmean([each[i] for each in timed]) for i, p in enumerate(PHASES) if timed},
    )


def histogram(values: Sequence[float]) -> list[Bin]:
    """Bins of equal width from the least value to the greatest, less the empty ones."""
    if not (ordered := sorted(values)):
        return []
    low, high = ordered[0], ordered[-1]
    if low == high:
        return [Bin(low, high, len(ordered), BINS // 2)]
    edges = (low * (1 - step / BINS) + high * (step / BINS) for step in range(1, BINS))
    cuts = [0, *(bisect.bisect_left(ordered, edge) for edge in edges), len(ordered)]
    return [
        Bin(ordered[start], ordered[end - 1], end - start, place)
        for place, (start, end) in enumerate(itertools.pairwise(cuts))
        if start < end
    ]


def _curve(rewards: dict[int, list[float]]) -> list[Point]:
    versions, points = sorted(rewards), []
    step = max(1, math.ceil(len(versions) / MAX_POINTS))
    for some in (versions[start : start + step] for start in range(0, len(versions), step)):
        joined = [reward for version in some for reward in rewards[version]]
        points.append(Point(some[0], some[-1], fmean(joined), len(joined)))
    return points


def _mean_scores(rows: Sequence[Row]) -> dict[str, float]:
    alike: defaultdict[tuple[str, ...], list[tuple[float, ...]]] = defaultdict(list)
    for row in rows:
        alike[row.score_names].append(row.score_values)
    values: defaultdict[str, list[float]] = defaultdict(list)
    for names, table in alike.items():
        for column, name in enumerate(names):
            values[name] += [each[column] for each in table]
    return {name: fmean(each) for name, each in values.items()}


def _causes(causes: Sequence[Cause]) -> list[tuple[Cause, int]]:
    by_number = {cause.number: cause for cause in causes}
    counts = Counter(cause.number for cause in causes)
    return [(by_number[number], count) for number, count in counts.most_common()]
