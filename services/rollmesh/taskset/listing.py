"""Describing a taskset, and listing its tasks in order."""

import hashlib
import itertools
import json
import random
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rollmesh import v1 as pb
from rollmesh.core import packages, packing, plugged, sources
from rollmesh.core.errors import InputError
from rollmesh.core.settings import check_enums, json_object
from rollmesh.core.task import Task
from rollmesh.core.taskset import load_taskset, split_source

MAX_SHUFFLED_TASKS = 1_000_000


def describe(plugin: pb.Plugin) -> pb.Plugin:
    id, source = split_source(plugin.id)
    settings_json, package = packages.split_settings(plugin)
    if source:
        settings = json_object(settings_json, "taskset.settings_json")
        settings_json = json.dumps(settings | {"source": source})
    taskset = load_taskset(id)
    checked = pb.Plugin(
        id=id, settings_json=taskset.parse_settings(settings_json).model_dump_json()
    )
    if package:
        checked.settings_json = json.dumps(json.loads(checked.settings_json) | package)
    checked.source_hash = _source_hash(checked, taskset.__module__)
    return checked


def list_tasks(request: pb.OpenListing) -> Iterator[pb.Task]:
    """Builds each task only when it is asked for, unless a generator has to be shuffled."""
    check_enums(request)
    if request.offset > sys.maxsize:
        raise InputError(f"The offset may be at most {sys.maxsize}, not {request.offset}.")
    plugin = request.taskset
    taskset = load_taskset(plugin.id)
    if _source_hash(plugin, taskset.__module__) != plugin.source_hash:
        raise InputError(
            f"{plugin.id} has changed since the run began. Put it back, or start anew."
        )
    source = tasks = taskset.tasks(packages.split_settings(plugin)[0], request.split)
    if not isinstance(tasks, Iterable) or isinstance(tasks, Task):
        raise InputError(f"The taskset {plugin.id} must yield tasks, or return a list of them.")
    if request.HasField("shuffle_seed"):
        tasks = _shuffled(tasks, request.shuffle_seed, request.offset)
    elif isinstance(tasks, Sequence):
        tasks = map(tasks.__getitem__, range(request.offset, len(tasks)))
    else:
        tasks = itertools.islice(tasks, request.offset, None)
    plugs = plugged.plugs_of(request.plugged)
    for task in tasks:
        try:
            yield packing.pack(task, plugin.id, taskset.__module__, plugs)
        except InputError as error:
            if isinstance(source, Generator):
                with suppress(StopIteration):
                    source.throw(error)  # which gives it the line that made the task
            raise


def check_rows(request: pb.CheckRows) -> list[pb.Task]:
    """Makes whole tasks of a trainer's own rows."""
    plugin = request.taskset
    module = load_taskset(plugin.id).__module__
    usual = ""
    if not all(row.class_name for row in request.rows):
        first = next(list_tasks(pb.OpenListing(taskset=plugin, plugged=request.plugged)), None)
        if first is None:
            raise InputError(f"The taskset {plugin.id} is empty, so rows must give `class_name`.")
        usual = first.class_name
    tasks = (
        packing.from_json(packing.find_class(module, row.class_name or usual), row.data_json)
        for row in request.rows
    )
    plugs = plugged.plugs_of(request.plugged)
    return [
        packing.pack(task, plugin.id, module, plugs, minted=row.minted)
        for task, row in zip(tasks, request.rows, strict=True)
    ]


def _source_hash(plugin: pb.Plugin, module: str) -> str:
    """A data file is source too: a run must not mix the answers of two versions."""
    code, digests = sources.source_hash(module), b""
    for path in _data_files(plugin):
        with suppress(OSError), path.open("rb") as data:
            digests += hashlib.file_digest(data, "sha256").digest()
    return f"{code}-{hashlib.sha256(digests).hexdigest()[:16]}" if digests else code


def _data_files(plugin: pb.Plugin) -> list[Path]:
    if plugin.id == "data":
        return [Path(json.loads(plugin.settings_json)["source"])]
    if plugin.id == "replay":
        from rollmesh.taskset.replay import find_files  # other tasksets need none of its readers

        source = json.loads(plugin.settings_json)["source"]
        return [] if str(source).startswith("hf:") else find_files(source)
    return []


def _shuffled(tasks: Iterable[Task], seed: int, offset: int) -> Iterator[Task]:
    if not isinstance(tasks, Sequence):
        tasks = list(itertools.islice(tasks, MAX_SHUFFLED_TASKS + 1))
        if len(tasks) > MAX_SHUFFLED_TASKS:
            raise InputError(
                f"Cannot shuffle a generator of more than {MAX_SHUFFLED_TASKS:,} tasks. If it is "
                "endless, leave it unshuffled; if not, have it return a sequence."
            )
    # Of `random`, only this method gives the same numbers in every Python version.
    draw = random.Random(seed).random
    order = sorted(range(len(tasks)), key=lambda _: draw())
    return map(tasks.__getitem__, order[offset:])
