"""Asking the taskset service for tasks."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager

from rollmesh import v1 as pb
from rollmesh.coordinator.jobs import JobClient, Losses
from rollmesh.core import packages
from rollmesh.core.errors import Failed, InputError, NotReady, Unavailable
from rollmesh.core.mix import taskset_named
from rollmesh.core.plugged import plugged_into
from rollmesh.rpc.jobs import In, Out

# How long a caller who is waiting for an answer waits for a service.
PATIENCE_SECONDS = 30.0
FIRST_PAGE_TASKS = 64
MAX_PAGE_TASKS = 512

TasksetClient = JobClient[pb.TasksetInput, pb.TasksetOutput]


@contextmanager
def refusing_on_failure() -> Iterator[None]:
    """Outside an episode, a failed job is the answer to someone's call."""
    try:
        yield
    except Failed as failed:
        errors = {pb.FAILURE_KIND_OUTAGE: NotReady, pb.FAILURE_KIND_LOST: Unavailable}
        raise errors.get(failed.kind, InputError)(str(failed)) from None


async def ask(client: JobClient[In, Out], question: In, answer: str) -> Out:
    losses = Losses()
    with refusing_on_failure():
        while True:
            try:
                async with client.open(question, PATIENCE_SECONDS, alone=losses.alone) as job:
                    output = await job.expect(answer)
                    await job.receive()  # its end, after which its worker is free for the next
                    return output
            except Failed as failed:
                if not losses.forgive(failed):
                    raise


def note_environment(client: JobClient[In, Out], taskset: pb.Plugin) -> None:
    """From now on, that service's jobs for a pinned taskset run in its package's environment."""
    if packages.is_packaged(taskset.id):
        environment = packages.package_of(taskset).environment(packages.unpinned(taskset.id))
        client.environments[taskset.id] = environment


async def check_rows(client: TasksetClient, config: pb.RunConfig, rows: Sequence[pb.Task]) -> None:
    """Makes a whole task of each row, in place."""
    for name in sorted({row.mix_name for row in rows}):
        own = [row for row in rows if row.mix_name == name]
        taskset = taskset_named(config, name)
        check = pb.CheckRows(taskset=taskset, rows=own, plugged=plugged_into(config))
        answer = await ask(client, pb.TasksetInput(check=check), "page")
        for row, task in zip(own, answer.page.tasks, strict=True):
            row.CopyFrom(task)
            row.mix_name = name


class RowChecker:
    """Makes whole tasks of rows. Each job takes a worker, so rows that wait share the next job."""

    def __init__(self, client: TasksetClient, config: pb.RunConfig) -> None:
        self._client, self._config = client, config
        self._turn = asyncio.Lock()
        self._waiting: list[pb.Task] = []

    async def check(self, stored: pb.Task, data_json: str, minted_class: str = "") -> pb.Task:
        """A task of the same class as `stored`, or one that its `play` made."""
        row = pb.Task(mix_name=stored.mix_name, data_json=data_json, minted=bool(minted_class))
        row.class_name = minted_class or stored.class_name
        self._waiting.append(row)
        async with self._turn:
            if not row.key:
                rows = self._waiting[:]
                await check_rows(self._client, self._config, rows)
                del self._waiting[: len(rows)]
        return row


async def list_tasks(
    client: TasksetClient, config: pb.RunConfig, wanted: pb.ListTasksRequest, outage_seconds: float
) -> AsyncGenerator[Sequence[pb.Task], None]:
    """In pages, each built only when the one before has been used. Survives a lost worker."""
    listing = pb.OpenListing(
        taskset=taskset_named(config, wanted.mix_name),
        split=wanted.split,
        shuffle_seed=wanted.shuffle_seed if wanted.HasField("shuffle_seed") else None,
        offset=wanted.offset,
        plugged=plugged_into(config),
    )
    note_environment(client, listing.taskset)  # the run may not have started since a restart
    end = wanted.offset + wanted.limit if wanted.HasField("limit") else None
    losses, size = Losses(), FIRST_PAGE_TASKS
    while True:
        try:
            first = pb.TasksetInput(list=listing)
            async with client.open(first, outage_seconds, alone=losses.alone) as job:
                while count := size if end is None else min(size, end - listing.offset):
                    job.send(pb.TasksetInput(next=count))
                    tasks = (await job.expect("page")).page.tasks
                    for task in tasks:
                        task.mix_name = wanted.mix_name
                    listing.offset += len(tasks)
                    losses, size = Losses(), min(2 * size, MAX_PAGE_TASKS)
                    yield tasks
                    if len(tasks) < count:
                        break
                return
        except Failed as failed:
            if not losses.forgive(failed):
                raise
