"""A run's tasksets: its only one, whose name is empty, or those of its mix."""

import re
from collections.abc import Mapping

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, unknown

MAX_TASKSETS = 256
_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
_WEIGHTS = (1e-9, 1e9)


def tasksets_of(config: pb.RunConfig) -> dict[str, pb.Plugin]:
    return {name: config.mix[name].taskset for name in sorted(config.mix)} or {"": config.taskset}


def taskset_named(config: pb.RunConfig, name: str) -> pb.Plugin:
    tasksets = tasksets_of(config)
    if name in tasksets:
        return tasksets[name]
    if not config.mix:
        raise InputError(f"The run has no mix, so leave out the mix_name {name!r:.80}.")
    if not name:
        raise InputError(f"The run has a mix. Give a mix_name: {', '.join(tasksets)}.")
    raise unknown("mix_name", name, tasksets)


def weights_of(config: pb.RunConfig) -> dict[str, float]:
    """Of the tasksets that a feed takes from."""
    weights = {n: s.weight if s.HasField("weight") else 1 for n, s in sorted(config.mix.items())}
    return {name: weight for name, weight in weights.items() if weight} if weights else {"": 1}


def furthest_behind(weights: Mapping[str, float], taken: Mapping[str, int]) -> str:
    """Sainte-Lague's rule: even the first few tasks are in proportion, and no state is needed."""
    return min(weights, key=lambda name: (taken[name] + 0.5) / weights[name])


def check_tasksets(config: pb.RunConfig) -> None:
    if config.mix and config.taskset.ListFields():
        raise InputError("The run has both a taskset and a mix. Move the taskset into the mix.")
    if not (config.mix or config.taskset.id):
        raise InputError("The run names no taskset. `rollmesh list` shows the installed ones.")
    if len(config.mix) > MAX_TASKSETS:
        raise InputError(f"A mix may have {MAX_TASKSETS} tasksets.")
    for name, share in config.mix.items():
        if not _NAME.fullmatch(name):
            raise InputError(f"A name in a mix has 1 to 64 letters, digits, _ and -: {name!r:.80}")
        if not share.taskset.id:
            raise InputError(f"mix.{name} names no taskset. Set mix.{name}.taskset.")
        if share.weight and not _WEIGHTS[0] <= share.weight <= _WEIGHTS[1]:
            raise InputError(
                f"mix.{name}.weight must be 0, or from 1e-9 to 1e9, not {share.weight}."
            )
    if config.HasField("feed") and not weights_of(config):
        raise InputError("Every weight in the mix is 0, so the feed would have no tasks.")
