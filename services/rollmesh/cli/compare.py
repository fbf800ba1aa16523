"""`rollmesh compare`."""

import json
from typing import Any

from rollmesh.cli.report import labelled
from rollmesh.core.errors import InputError
from rollmesh.viewer.catalog import Memory, Selection
from rollmesh.viewer.comparison import CONFIDENCE, Comparison, Pair, compare
from rollmesh.viewer.markup import as_text, count
from rollmesh.viewer.sources import Server, Source, Store
from rollmesh.viewer.table import Filter


def compare_runs(
    names: tuple[str, str], store: str | None, server: str | None, shown: int, *, as_json: bool
) -> None:
    if store and server:
        raise InputError("Give --store or --server, and not both.")
    shared = Server(server) if server else Store(store) if store else None
    a, b = (_read(name, shared) for name in names)
    comparison = compare(a, b)
    if not comparison.pairs:
        raise InputError(
            f"No task was scored in both runs: A has {comparison.only_a:,} and B has "
            f"{comparison.only_b:,}, with other keys. Run both on the same tasks."
        )
    ids = a.run.id, b.run.id
    print(json.dumps(_as_dict(ids, comparison)) if as_json else _as_text(ids, comparison, shown))


def _read(name: str, shared: Source | None) -> Selection:
    if shared:
        return Memory(shared, name).select(Filter())
    runs = (store := Store(name)).runs()
    if len(runs) != 1:
        raise InputError(
            f"{store.name} holds {len(runs)} runs. Name it with --store, and give two runs' ids: "
            + ", ".join(run.id for run in runs[::-1][:10])
        )
    return Memory(store, runs[0].id).select(Filter())


def _as_dict(ids: tuple[str, str], found: Comparison) -> dict[str, Any]:
    def side(*values: object) -> dict[str, object]:
        names = ("run", "reward_mean", "unpaired_tasks", "unscored_episodes")
        return dict(zip(names, values, strict=True))

    return {
        "a": side(ids[0], found.mean_a, found.only_a, found.unscored_a),
        "b": side(ids[1], found.mean_b, found.only_b, found.unscored_b),
        "difference": found.difference,
        "interval": found.interval,
        "confidence": CONFIDENCE,
        "better": found.better,
        "worse": found.worse,
        "settings": {name: {"a": a, "b": b} for name, (a, b) in found.settings.items()},
        "tasks": [
            {"key": pair.task.key, "mix_name": pair.task.mix_name, "a": pair.a, "b": pair.b}
            for pair in found.pairs
        ],
    }


def _as_text(ids: tuple[str, str], found: Comparison, shown: int) -> str:
    difference = f"{found.difference:+.3f}"
    if interval := found.interval:
        difference += f", {CONFIDENCE:.0%} interval {interval[0]:+.3f} to {interval[1]:+.3f}"
    changed = [pair for pair in found.pairs[:shown] if pair.difference]
    settings = [f"{name}: {as_text(a)} -> {as_text(b)}" for name, (a, b) in found.settings.items()]
    return labelled(
        [
            ("A", _side(ids[0], found.mean_a, found.only_a, found.unscored_a)),
            ("B", _side(ids[1], found.mean_b, found.only_b, found.unscored_b)),
            ("B - A", f"{difference}. {found.verdict}"),
            ("tasks", f"{len(found.pairs):,}: {found.better:,} better in B, {found.worse:,} worse"),
            *_under("settings", [line[:200] for line in settings]),
            *_under("changed", list(map(_pair, changed))),
        ]
    )


def _side(run_id: str, mean: float, tasks: int, episodes: int) -> str:
    left_out = [count(tasks, "unpaired task")] * bool(tasks)
    left_out += [count(episodes, "unscored episode")] * bool(episodes)
    return f"{mean:.3f}  {run_id}" + f", leaving out {' and '.join(left_out)}" * bool(left_out)


def _pair(pair: Pair) -> str:
    return f"{pair.a:.3f} -> {pair.b:.3f}  {pair.task.key}  {pair.task.preview[:60]}"


def _under(label: str, lines: list[str]) -> list[tuple[str, str]]:
    return [("" if number else label, line) for number, line in enumerate(lines)]
