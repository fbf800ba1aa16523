"""Checking the groups that a trainer submits."""

import re
from collections.abc import Sequence

from google.protobuf.message import DecodeError

from rollmesh import v1 as pb
from rollmesh.coordinator.feed import GROUP_PREFIX
from rollmesh.coordinator.run import Run
from rollmesh.coordinator.tasks import check_rows
from rollmesh.core import settings
from rollmesh.core.errors import Conflict, Full, InputError
from rollmesh.core.images import put_back_images
from rollmesh.core.mix import taskset_named
from rollmesh.core.packing import MAX_KEY_CHARS
from rollmesh.core.plugged import plugged_into, plugs_of

MAX_GROUP_SIZE = 1024
MAX_UNFINISHED_EPISODES = 1_000_000
_GROUP_ID = re.compile(r"[\w.:/-]{1,128}", re.ASCII)


async def submit(run: Run, groups: Sequence[pb.Group]) -> int:
    """Admits all of the new groups or none, and says how many there were."""
    for group in groups:
        _check_group(group)
    tasks = await _whole_tasks(run, [group.task for group in groups])

    # No `await` from here on, so that two calls cannot both find an id to be new.
    known = run.ledger.submissions({group.id for group in groups})
    new: dict[str, pb.GroupSubmitted] = {}
    for group, task in zip(groups, tasks, strict=True):
        _check_task(run, task)
        submission = pb.GroupSubmitted(task=task, size=group.size or 1)
        if (known.get(group.id) or new.setdefault(group.id, submission)) != submission:
            raise Conflict(f"The group id {group.id!r} is taken by another task or size.")
    counts = run.state.counts
    unfinished = counts.episodes - counts.scored - counts.failed - counts.cancelled
    if unfinished + sum(submission.size for submission in new.values()) > MAX_UNFINISHED_EPISODES:
        raise Full(
            f"A run may have {MAX_UNFINISHED_EPISODES:,} unfinished episodes. Wait for some."
        )
    for group_id, submission in new.items():
        run.admit(group_id, submission)
    return len(new)


def _check_group(group: pb.Group) -> None:
    if not _GROUP_ID.fullmatch(group.id) or group.id.startswith(GROUP_PREFIX):
        raise InputError(
            f"{group.id!r:.140} cannot be a group's id. Use 1 to 128 letters, digits and "
            f"`_ . : - /`, not starting with {GROUP_PREFIX!r}."
        )
    if group.HasField("size") and not 1 <= group.size <= MAX_GROUP_SIZE:
        raise InputError(f"A group has 1 to {MAX_GROUP_SIZE} episodes, not {group.size}.")


async def _whole_tasks(run: Run, given: Sequence[pb.Task]) -> list[pb.Task]:
    reader = run.ledger.log.reader
    try:
        tasks = [
            pb.Task.FromString(reader.read_blob(t.large.sha256)) if t.HasField("large") else t
            for t in given
        ]
    except DecodeError:
        raise InputError("The blob of a large task is not a serialized Task.") from None
    for task in tasks:  # one that was copied from an event refers to its images
        put_back_images([*task.prompt, *task.follow_ups], reader.read_blob)
    await check_rows(run.services.taskset, run.state.config, [t for t in tasks if not t.key])
    return tasks


def _check_task(run: Run, task: pb.Task) -> None:
    if not (task.class_name and task.hooks) or task.minted or len(task.key) > MAX_KEY_CHARS:
        raise InputError(
            f"The task {task.key!r:.80} is not whole. Send it as ListTasks gave it, "
            "or leave out its key to have its `data_json` checked as a row of your own."
        )
    if task.taskset != taskset_named(run.state.config, task.mix_name).id:
        raise InputError(f"The task {task.key!r:.80} is from another taskset than the run's.")
    if plugs_of(task.hooks) != plugs_of(plugged_into(run.state.config)):
        raise InputError(
            f"The task {task.key!r:.80} was listed by a run that plugs in other hooks. "
            "List it from this run."
        )
    settings.check_ranges(task.limits, "limits.")
    run.check(task)
