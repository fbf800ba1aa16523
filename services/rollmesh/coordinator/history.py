"""Reading finished episodes back out of the log."""

from collections.abc import Iterator

from rollmesh import v1 as pb
from rollmesh.coordinator.store import Reader
from rollmesh.core.samples import flatten


def read_episode(reader: Reader, run_id: str, group_id: str, episode_id: str) -> pb.EpisodeEnded:
    """Its ending, with the nodes and calls of its last attempt put back into its traces."""
    *events, last = reader.events_of(
        run_id, group_id, episode_id, ("node", "call", "episode_ended")
    )
    ended = last.episode_ended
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
    group_id, summary = group_ended.group_id, group_ended.group_ended
    for result in summary.episodes:
        if result.status != pb.STATUS_SCORED:
            continue
        ended = read_episode(reader, run_id, group_id, result.episode_id)
        for trace, outcome in zip(ended.traces, result.traces, strict=True):
            heading = pb.Sample(
                group_id=group_id,
                episode_id=result.episode_id,
                task_key=summary.task_key,
                reward=outcome.reward,
                advantage=outcome.advantage,
            )
            yield from flatten(trace, heading)
