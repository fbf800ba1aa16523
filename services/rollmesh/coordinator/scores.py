"""Taking in a trace's scores, and making sure that each reward is the policy's own doing."""

import math
from collections.abc import Sequence

from rollmesh import v1 as pb
from rollmesh.coordinator.clock import Pulse, StallMeter
from rollmesh.coordinator.jobs import Job
from rollmesh.core.errors import Failed
from rollmesh.core.hooks import SCORING_KINDS

ScoringJob = Job[pb.ScoringInput, pb.ScoringOutput]


async def collect(job: ScoringJob, task: pb.Task, trace: pb.Trace, pulses: list[Pulse]) -> None:
    """Adds each score to the trace as it comes, so that those before a failure can be read."""
    awaited = {hook.name: hook.kind for hook in task.hooks if hook.kind in SCORING_KINDS}
    meter = StallMeter([job.link.pulse, *pulses])
    try:
        while output := await job.receive():
            if output.HasField("score"):
                check_floor(output.score, meter)
                trace.scores.append(output.score)
                awaited.pop(output.score.name, None)
            else:
                trace.info_json = output.info_json
    except Failed as failed:
        fatal = failed.kind not in (pb.FAILURE_KIND_TIMEOUT, pb.FAILURE_KIND_CRASH)
        if fatal or set(awaited.values()) != {pb.HOOK_KIND_METRIC}:
            raise
        trace.scores.extend(pb.Score(name=name, error=str(failed)) for name in awaited)
    else:
        if awaited:
            raise Failed(pb.FAILURE_KIND_INTERNAL, f"No score came for {', '.join(awaited)}.")


def check_floor(score: pb.Score, meter: StallMeter) -> None:
    if score.floored and not meter.was_fair:
        stalled = f"A service stalled while {score.name!r} ran, so its floor may be undeserved."
        raise Failed(pb.FAILURE_KIND_LOST, stalled)


def total(trace: pb.Trace) -> float:
    rewards = [score for score in trace.scores if score.HasField("weight")]
    if not rewards:
        raise Failed(pb.FAILURE_KIND_TASK, "The task has no @reward, and `finalize` recorded none.")
    if broken := [score for score in rewards if not score.HasField("value")]:
        message = " ".join(f"The reward {score.name!r} failed: {score.error}" for score in broken)
        raise Failed(pb.FAILURE_KIND_TASK, message)
    reward = sum(score.weight * score.value for score in rewards)
    if not math.isfinite(reward):
        raise Failed(pb.FAILURE_KIND_TASK, f"The rewards add up to {reward}.")
    return reward


def mean_reward(traces: Sequence[pb.Trace]) -> float:
    return sum(trace.reward for trace in traces) / len(traces)
