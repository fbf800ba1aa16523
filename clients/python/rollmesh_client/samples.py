"""Finished groups, with their samples as NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from rollmesh import v1 as pb
from rollmesh.core.groups import is_stale, versions_of

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Sample:
    """One root-to-leaf path of a scored trace. The fields are those of `rollmesh.v1.Sample`."""

    episode_id: str
    trace_id: int
    seat: str
    reward: float
    advantage: float
    """NaN if the run leaves advantages to the trainer."""
    trace_trainable_tokens: int
    stop_reason: str
    truncated: bool
    policy_version: int
    """The oldest that sampled any of its trainable tokens."""
    token_ids: NDArray[np.int64]
    mask: NDArray[np.bool_]
    is_content: NDArray[np.bool_]
    logprobs: NDArray[np.float32]
    policy_versions: NDArray[np.int64]
    """For each token; -1 where the mask is false."""
    temperatures: NDArray[np.float32]
    """For each token, the one that it was sampled at; 1 where the mask is false."""
    kept: list[NDArray[np.int64]]
    """One array for each token whose mask is true, where the model server gives them."""
    routed_experts: NDArray[Any] | None
    """For each token but the last: layers by choices."""
    images: Sequence[pb.SampleImage]
    """`Client.read_blob` gives the bytes of each one's `blob`."""
    spans: Sequence[pb.MessageSpan]
    sampled_spans: Sequence[pb.SampledSpan]
    replayed: bool
    """From a recorded transcript: no model sampled it, so it suits only supervised training."""

    @classmethod
    def from_proto(cls, sample: pb.Sample) -> Sample:
        import numpy as np  # here, so that importing the client stays quick

        versions = np.full(len(sample.token_ids), -1, np.int64)
        temperatures = np.ones(len(sample.token_ids), np.float32)
        for span in sample.sampled_spans:
            versions[span.start : span.end] = span.policy_version
            temperatures[span.start : span.end] = span.sampling.temperature
        kept_ends = np.cumsum(sample.kept.sizes[:], dtype=np.int64)
        experts = [np.frombuffer(t.data, t.dtype).reshape(t.shape) for t in sample.routed_experts]
        # Copied, since a part of a message keeps all of it in memory.
        parts = pb.Sample(
            images=sample.images, spans=sample.spans, sampled_spans=sample.sampled_spans
        )
        return cls(
            episode_id=sample.episode_id,
            trace_id=sample.trace_id,
            seat=sample.seat,
            reward=sample.reward,
            advantage=sample.advantage if sample.HasField("advantage") else np.nan,
            trace_trainable_tokens=sample.trace_trainable_tokens,
            stop_reason=sample.stop_reason,
            truncated=sample.truncated,
            policy_version=sample.policy_version,
            token_ids=np.array(sample.token_ids[:], np.int64),
            mask=np.array(sample.mask[:], np.bool_),
            is_content=np.array(sample.is_content[:], np.bool_),
            logprobs=np.array(sample.logprobs[:], np.float32),
            policy_versions=versions,
            temperatures=temperatures,
            kept=np.split(np.array(sample.kept.token_ids[:], np.int64), kept_ends)[:-1],
            routed_experts=np.concatenate(experts) if experts else None,
            images=parts.images,
            spans=parts.spans,
            sampled_spans=parts.sampled_spans,
            replayed=sample.replayed,
        )


@dataclass(frozen=True)
class Group:
    """Its marks are those of `rollmesh.v1.GroupEnded`."""

    id: str
    task_key: str
    mix_name: str
    seq: int
    """What to `ack` once the group is used, and the `after` from which to go on."""
    episodes: Sequence[pb.EpisodeResult]
    """All of them: failed and cancelled ones have no reward, and no samples."""
    samples: list[Sample]
    no_variance: bool
    incomplete: bool
    stale: bool
    """It has passed the run's `max_staleness`, and so has no samples."""

    def as_of(self, run: pb.Run) -> Group:
        """A group that was fresh when it ended may have grown stale since."""
        stale = is_stale(run, versions_of(self.episodes))
        return replace(self, stale=True, samples=[]) if stale else self


class Assembler:
    """Holds samples until their group's end arrives. Each stream needs a new one."""

    def __init__(self) -> None:
        self._partial = pb.Sample()
        self._samples: list[Sample] = []

    def add(self, parts: Sequence[pb.Sample]) -> None:
        for part in parts:
            self._partial.MergeFrom(part)
            if not part.more:
                self._samples.append(Sample.from_proto(self._partial))
                self._partial = pb.Sample()

    def end(self, event: pb.Event) -> Group:
        samples, self._samples = self._samples, []
        ended = event.group_ended
        return Group(
            id=event.group_id,
            task_key=ended.task_key,
            mix_name=ended.mix_name,
            seq=event.seq,
            episodes=ended.episodes,
            samples=samples,
            no_variance=ended.no_variance,
            incomplete=ended.incomplete,
            stale=ended.stale,
        )
