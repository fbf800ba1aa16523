"""Each page: the parameters of its address, and what its template is given. Reading blocks."""

import time
from typing import Any, Literal

from pydantic import BaseModel

from rollmesh import v1 as pb
from rollmesh.core.errors import NotFound, RollmeshError
from rollmesh.core.ids import group_of
from rollmesh.core.seats import model_of
from rollmesh.core.trace import final_node, path_to
from rollmesh.viewer import tokens
from rollmesh.viewer.catalog import Catalog
from rollmesh.viewer.comparison import compare
from rollmesh.viewer.episodes import read_attempts, read_group, shared_start
from rollmesh.viewer.figures import histogram
from rollmesh.viewer.graph import lanes_of, leaf_below
from rollmesh.viewer.table import Column, Filter, in_order, page_of

READING_SECONDS = 0.7
"""How long a page reads a log before it shows what it has. The browser then asks again."""
ROWS_ON_A_PAGE = 50
EPISODES_SIDE_BY_SIDE = 8
TOKENS_ON_A_PAGE = 10_000

Context = dict[str, Any]


class Page(BaseModel, frozen=True):
    page: int = 1

    def read(self, catalog: Catalog) -> Context:
        raise NotImplementedError


class Runs(Page, frozen=True):
    def read(self, catalog: Catalog) -> Context:
        entries, problems = catalog.look()
        shown, deadline = page_of(entries, self.page, ROWS_ON_A_PAGE), _deadline()
        for entry in shown.items:
            if not catalog.known_mean(entry)[0] and time.monotonic() < deadline:
                catalog.measure(entry, deadline)
        means = {entry.key: catalog.known_mean(entry) for entry in shown.items}
        progress = sum(is_known for is_known, _ in means.values()) / len(means) if means else 1
        return {"entries": shown, "means": means, "problems": problems, "progress": progress}


class Run(Page, Filter, frozen=True):
    run: str
    sort: Column = "seq"
    descending: bool = False

    def read(self, catalog: Catalog) -> Context:
        wanted = Filter(**self.model_dump(include=set(Filter.model_fields)))
        selection = catalog.select(self.run, wanted, _deadline())
        rows = in_order(selection.rows, self.sort, descending=self.descending)
        return {
            "run": selection.run,
            "selection": selection,
            "filters": wanted.model_dump(exclude_defaults=True),
            "rows": page_of(rows, self.page, ROWS_ON_A_PAGE),
            "progress": selection.progress,
        }


class Group(Page, frozen=True):
    run: str
    id: str

    def read(self, catalog: Catalog) -> Context:
        _, source, listed = catalog.find(self.run)
        group = read_group(source, run := source.run(listed.id), self.id)
        ids = page_of(group.best_first(), self.page, EPISODES_SIDE_BY_SIDE)
        attempts = {id: read_attempts(source, run, id)[-1] for id in ids.items}
        shared = shared_start(list(attempts.values()))
        return {"run": run, "group": group, "ids": ids, "attempts": attempts, "shared": shared}


class Episode(Page, frozen=True):
    run: str
    id: str
    attempt: int | None = None
    trace: int | None = None
    node: int = 0
    """Chooses the branch."""
    show: Literal["transcript", "tokens"] = "transcript"

    def read(self, catalog: Catalog) -> Context:
        _, source, listed = catalog.find(self.run)
        group = read_group(source, run := source.run(listed.id), group_of(self.id) or self.id)
        if self.id not in group.episode_ids:
            raise NotFound(f"The run has no episode {self.id!r:.140}.")
        attempts = read_attempts(source, run, self.id)
        attempt = next((each for each in attempts if each.number == self.attempt), attempts[-1])
        traces = attempt.ended.traces or [pb.Trace()]
        trace = next((each for each in traces if each.id == self.trace), traces[0])
        lanes = lanes_of(trace.nodes)
        leaf = leaf_below(lanes, self.node) or leaf_below(lanes, final_node(trace)) or 0
        return {
            "run": run,
            "group": group,
            "attempts": attempts,
            "attempt": attempt,
            "trace": trace,
            "lanes": lanes,
            "leaf": leaf,
            "path": path_to(trace.nodes, leaf),
            **(self._tokens(run, trace, leaf) if self.show == "tokens" else {}),
        }

    def _tokens(self, run: pb.Run, trace: pb.Trace, leaf: int) -> Context:
        if not (sample := tokens.sample_ending_at(trace, leaf)):
            return {"sample": None}
        try:
            renderer, problem = tokens.renderer_of(model_of(run.config, trace.seat)), ""
        except RollmeshError as error:
            renderer, problem = None, str(error)
        shown = page_of(range(len(sample.token_ids)), self.page, TOKENS_ON_A_PAGE)
        spans = list(tokens.tokens_by_message(sample, shown.items, renderer))
        return {"sample": sample, "positions": shown, "spans": spans, "problem": problem}


class Compare(Page, frozen=True):
    a: str
    b: str

    def read(self, catalog: Catalog) -> Context:
        deadline = _deadline()
        a, b = (catalog.select(key, Filter(), deadline) for key in (self.a, self.b))
        comparison = compare(a, b)
        return {
            "a": a.run,
            "b": b.run,
            "progress": (a.progress + b.progress) / 2,
            "comparison": comparison,
            "pairs": page_of(comparison.pairs, self.page, ROWS_ON_A_PAGE),
            "differences": histogram([pair.difference for pair in comparison.pairs]),
        }


def _deadline() -> float:
    return time.monotonic() + READING_SECONDS


PAGES: dict[str, type[Page]] = {
    "runs": Runs,
    "run": Run,
    "group": Group,
    "episode": Episode,
    "compare": Compare,
}
