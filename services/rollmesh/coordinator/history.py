"""Reading finished episodes back out of the log."""

from collections.abc import Iterable, Iterator

from rollmesh import v1 as pb
from rollmesh.coordinator.store.reader import Reader
from rollmesh.core.errors import NotFound
from rollmesh.core.groups import ending_of, summary_of
from rollmesh.core.samples import flatten, parts
from rollmesh.core.seats import models_of

TRACE_KINDS = ("trace_started", "node", "call")


def as_rescored(reader: Reader, run_id: str, end: pb.Event, rescoring: int) -> pb.Event:
    """An episode's or a group's end as it stood after that rescoring, which may have missed it."""
    kinds = ["episode_rescored", "group_rescored"]
    later = reader.events_of(run_id, end.group_id, end.episode_id, kinds) if rescoring else []
    return next((event for event in reversed(later) if event.rescoring <= rescoring), end)


def read_episode(
    reader: Reader, run_id: str, group_id: str, episode_id: str, rescoring: int = 0
) -> pb.EpisodeEnded:
    """Its ending, with the nodes and calls of its last attempt put back into its traces."""
    kinds = (*TRACE_KINDS, "episode_ended")
    if not (events := reader.events_of(run_id, group_id, episode_id, kinds)):
        raise NotFound(f"The episode {episode_id} has been pruned.")
    last = events.pop()
    ended = ending_of(as_rescored(reader, run_id, last, rescoring))
    fill_traces(ended, (event for event in events if event.attempt == last.attempt))
    return ended


def fill_traces(ended: pb.EpisodeEnded, events: Iterable[pb.Event]) -> None:
    """From one attempt's events of the kinds in `TRACE_KINDS`."""
    traces = {trace.id: trace for trace in ended.traces}
    for event in events:
        if event.trace_id not in traces:  # a cancelled episode ends with none
            traces[event.trace_id] = ended.traces.add(id=event.trace_id)
            traces[event.trace_id].MergeFrom(event.trace_started)
        if event.HasField("node"):
            traces[event.trace_id].nodes.append(event.node)
        elif event.HasField("call"):
            traces[event.trace_id].calls.append(event.call)


def read_samples(reader: Reader, run: pb.Run, group_ended: pb.Event) -> Iterator[pb.Sample]:
    for sample, routed_experts in _samples(reader, run, group_ended):
        sample.routed_experts.extend(routed_experts)
        yield sample


def read_parts(reader: Reader, run: pb.Run, group_ended: pb.Event) -> Iterator[pb.Sample]:
    """Routed experts are read as they are sent: all at once, they would stall the event loop."""
    for sample, routed_experts in _samples(reader, run, group_ended):
        yield from parts(sample, routed_experts)


def _samples(
    reader: Reader, run: pb.Run, group_ended: pb.Event
) -> Iterator[tuple[pb.Sample, Iterator[pb.Tensor]]]:
    """One episode at a time, so that a large group is never in memory whole."""
    run_id, group_id, summary = run.id, group_ended.group_id, summary_of(group_ended)
    is_routed = any(model.routed_experts for model in models_of(run.config))
    for result in () if summary.stale else summary.episodes:
        if result.status != pb.STATUS_SCORED:
            continue
        ended = read_episode(reader, run_id, group_id, result.episode_id, group_ended.rescoring)
        nodes = reader.events_of(run_id, group_id, result.episode_id, ["node"]) if is_routed else []
        seqs = {(e.trace_id, e.node.id): e.seq for e in nodes if e.attempt == result.attempt}
        trainable = (trace for trace in ended.traces if trace.trainable)
        for trace, outcome in zip(trainable, result.traces, strict=True):
            heading = pb.Sample(
                group_id=group_id,
                episode_id=result.episode_id,
                task_key=summary.task_key,
                reward=outcome.reward,
                advantage=outcome.advantage if outcome.HasField("advantage") else None,
            )
            for sample in flatten(trace, heading):
                path = [seqs[trace.id, span.node] for span in sample.spans] if is_routed else []
                rows = (e for seq in path for e in reader.following(run_id, seq, "routed_experts"))
                yield sample, (event.routed_experts.experts for event in rows)
