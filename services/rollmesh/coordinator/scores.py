"""Taking in a trace's scores, and making sure that each reward is the policy's own doing."""

import math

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
    if score.floored:
        meter.check(f"{score.name!r} ran, so its floor may be undeserved")


def floor(hook: str, task: pb.Task, why: str) -> pb.Score:
    """In place of all the rewards, for a hook that the policy kept from finishing."""
    return pb.Score(name=hook, value=task.floor, weight=1, floored=True, recorded=True, error=why)


def check_rewards(trace: pb.Trace) -> None:
    if broken := [s for s in trace.scores if s.HasField("weight") and not s.HasField("value")]:
        message = " ".join(f"The reward {score.name!r} failed: {score.error}" for score in broken)
        raise Failed(pb.FAILURE_KIND_TASK, message)


def settle(ended: pb.EpisodeEnded) -> pb.EpisodeEnded:
    """Adds up the rewards of each trace, and of the episode."""
    for trace in ended.traces:
        check_rewards(trace)
        if rewards := [score for score in trace.scores if score.HasField("weight")]:
            trace.reward = sum(score.weight * score.value for score in rewards)
        elif trace.trainable or len(ended.traces) == 1:
            raise _no_reward(trace, len(ended.traces))
    counted = [trace.reward for trace in ended.traces if trace.trainable]
    if not (counted := counted or [t.reward for t in ended.traces if t.HasField("reward")]):
        raise Failed(pb.FAILURE_KIND_TASK, "No agent got a reward.")
    if not math.isfinite(total := sum(counted)):
        raise Failed(pb.FAILURE_KIND_TASK, f"The rewards add up to {total}.")
    ended.status, ended.reward = pb.STATUS_SCORED, total / len(counted)
    return ended


def withhold(ended: pb.EpisodeEnded, failure: pb.Failure) -> pb.EpisodeEnded:
    """A failed episode has no reward, and nor has any of its traces."""
    ended.status = pb.STATUS_FAILED
    ended.failure.CopyFrom(failure)
    for each in (ended, *ended.traces):
        each.ClearField("reward")
    return ended


def _no_reward(trace: pb.Trace, traces: int) -> Failed:
    if traces == 1:
        return Failed(pb.FAILURE_KIND_TASK, "The task has no @reward, and its hooks recorded none.")
    return Failed(
        pb.FAILURE_KIND_TASK,
        f"The agent in the seat {trace.seat!r} got no reward. Give it one with "
        "trace.record_reward, or declare the seat with trainable=False.",
    )
