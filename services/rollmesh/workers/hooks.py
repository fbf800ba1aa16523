"""Calling one of a task's hooks or rewards."""

import functools
import time
from typing import Any

from rollmesh import v1 as pb
from rollmesh.core import packing
from rollmesh.core.errors import Failed
from rollmesh.core.hooks import Hook
from rollmesh.core.task import Task
from rollmesh.core.trace import Trace
from rollmesh.workers.worker import LOAD_SECONDS, Job

# After its deadline, a function that waits on a command gets this long to hear that it overran.
_SANDBOX_SLACK_SECONDS = 5.0


async def load_task(job: Job[Any, Any], packed: pb.Task) -> Task:
    unpack = functools.partial(packing.unpack, packed)
    if packing.is_loaded(packed):
        return unpack()
    return await job.run_blocking(f"Loading {packed.taskset}", LOAD_SECONDS, unpack)


async def call_hook(
    job: Job[Any, Any],
    task: Task,
    hook: Hook,
    *,
    trace: Trace | None,
    handle: pb.Sandbox,
    seconds: float,
) -> Any:
    name = f"{type(task).__name__}.{hook.name}"
    run = job.run_blocking if hook.blocking else job.run_async
    seconds = hook.timeout or seconds
    function = getattr(task, hook.name)
    if "trace" in hook.parameters:
        function = functools.partial(function, trace=trace)
    if "sandbox" not in hook.parameters:
        return await run(name, seconds, function)

    from rollmesh.rpc.sandbox import BlockingSandbox, Sandbox  # only now does a worker need gRPC

    sandbox = Sandbox(handle)
    sandbox.deadline = time.monotonic() + seconds
    given = BlockingSandbox(sandbox) if hook.blocking else sandbox
    try:
        result = await run(name, seconds + _SANDBOX_SLACK_SECONDS, lambda: function(sandbox=given))
    finally:
        sandbox.raise_if_lost()
    if sandbox.unawaited:
        raise Failed(pb.FAILURE_KIND_TASK, f"{name} calls a sandbox's method without `await`.")
    return result
