"""Runs a task's rewards and metrics on one trace."""

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, InputError, SandboxDied, SandboxOverran, explain
from rollmesh.core.hooks import SCORING_KINDS, Hook
from rollmesh.core.task import Task
from rollmesh.core.trace import Trace, finite
from rollmesh.workers.hooks import call_hook, load_task
from rollmesh.workers.worker import Job, work

ScoringJob = Job[pb.ScoringInput, pb.ScoringOutput]


async def score_trace(job: ScoringJob, request: pb.ScoringInput) -> None:
    task = await load_task(job, request.task)
    trace = Trace(request.trace)
    wanted = {hook.name for hook in request.task.hooks}
    for hook in task.__hooks__:
        if hook.kind in SCORING_KINDS and hook.name in wanted:
            job.send(pb.ScoringOutput(score=await _score(job, request, task, hook, trace)))
    if trace.recorded:
        raise InputError("Only `finalize` may record scores. A reward or metric returns its own.")
    if (info_json := trace.info_json()) != request.trace.info_json:
        job.send(pb.ScoringOutput(info_json=info_json))


async def _score(
    job: ScoringJob, request: pb.ScoringInput, task: Task, hook: Hook, trace: Trace
) -> pb.Score:
    score = pb.Score(name=hook.name, weight=hook.weight)
    try:
        if request.no_sandbox and "sandbox" in hook.parameters:
            raise SandboxDied(request.no_sandbox)
        result = await call_hook(
            job, task, hook, trace=trace, handle=request.sandbox, seconds=request.seconds
        )
        score.value = finite(result)
    except Failed:
        raise
    except Exception as error:
        score.error = explain(error)
        by_policy = isinstance(error, SandboxDied | SandboxOverran)
        if hook.kind == pb.HOOK_KIND_REWARD and (by_policy or task.floor_errors):
            score.value, score.floored = task.floor, True
    return score


if __name__ == "__main__":
    work(pb.ScoringInput, pb.ScoringOutput, score_trace, blame=pb.FAILURE_KIND_TASK)
