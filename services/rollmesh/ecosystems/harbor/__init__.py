"""The `harbor` taskset: tasks in Harbor's format, run without Harbor."""

import fnmatch
from collections.abc import Sequence
from typing import Annotated

import pydantic

from rollmesh.core.errors import InputError, unknown
from rollmesh.core.plugins import split_commas
from rollmesh.core.task import Task
from rollmesh.core.taskset import taskset
from rollmesh.ecosystems.harbor import sources
from rollmesh.ecosystems.harbor.options import Dockerfiles, Options
from rollmesh.ecosystems.harbor.reading import read_task
from rollmesh.ecosystems.harbor.variables import sources_of

_MAX_LISTED = 8

Names = Annotated[tuple[str, ...], pydantic.BeforeValidator(split_commas)]


@taskset
def harbor(
    source: str,
    path: str = "",
    registry: str = "",
    tasks: Names = (),
    exclude: Names = (),
    dockerfile: Dockerfiles = "auto",
    image: str = "",
    forward_env: Names = (),
    reward_keys: Names = (),
    floor_errors: bool = False,
    ignore: Names = (),
) -> list[Task]:
    """Harbor tasks from a folder, a git repository, a registry or the hub."""
    options = Options(dockerfile, image, sources_of(forward_env), reward_keys, floor_errors, ignore)
    chosen = _choose(sources.find(source, path, registry), tasks, exclude)
    # All are read before any runs, so that one that is refused does not end a run after hours.
    read, refused = [], []
    for entry, folder in zip(chosen, sources.fetch(chosen), strict=True):
        try:
            read.append(read_task(entry.name, folder, options))
        except (InputError, OSError) as error:
            refused.append(f"{entry.name}: {error}")
    if refused:
        more = f"\n... and {len(refused) - _MAX_LISTED:,} more." * (len(refused) > _MAX_LISTED)
        raise InputError(
            f"{len(refused):,} of {len(chosen):,} Harbor tasks cannot be run. Mend them, or leave "
            "them out with taskset.exclude.\n" + "\n".join(refused[:_MAX_LISTED]) + more
        )
    return read


def _choose(
    entries: Sequence[sources.Entry], wanted: Sequence[str], unwanted: Sequence[str]
) -> list[sources.Entry]:
    by_name: dict[str, sources.Entry] = {}
    for entry in entries:
        if by_name.setdefault(entry.name, entry) != entry:
            raise InputError(f"The source has two tasks named {entry.name!r}.")

    def matching(patterns: Sequence[str], setting: str) -> set[str]:
        found: set[str] = set()
        for pattern in patterns:
            # A hub's names start with their organisation, which may be left out.
            names = fnmatch.filter(by_name, pattern) or fnmatch.filter(by_name, f"*/{pattern}")
            if not names:
                raise InputError(f"{setting}: {unknown('task', pattern, by_name)!s:.500}")
            found.update(names)
        return found

    names = matching(wanted or ["*"], "taskset.tasks") - matching(unwanted, "taskset.exclude")
    if not names:
        raise InputError("taskset.exclude leaves no task.")
    return [entry for name, entry in by_name.items() if name in names]
