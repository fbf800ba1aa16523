"""A run that feeds itself from its tasksets."""

import hashlib
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing

from rollmesh import v1 as pb
from rollmesh.coordinator.limits import effective_limits
from rollmesh.coordinator.run import Run
from rollmesh.coordinator.tasks import list_tasks
from rollmesh.core import mix
from rollmesh.core.errors import Failed, InputError, NotReady

GROUP_PREFIX = "feed-"


async def feed(run: Run) -> None:
    try:
        await _admit_all(run)
    except (Failed, InputError, NotReady) as error:
        run.ledger.end_feed(str(error))
    else:
        run.ledger.end_feed()


async def _admit_all(run: Run) -> None:
    config, state = run.state.config, run.state.feed
    weights = mix.weights_of(config)
    async with AsyncExitStack() as held:
        sources = {n: await held.enter_async_context(aclosing(_read(run, n))) for n in weights}
        while weights and not 0 < config.feed.tasks <= state.position:
            name = mix.furthest_behind(weights, {n: state.cursors[n].taken for n in weights})
            if (task := await anext(sources[name], None)) is None:
                del weights[name]
                continue
            run.check(task)
            await _room(run)
            # With no `await` in between, the position and the group reach the disk together.
            cursor, group_id = state.cursors[name], f"{GROUP_PREFIX}{state.position}"
            cursor.taken, cursor.offset, cursor.last_key = (
                cursor.taken + 1,
                cursor.offset + 1,
                task.key,
            )
            state.position += 1
            run.admit(group_id, pb.GroupSubmitted(task=task, size=config.feed.group_size))


async def _read(run: Run, name: str) -> AsyncGenerator[pb.Task, None]:
    """One taskset from its cursor on. The caller moves the cursor past each task that it takes."""
    config, cursor = run.state.config, run.state.feed.cursors[name]
    patience = effective_limits(config.limits).outage_seconds
    who = f"The taskset {name}".strip()
    while True:
        # Starts one task back, to see that the taskset still lists what it listed before.
        expected = cursor.last_key if cursor.offset else None
        offset = max(cursor.offset - 1, 0)
        listing = pb.ListTasksRequest(
            split=config.feed.split,
            shuffle_seed=_seed(config.seed, name, cursor.passes) if config.feed.shuffle else None,
            offset=offset,
            mix_name=name,
        )
        if config.feed.tasks:
            listing.limit = config.feed.tasks - run.state.feed.position + bool(expected)
        async with aclosing(list_tasks(run.services.taskset, config, listing, patience)) as pages:
            async for tasks in pages:
                for task in tasks:
                    if expected is None:
                        yield task
                    elif task.key != expected:
                        raise _changed(who, offset, expected, task.key)
                    expected = None
        if expected is not None:
            raise _changed(who, offset, expected, "missing")
        if not cursor.offset:
            raise InputError(f"{who} gave no tasks.")
        if not config.feed.repeat:
            return
        cursor.passes, cursor.offset, cursor.last_key = cursor.passes + 1, 0, ""


def _seed(seed: int, name: str, passes: int) -> int:
    """The first pass over a run's only taskset is `ListTasks` with the run's seed."""
    if not (name or passes):
        return seed
    return int.from_bytes(
        hashlib.blake2b(f"{seed}/{name}/{passes}".encode(), digest_size=8).digest()
    )


async def _room(run: Run) -> None:
    config, counts = run.state.config, run.state.counts
    limit = config.feed.max_unacked_groups
    while len(run.queue) >= config.concurrency or 0 < limit <= counts.groups - counts.acked_groups:
        run.moved.clear()
        await run.moved.wait()
    if run.trouble:
        raise NotReady(run.trouble)


def _changed(who: str, offset: int, before: str, now: str) -> InputError:
    return InputError(
        f"{who} has changed: task {offset + 1} was {before!r}, and is now {now!r}. "
        "Put its data back, or seed its randomness, or start a new run."
    )
