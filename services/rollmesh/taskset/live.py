"""The task object of one agent, from its `setup` to its `finalize`."""

from collections.abc import Sequence
from contextlib import AsyncExitStack

from rollmesh import v1 as pb
from rollmesh.core import packing
from rollmesh.core.errors import Failed, InputError, SandboxDied, SandboxOverran, explain
from rollmesh.core.hooks import SCORING_KINDS, Hook
from rollmesh.core.settings import json_object
from rollmesh.core.trace import Trace
from rollmesh.taskset.intercepts import intercept
from rollmesh.taskset.orders import Sitting, TasksetJob, sittings
from rollmesh.taskset.solution import next_reply
from rollmesh.taskset.toolbox import Toolbox
from rollmesh.workers.hooks import Caller, load_task


async def hold(job: TasksetJob, request: pb.SetupTask) -> None:
    if not request.object:
        task, hooks = await load_task(job, request.task)
        return await _hold(request, Sitting(job, task, hooks), job)
    if not (sitting := sittings.get(request.object)):
        raise InputError(f"No `play` here has the object {request.object}. Open the job beside it.")
    try:
        return await _hold(request, sitting, job)
    finally:
        # A worker that is stuck with a thread gets killed, which must wait for the whole play.
        sitting.host.stuck, job.stuck = sitting.host.stuck or job.stuck, False


def check_recorded(trace: Trace, hooks: Sequence[Hook]) -> None:
    if twice := [h.name for h in hooks if h.kind in SCORING_KINDS and h.name in trace.recorded]:
        raise InputError(f"A hook recorded {twice[0]!r}, which a function gives too. Rename one.")


async def _hold(request: pb.SetupTask, sitting: Sitting, job: TasksetJob) -> None:
    task, hooks = sitting.task, sitting.hooks
    caller = Caller(job, task, sitting.trace, request.sandbox, request.hook_seconds)
    caller.trace.proto.seat, toolbox = request.seat, Toolbox(caller)
    async with AsyncExitStack() as connections:
        try:
            await _call_if_defined(caller, hooks, pb.HOOK_KIND_SETUP)
            await toolbox.open(hooks, sitting.tools, connections)
        except SandboxDied as error:
            raise Failed(pb.FAILURE_KIND_SANDBOX, explain(error)) from None
        except SandboxOverran as error:
            raise Failed(pb.FAILURE_KIND_TIMEOUT, explain(error)) from None
        caller.trace.proto.task_tools.extend(tool.name for tool in toolbox.tools)
        outcome = pb.HookOutcome(task=packing.repack(request.task, task), tools=toolbox.tools)
        job.send(pb.TasksetOutput(outcome=outcome))

        while not (item := await job.inputs.get()).HasField("finalize"):
            caller.trace.proto.MergeFrom(item.news)
            if item.HasField("intercept"):
                done = await intercept(caller, hooks, item.intercept)
                job.send(pb.TasksetOutput(intercepted=pb.Intercepted(interventions=done)))
            elif item.HasField("tool_call"):
                job.send(await toolbox.call(item.tool_call))
            elif item.solve:
                job.send(pb.TasksetOutput(solution=await next_reply(caller, hooks)))
            elif not item.WhichOneof("kind"):  # or its sender would wait for an answer
                raise InputError("The item asks for nothing. Set one field of its `kind`.")
    outcome = await _finalize(caller, hooks, item.finalize)
    outcome.task.CopyFrom(packing.repack(request.task, task))
    job.send(pb.TasksetOutput(outcome=outcome))


async def _finalize(caller: Caller, hooks: Sequence[Hook], whole: pb.Trace) -> pb.HookOutcome:
    trace, floored = caller.trace, ""
    trace.proto = whole
    trace.info |= json_object(whole.info_json, "info_json")
    try:
        await _call_if_defined(caller, hooks, pb.HOOK_KIND_FINALIZE)
    except (SandboxDied, SandboxOverran) as error:
        floored = explain(error)
    check_recorded(trace, hooks)
    scores = trace.recorded.values()
    return pb.HookOutcome(info_json=trace.info_json(), scores=scores, floored=floored)


async def _call_if_defined(caller: Caller, hooks: Sequence[Hook], kind: pb.HookKind) -> None:
    for hook in hooks:
        if hook.kind == kind:
            await caller.call(hook)
