"""Checking the groups that a trainer submits."""

import math
import re
import time
from collections.abc import Iterable, Sequence

from google.protobuf.message import DecodeError

from rollmesh import v1 as pb
from rollmesh.coordinator.feed import GROUP_PREFIX
from rollmesh.coordinator.run import Run
from rollmesh.coordinator.store.books import Books, unfinished_episodes
from rollmesh.coordinator.store.reader import Reader
from rollmesh.coordinator.store.rows import Row
from rollmesh.coordinator.tasks import check_rows
from rollmesh.core import settings, specs
from rollmesh.core.errors import Conflict, Full, InputError, unknown
from rollmesh.core.images import images_in, put_back_images
from rollmesh.core.messages import ROLES
from rollmesh.core.mix import taskset_named
from rollmesh.core.packing import MAX_KEY_CHARS
from rollmesh.core.plugged import plugged_into, plugs_of

MAX_GROUP_SIZE = 1024
MAX_UNFINISHED_EPISODES = 1_000_000
MAX_SUBMITTED_BYTES = 1 << 30
_GROUP_ID = re.compile(r"[\w.:/-]{1,128}", re.ASCII)


async def submit(run: Run, groups: Sequence[pb.Group]) -> int:
    """Admits all of the new groups or none, and says how many there were."""
    for group in groups:
        _check_group(group)
    log = run.ledger.log
    tasks = await log.read(_whole_tasks, log.reader, [group.task for group in groups])
    await check_rows(run.services.taskset, run.state.config, [t for t in tasks if not t.key])
    for task in tasks:
        _check_task(run, task)
    given = [
        (group.id, pb.GroupSubmitted(task=task, size=group.size or 1))
        for group, task in zip(groups, tasks, strict=True)
    ]
    return await run.outbox.change(lambda books, _: _admit(books, given))


def _admit(books: Books, given: Sequence[tuple[str, pb.GroupSubmitted]]) -> int:
    known = books.reader.submissions(books.run.id, [id for id, _ in given])
    new: dict[str, pb.GroupSubmitted] = {}
    for id, submission in given:
        earlier = known[id] if id in known else new.setdefault(id, submission)
        if earlier is not None and earlier != submission:
            raise Conflict(f"The group id {id!r} is taken by another task or size.")
    added = sum(submission.size for submission in new.values())
    if unfinished_episodes(books.run) + added > MAX_UNFINISHED_EPISODES:
        raise Full(
            f"A run may have {MAX_UNFINISHED_EPISODES:,} unfinished episodes. Wait for some."
        )
    now = time.time()
    events = (pb.Event(time=now, group_id=id, group_submitted=each) for id, each in new.items())
    books.append(list(map(Row.of, events)))
    return len(new)


def _check_group(group: pb.Group) -> None:
    if not _GROUP_ID.fullmatch(group.id) or group.id.startswith(GROUP_PREFIX):
        raise InputError(
            f"{group.id!r:.140} cannot be a group's id. Use 1 to 128 letters, digits and "
            f"`_ . : - /`, not starting with {GROUP_PREFIX!r}."
        )
    if group.HasField("size") and not 1 <= group.size <= MAX_GROUP_SIZE:
        raise InputError(f"A group has 1 to {MAX_GROUP_SIZE} episodes, not {group.size}.")


def _whole_tasks(reader: Reader, given: Sequence[pb.Task]) -> list[pb.Task]:
    room = MAX_SUBMITTED_BYTES

    def take_room(blobs: Iterable[pb.BlobRef]) -> None:
        """Before any is read: one small request can name a large blob thousands of times."""
        nonlocal room
        for blob in blobs:
            if (room := room - reader.blob_size(blob.sha256)) < 0:
                most = f"{MAX_SUBMITTED_BYTES >> 20} MiB"
                raise InputError(f"The blobs of one Submit may take {most}. Send fewer at once.")

    take_room(task.large for task in given if task.HasField("large"))
    try:
        tasks = [
            pb.Task.FromString(reader.read_blob(t.large.sha256)) if t.HasField("large") else t
            for t in given
        ]
    except DecodeError:
        raise InputError("The blob of a large task is not a serialized Task.") from None
    # One that was copied from an event refers to its images.
    messages = [message for task in tasks for message in (*task.prompt, *task.follow_ups)]
    take_room(image.blob for image in images_in(messages) if image.HasField("blob"))
    put_back_images(messages, reader.read_blob)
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
    _check_values(task)
    run.check(task)


def _check_values(task: pb.Task) -> None:
    """A listed task has passed these, but its sender may have changed it since."""
    settings.check_ranges(task.limits, "limits.")
    if not math.isfinite(task.floor):
        raise InputError(f"A task's floor must be a finite number, not {task.floor}.")
    for hook in task.hooks:
        settings.check_enums(hook, "hooks.")
    for role in {message.role for message in (*task.prompt, *task.follow_ups)} - set(ROLES):
        raise unknown("role", role, ROLES)
    for tool in task.recorded_tools:
        settings.json_object(tool.parameters_json, "recorded_tools.parameters_json")
    for path in task.artifacts:
        specs.split_artifact(path)
    if task.HasField("sandbox"):
        specs.check_spec(task.sandbox)
    for sidecar in task.sidecars:
        specs.check_hostnames([sidecar.name])
        specs.check_sidecar_spec(sidecar.spec)
