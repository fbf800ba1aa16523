"""Runs a task's rewards and metrics on one trace."""

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, InputError, SandboxDied, SandboxOverran, explain, unknown
from rollmesh.core.hooks import SCORING_KINDS, Hook
from rollmesh.core.trace import Trace, finite
from rollmesh.workers.hooks import Caller, load_task
from rollmesh.workers.worker import Job, work

ScoringJob = Job[pb.ScoringInput, pb.ScoringOutput]


async def score_trace(job: ScoringJob, request: pb.ScoringInput) -> None:
    task, hooks = await load_task(job, request.task)
    trace = Trace(request.trace)
    caller = Caller(job, task, trace, request.sandbox, request.seconds)
    wanted = {hook.name for hook in request.task.hooks}
    scoring = [hook.name for hook in hooks if hook.kind in SCORING_KINDS]
    for asked in request.task.hooks:
        if asked.kind in SCORING_KINDS and asked.name not in scoring:
            raise unknown("reward or metric", asked.name, scoring)
    for hook in hooks:
        if hook.kind in SCORING_KINDS and hook.name in wanted:
            job.send(pb.ScoringOutput(score=await _score(caller, hook, request.no_sandbox)))
    if trace.recorded:
        raise InputError("A reward or metric returns its own score, and may record no other.")
    if (info_json := trace.info_json()) != request.trace.info_json:
        job.send(pb.ScoringOutput(info_json=info_json))


async def _score(caller: Caller, hook: Hook, no_sandbox: str) -> pb.Score:
    task, score = caller.task, pb.Score(name=hook.name, weight=hook.mark.weight)
    try:
        if no_sandbox and hook.takes("sandbox"):
            raise SandboxDied(no_sandbox)
        score.value = finite(await caller.call(hook))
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
