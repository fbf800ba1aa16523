"""The arithmetic of a group."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from rollmesh import v1 as pb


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
    )
    if ended.status == pb.STATUS_SCORED:
        result.reward = ended.reward
        for trace in ended.traces:
            result.traces.add(trace_id=trace.id, seat=trace.seat, reward=trace.reward)
    return result


def set_advantages(results: Sequence[pb.EpisodeResult]) -> None:
    by_seat = defaultdict(list)
    for result in results:
        for trace in result.traces:
            by_seat[trace.seat].append(trace)
    for traces in by_seat.values():
        if len(traces) > 1:
            # Exact, so that equal rewards give advantages of exactly 0.
            baseline = statistics.mean(trace.reward for trace in traces)
            for trace in traces:
                trace.advantage = trace.reward - baseline
