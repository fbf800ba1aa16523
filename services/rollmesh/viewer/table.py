"""Filtering and sorting a run's rows, and cutting any list into pages."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import BaseModel, Field, FiniteFloat

from rollmesh.viewer.index import Row, Search

T = TypeVar("T")
Column = Literal[
    "seq", "status", "reward", "advantage", "stop_reason", "calls", "tokens", "seconds", "version"
]


class Filter(BaseModel, frozen=True):
    """Its fields are the parameters of a run's address."""

    search: Annotated[str, Field(max_length=1000)] = ""
    status: Literal["running", "scored", "failed", "cancelled"] | None = None
    task: str | None = None
    mix: str | None = None
    stop_reason: str | None = None
    cause: int | None = None
    min_reward: FiniteFloat | None = None
    max_reward: FiniteFloat | None = None
    min_version: int | None = None
    max_version: int | None = None

    def apply(self, rows: Iterable[Row], search: Search | None) -> list[Row]:
        tests: list[tuple[object, Callable[[Row], bool]]] = [
            (self.status, lambda row: row.status == self.status),
            (self.task, lambda row: row.task.key == self.task),
            (self.mix, lambda row: row.task.mix_name == self.mix),
            (self.stop_reason, lambda row: row.stop_reason == self.stop_reason),
            (self.cause, lambda row: row.cause is not None and row.cause.number == self.cause),
            (self.min_reward, lambda row: _ascend(self.min_reward, row.reward)),
            (self.max_reward, lambda row: _ascend(row.reward, self.max_reward)),
            (self.min_version, lambda row: _ascend(self.min_version, row.version)),
            (self.max_version, lambda row: _ascend(row.version, self.max_version)),
        ]
        for given, test in tests:
            if given is not None:
                rows = filter(test, rows)
        return list(filter(search.has, rows) if search else rows)


def _ascend(low: float | None, high: float | None) -> bool:
    return low is not None and high is not None and low <= high


def in_order(rows: Sequence[Row], column: Column, *, descending: bool) -> list[Row]:
    """Rows without a value come last either way."""
    value = operator.attrgetter(column)
    having = sorted((row for row in rows if value(row) is not None), key=value, reverse=descending)
    return having + [row for row in rows if value(row) is None]


@dataclass(frozen=True)
class Page(Generic[T]):
    items: Sequence[T]
    number: int
    last_number: int
    start: int
    total: int


def page_of(items: Sequence[T], number: int, size: int) -> Page[T]:
    last = max(1, math.ceil(len(items) / size))
    number = min(max(number, 1), last)
    start = (number - 1) * size
    return Page(items[start : start + size], number, last, start, len(items))
