"""The runs on show, and what is remembered of each between requests."""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from rollmesh import v1 as pb
from rollmesh.core.errors import NotFound, RollmeshError
from rollmesh.viewer.figures import Figures, figures_of
from rollmesh.viewer.index import Index, Row, Search
from rollmesh.viewer.sources import Source
from rollmesh.viewer.table import Filter

_RUNS_IN_MEMORY = 8
_SEARCHES_IN_MEMORY = 8


@dataclass(frozen=True)
class Selection:
    run: pb.Run
    rows: list[Row]
    progress: float
    """How much of the log has been read for it, up to 1."""
    notice: str

    @functools.cached_property
    def figures(self) -> Figures:
        return figures_of(self.rows)


class Memory:
    """Of one run. A log only grows, unless it is pruned, and scores change only by rescoring."""

    def __init__(self, source: Source, run_id: str) -> None:
        self._source, self._run_id = source, run_id
        self._lock = threading.Lock()
        self._edition: object = None

    def select(self, wanted: Filter, deadline: float = math.inf) -> Selection:
        with self._lock:
            run = self._source.run(self._run_id)
            if (edition := (run.created_at, run.pruned_seq, run.rescorings)) != self._edition:
                self._edition, self._index = edition, Index()
                self._search = functools.lru_cache(_SEARCHES_IN_MEMORY)(Search)
                self._last: tuple[Filter, Selection] | None = None
            if self._last and self._last[0] == wanted and _is_current(self._last[1], run):
                return self._last[1]
            search = self._search(wanted.search) if wanted.search else None
            followers = [self._index, search] if search else [self._index]
            for follower in followers:
                follower.catch_up(self._source, run, deadline)
            progress = fmean(each.seq / run.last_seq if run.last_seq else 1 for each in followers)
            rows = wanted.apply(self._index.rows.values(), search)
            self._last = wanted, Selection(run, rows, progress, self._index.notice)
            return self._last[1]


def _is_current(selection: Selection, run: pb.Run) -> bool:
    return selection.progress == 1 and selection.run == run


class Entry(NamedTuple):
    key: str
    """The run's id, with a number if another store has that id too."""
    source: Source
    run: pb.Run
    """As it was when it was listed."""


class Catalog:
    def __init__(self, find_sources: Callable[[], Sequence[Source]]) -> None:
        self._find_sources = find_sources
        self._lock = threading.Lock()
        self._entries: dict[str, Entry] = {}
        self._means: dict[str, tuple[pb.Run, float | None]] = {}
        self._memory = functools.lru_cache(_RUNS_IN_MEMORY)(self._new_memory)

    def look(self) -> tuple[list[Entry], list[RollmeshError]]:
        """The runs that there are now, newest first, and why any source could not be read."""
        entries, problems = [], []
        for source in self._find_sources():
            try:
                entries += [self._entry(source, run) for run in source.runs()]
            except RollmeshError as error:
                problems.append(error)
        return sorted(entries, key=lambda entry: -entry.run.created_at), problems

    def find(self, key: str) -> Entry:
        if key not in self._entries:
            _, problems = self.look()
            if key not in self._entries:
                raise NotFound(" ".join([f"There is no run {key!r:.140}.", *map(str, problems)]))
        return self._entries[key]

    def select(self, key: str, wanted: Filter, deadline: float) -> Selection:
        return self._memory(key).select(wanted, deadline)

    def known_mean(self, entry: Entry) -> tuple[bool, float | None]:
        """Whether it is up to date, and the last that `measure` found."""
        run, mean = self._means.get(entry.key, (None, None))
        return run is not None and run.last_seq >= entry.run.last_seq, mean

    def measure(self, entry: Entry, deadline: float) -> None:
        selection = self.select(entry.key, Filter(), deadline)
        if selection.progress == 1:
            self._means[entry.key] = selection.run, selection.figures.reward_mean

    def _entry(self, source: Source, run: pb.Run) -> Entry:
        numbered = (f"{run.id}~{number}" for number in itertools.count(2))
        with self._lock:
            key = next(
                key
                for key in itertools.chain([run.id], numbered)
                if key not in self._entries or self._entries[key].source.name == source.name
            )
            self._entries[key] = Entry(key, source, run)
            return self._entries[key]

    def _new_memory(self, key: str) -> Memory:
        entry = self.find(key)
        return Memory(entry.source, entry.run.id)
