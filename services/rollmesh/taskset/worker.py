"""Handles the taskset service's jobs: listings, builds, live tasks and plays."""

import functools
import itertools
import sys
from collections.abc import Iterator

from rollmesh import v1 as pb
from rollmesh.core import plugged
from rollmesh.core.errors import InputError
from rollmesh.taskset import listing, live, play
from rollmesh.taskset.orders import TasksetJob
from rollmesh.workers.wire import LOOP_ON_MAIN_THREAD
from rollmesh.workers.worker import LOAD_SECONDS, work

MAX_PAGE_TASKS = 10_000


async def handle(job: TasksetJob, first: pb.TasksetInput) -> None:
    load = functools.partial(job.run_blocking, "The taskset", LOAD_SECONDS)
    match first.WhichOneof("kind"):
        case "pin":
            from rollmesh.taskset.pinning import pin  # it needs gRPC

            job.send(pb.TasksetOutput(pinned=await load(lambda: pin(first.pin))))
        case "describe":
            description = await load(lambda: listing.describe(first.describe.taskset))
            await load(lambda: plugged.describe(first.describe.plugged))
            first.describe.taskset.CopyFrom(description)
            job.send(pb.TasksetOutput(description=first.describe))
        case "check":
            tasks = await load(lambda: listing.check_rows(first.check))
            job.send(pb.TasksetOutput(page=pb.TaskPage(tasks=tasks)))
        case "list":
            await _send_pages(job, listing.list_tasks(first.list))
        case "setup":
            await live.hold(job, first.setup)
        case "play":
            await play.direct(job, first.play)
        case "build":
            from rollmesh.taskset.build import send_build  # only now does a worker need gRPC

            await send_build(first.build)
        case other:
            raise InputError(f"A job cannot open with {other or 'an empty item'}.")


async def _send_pages(job: TasksetJob, tasks: Iterator[pb.Task]) -> None:
    while True:
        count = (await job.inputs.get()).next
        if not 0 < count <= MAX_PAGE_TASKS:
            raise InputError(f"`next` asks for 1 to {MAX_PAGE_TASKS:,} tasks, not {count}.")
        take = functools.partial(list[pb.Task], itertools.islice(tasks, count))
        page = await job.run_blocking("The taskset", LOAD_SECONDS, take)
        job.send(pb.TasksetOutput(page=pb.TaskPage(tasks=page)))
        if len(page) < count:
            return


if __name__ == "__main__":
    swapped = LOOP_ON_MAIN_THREAD in sys.argv
    work(pb.TasksetInput, pb.TasksetOutput, handle, pb.FAILURE_KIND_TASK, loop_on_main=swapped)
