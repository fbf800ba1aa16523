"""A scored trace as flat samples, and a long sample as parts."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rollmesh import v1 as pb
from rollmesh.core.images import blob_of
from rollmesh.core.trace import path_to

# Bounds on what one item takes on the wire, for keeping a part under the limit on messages.
_PART_BYTES = 800 << 10
_TOKEN_BYTES = 12
_SPAN_BYTES = 400
_PER_TOKEN = ("token_ids", "mask", "is_content", "logprobs")


def flatten(trace: pb.Trace, heading: pb.Sample) -> Iterator[pb.Sample]:
    """One sample for each leaf that adds something trainable, each starting as `heading`."""
    nodes = trace.nodes
    calls = {call.node: call for call in trace.calls}
    parents = {node.parent for node in nodes}
    total = sum(map(_trainable_tokens, nodes))
    trained: set[int] = set()
    for leaf in (node.id for node in nodes if node.id not in parents):
        path = path_to(nodes, leaf)
        trainable = {node.id for node in path if _trainable_tokens(node)} - trained
        if not trainable:
            continue
        trained |= trainable
        sample = pb.Sample(
            trace_id=trace.id,
            seat=trace.seat,
            trace_trainable_tokens=total,
            stop_reason=trace.stop_reason,
            truncated=trace.truncated,
            replayed=any(node.replayed for node in path),
        )
        sample.MergeFrom(heading)
        has_kept = any(node.kept.sizes for node in path if node.id in trainable)
        for node in path:
            _append(sample, node, calls[node.id] if node.id in trainable else None, has_kept)
        sample.policy_version = min((s.policy_version for s in sample.sampled_spans), default=0)
        if len(sample.is_content) != len(sample.token_ids):
            sample.ClearField("is_content")
        yield sample


def _trainable_tokens(node: pb.Node) -> int:
    """They are its last."""
    return sum(node.mask) if node.replayed else len(node.logprobs)


def _append(sample: pb.Sample, node: pb.Node, call: pb.ModelCall | None, has_kept: bool) -> None:
    start, size = len(sample.token_ids), len(node.token_ids)
    sampled = _trainable_tokens(node) if call else 0
    sample.spans.add(start=start, end=start + size, role=node.message.role, node=node.id)
    for image, place in zip(node.message.images, node.placeholders, strict=False):
        sample.images.add(
            start=start + place.start,
            end=start + place.end,
            media_type=image.media_type,
            blob=None if image.url else blob_of(image),
            url=image.url,
        )
    sample.token_ids.extend(node.token_ids)
    sample.is_content.extend(node.is_content)
    sample.mask.extend([False] * (size - sampled) + [True] * sampled)
    if call is None or node.replayed:
        sample.logprobs.extend([0.0] * size)
        return
    sample.logprobs.extend([0.0] * (size - sampled))
    sample.logprobs.extend(node.logprobs)
    if has_kept:
        sample.kept.sizes.extend(node.kept.sizes or [0] * sampled)
        sample.kept.token_ids.extend(node.kept.token_ids)
    for span in call.versions:
        sample.sampled_spans.add(
            start=start + size - sampled + span.start,
            end=start + size - sampled + span.end,
            policy_version=span.policy_version,
            server_label=span.server_label,
            logprob_kind=call.logprob_kind,
            sampling=call.sampling,
        )


def parts(sample: pb.Sample, routed_experts: Iterable[pb.Tensor] = ()) -> Iterator[pb.Sample]:
    """Merged in order, the parts are the sample with those experts, but for `more`."""
    pieces = [sample] if sample.ByteSize() <= _PART_BYTES else _pieces(sample)
    blocks = (pb.Sample(routed_experts=[block]) for block in routed_experts)
    for part, following in itertools.pairwise(itertools.chain(pieces, blocks, [None])):
        assert part is not None
        part.more = following is not None
        yield part


def _pieces(sample: pb.Sample) -> Iterator[pb.Sample]:
    fields: dict[str, Any] = {
        field.name: value
        for field, value in sample.ListFields()
        if isinstance(value, str | int | float)
    }
    yield pb.Sample(**fields)
    for cut in _cuts(sample.token_ids, _TOKEN_BYTES):
        yield pb.Sample(**{name: getattr(sample, name)[cut] for name in _PER_TOKEN})
    for name in ("spans", "sampled_spans"):
        spans = getattr(sample, name)
        yield from (pb.Sample(**{name: spans[cut]}) for cut in _cuts(spans, _SPAN_BYTES))
    sizes, ids = sample.kept.sizes, sample.kept.token_ids
    yield from (pb.Sample(kept=pb.KeptSets(sizes=sizes[cut])) for cut in _cuts(sizes, 5))
    yield from (pb.Sample(kept=pb.KeptSets(token_ids=ids[cut])) for cut in _cuts(ids, 5))
    yield from (pb.Sample(images=[image]) for image in sample.images)


def _cuts(items: Sequence[object], item_bytes: int) -> Iterator[slice]:
    step = _PART_BYTES // item_bytes
    return (slice(start, start + step) for start in range(0, len(items), step))
