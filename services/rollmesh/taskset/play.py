"""Running a task's `play`, from its first order to the rewards that it leaves."""

import asyncio
from contextlib import closing

from rollmesh import v1 as pb
from rollmesh.core import packing
from rollmesh.core.errors import InputError, SandboxDied, SandboxOverran, explain
from rollmesh.core.trace import Trace
from rollmesh.taskset.agents import Agents
from rollmesh.taskset.live import check_recorded
from rollmesh.taskset.orders import Orders, Sitting, TasksetJob
from rollmesh.workers.hooks import Caller, load_task


async def direct(job: TasksetJob, request: pb.SetupTask) -> None:
    task, hooks = await load_task(job, request.task)
    hook = next(each for each in hooks if each.kind == pb.HOOK_KIND_PLAY)
    caller = Caller(job, task, Trace(pb.Trace()), pb.Sandbox(), request.hook_seconds)
    with closing(Orders(job)) as orders, job.diverting("report", orders.take):
        agents: object = Agents(caller, request.task, orders)
        if hook.blocking:
            from rollmesh.taskset.blocking import Blocking  # it needs gRPC

            agents = Blocking(agents, asyncio.get_running_loop())
        floored, returned = "", None
        try:
            returned = await caller.call(hook, subject=agents)
        except (SandboxDied, SandboxOverran) as error:
            floored = explain(error)
        if returned is not None:
            raise InputError("`play` must return nothing. For a reward, use trace.record_reward.")
        if not orders.sittings:
            raise InputError(floored or "`play` seated no agent. Is an `await` missing?")
        for sitting in list(orders.sittings.values()):
            await orders.finish(sitting)
    traces = map(_left_by_play, orders.sittings.values())
    played = pb.Played(task=packing.repack(request.task, task), traces=traces, floored=floored)
    job.send(pb.TasksetOutput(played=played))


def _left_by_play(sitting: Sitting) -> pb.Trace:
    trace = sitting.trace
    check_recorded(trace, sitting.hooks)
    return pb.Trace(
        id=trace.proto.id,
        info_json=trace.info_json(),
        scores=trace.recorded.values(),
        truncated=trace.proto.truncated,
    )
