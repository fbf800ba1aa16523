"""The arithmetic of a group."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence

from rollmesh import v1 as pb

_EPSILON = 1e-6  # keeps rounding noise between equal rewards from becoming a large advantage


def ending_of(event: pb.Event) -> pb.EpisodeEnded:
    return event.episode_rescored if event.rescoring else event.episode_ended


def summary_of(event: pb.Event) -> pb.GroupEnded:
    return event.group_rescored if event.rescoring else event.group_ended


def result_of(event: pb.Event) -> pb.EpisodeResult:
    """From an episode's ending or rescoring. Advantages come when the whole group has ended."""
    ended = ending_of(event)
    result = pb.EpisodeResult(
        episode_id=event.episode_id,
        attempt=event.attempt,
        status=ended.status,
        failure_kind=ended.failure.kind,
        policy_version=ended.policy_version if ended.HasField("policy_version") else None,
    )
    if ended.status == pb.STATUS_SCORED:
        result.reward = ended.reward
        for trace in (each for each in ended.traces if each.trainable):
            result.traces.add(trace_id=trace.id, seat=trace.seat, reward=trace.reward)
    return result


def summarize(
    task: pb.Task, results: Sequence[pb.EpisodeResult], advantages: pb.Advantages
) -> pb.GroupEnded:
    summary = pb.GroupEnded(task_key=task.key, mix_name=task.mix_name, episodes=results)
    by_seat = defaultdict(list)
    for trace in (trace for result in summary.episodes for trace in result.traces):
        by_seat[trace.seat].append(trace)
    summary.incomplete = any(result.status != pb.STATUS_SCORED for result in results)
    summary.no_variance = all(len({t.reward for t in traces}) == 1 for traces in by_seat.values())
    for traces in by_seat.values() if advantages != pb.ADVANTAGES_NONE else ():
        rewards = [trace.reward for trace in traces]
        baseline = statistics.mean(rewards)  # exact, so equal rewards give advantages of exactly 0
        divides = advantages == pb.ADVANTAGES_Z_SCORE and len(rewards) > 1
        scale = statistics.stdev(rewards) + _EPSILON if divides else 1
        for trace in traces:
            trace.advantage = (trace.reward - baseline) / scale
    return summary


def versions_of(results: Iterable[pb.EpisodeResult]) -> list[int]:
    return [result.policy_version for result in results if result.HasField("policy_version")]


def is_stale(run: pb.Run, versions: Iterable[int]) -> bool:
    """Of a group that these policy versions sampled."""
    if not run.config.HasField("max_staleness"):
        return False
    oldest = min(versions, default=run.policy_version)
    return run.policy_version - oldest > run.config.max_staleness
