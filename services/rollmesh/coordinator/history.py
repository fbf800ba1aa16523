"""Reading finished episodes back out of the log."""

from collections.abc import Iterator

from rollmesh import v1 as pb
from rollmesh.coordinator.store import Reader
from rollmesh.core.groups import ending_of, summary_of
from rollmesh.core.samples import flatten


def as_rescored(reader: Reader, run_id: str, end: pb.Event, rescoring: int) -> pb.Event:
    """An episode's or a group's end as it stood after that rescoring, which may have missed it."""
    kinds = ["episode_rescored", "group_rescored"]
    later = reader.events_of(run_id, end.group_id, end.episode_id, kinds) if rescoring else []
    return next((event for event in reversed(later) if event.rescoring <= rescoring), end)


def read_episode(
    reader: Reader, run_id: str, group_id: str, episode_id: str, rescoring: int = 0
) -> pb.EpisodeEnded:
    """Its ending, with the nodes and calls of its last attempt put back into its traces."""
    *events, last = reader.events_of(
        run_id, group_id, episode_id, ("node", "call", "episode_ended")
    )
    ended = ending_of(as_rescored(reader, run_id, last, rescoring))
    traces = {trace.id: trace for trace in ended.traces}
    for event in events:
        if event.attempt != last.attempt:
            continue
        if event.trace_id not in traces:  # a cancelled episode ends with none
            traces[event.trace_id] = ended.traces.add(id=event.trace_id)
        if event.HasField("node"):
            traces[event.trace_id].nodes.append(event.node)
        else:
            traces[event.trace_id].calls.append(event.call)
    return ended


def read_samples(reader: Reader, run_id: str, group_ended: pb.Event) -> Iterator[pb.Sample]:
    """One episode at a time, so that a large group is never in memory whole."""
    group_id, summary = group_ended.group_id, summary_of(group_ended)
    for result in () if summary.stale else summary.episodes:
        if result.status != pb.STATUS_SCORED:
            continue
        ended = read_episode(reader, run_id, group_id, result.episode_id, group_ended.rescoring)
        routings = reader.events_of(run_id, group_id, result.episode_id, ["routing"])
        for trace, outcome in zip(ended.traces, result.traces, strict=True):
            heading = pb.Sample(
                group_id=group_id,
                episode_id=result.episode_id,
                task_key=summary.task_key,
                reward=outcome.reward,
                advantage=outcome.advantage if outcome.HasField("advantage") else None,
            )
            own = (e for e in routings if (e.attempt, e.trace_id) == (result.attempt, trace.id))
            yield from flatten(trace, heading, (event.routing for event in own))
