"""Samples of many lengths as rectangular arrays: one to a row, or packed several to a row."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh_client.samples import Sample

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Place:
    """The columns from `start` up to `end`, in one row."""

    row: int
    start: int
    end: int


@dataclass(frozen=True)
class PlacedImage:
    place: Place
    """Of the tokens that stand for it."""
    image: pb.SampleImage
    """Its own `start` and `end` still count from the start of its sample."""


@dataclass(frozen=True, eq=False)
class Arrays:
    """Rows by columns, with padding on the right.

    Nothing is shifted: column `i` describes token `i`, which the logits of column `i - 1` predict.
    """

    token_ids: NDArray[np.int64]
    mask: NDArray[np.bool_]
    logprobs: NDArray[np.float32]
    """0 outside the mask."""
    advantages: NDArray[np.float32]
    """0 outside the mask."""
    weights: NDArray[np.float32]
    """0 outside the mask. A trace's add up to 1, however long it is and however it forks."""
    temperatures: NDArray[np.float32]
    """1 outside the mask."""
    policy_versions: NDArray[np.int64]
    """-1 outside the mask."""
    is_content: NDArray[np.bool_] | None
    """None unless every sample has it."""
    kept: list[NDArray[np.int64]]
    """One set for each of `token_ids[mask]`, empty where none was given; or none at all."""
    routed_experts: NDArray[Any] | None
    """Rows, columns, layers, choices. Padding and a sample's last token get experts 0, 1, 2..."""
    images: list[PlacedImage]
    """In the order of their tokens, row by row."""
    places: list[Place]
    """Where each sample lies, in the order that they were given."""


@dataclass(frozen=True, eq=False)
class Padded(Arrays):
    attention_mask: NDArray[np.bool_]
    """False on padding."""


@dataclass(frozen=True, eq=False)
class Packed(Arrays):
    """A row's padding counts as one more sequence.

    Give the model `position_ids` or `boundaries`, or samples will attend to their neighbours.
    """

    position_ids: NDArray[np.int64]
    """They start from 0 in each sequence."""
    boundaries: NDArray[np.int32]
    """Where each sequence starts once the rows are joined, and then the total: `cu_seqlens`."""


def pad(samples: Sequence[Sample], length: int | None = None, *, pad_id: int = 0) -> Padded:
    """One sample to a row, in order. Rows are `length` long, or as long as the longest sample."""
    import numpy as np  # here and below, so that importing the client stays quick

    sizes = _sizes(samples, length)
    length = length or max(sizes)
    places = [Place(row, 0, size) for row, size in enumerate(sizes)]
    return Padded(
        **vars(_lay_out(samples, places, length, pad_id)),
        attention_mask=np.arange(length) < np.array(sizes)[:, None],
    )


def pack(samples: Sequence[Sample], length: int, *, pad_id: int = 0) -> Packed:
    """Whole samples side by side, in few rows of `length` tokens."""
    import numpy as np

    places = _fit(_sizes(samples, length), length)
    arrays = _lay_out(samples, places, length, pad_id)
    boundaries = np.unique([each.row * length + at for each in places for at in (0, each.end)])
    boundaries = np.union1d(boundaries, [arrays.token_ids.size]).astype(np.int32)
    starts = np.repeat(boundaries[:-1], np.diff(boundaries))
    return Packed(
        **vars(arrays),
        position_ids=(np.arange(len(starts), dtype=np.int64) - starts).reshape(-1, length),
        boundaries=boundaries,
    )


def _sizes(samples: Sequence[Sample], length: int | None) -> list[int]:
    if not samples:
        raise InputError("There are no samples to lay out. Skip a step that has none.")
    longest = max(samples, key=lambda sample: len(sample.token_ids))
    if length is not None and (size := len(longest.token_ids)) > length:
        raise InputError(
            f"A sample of episode {longest.episode_id} has {size} tokens, and a row holds "
            f"{length}. Raise `length`, leave the sample out, or have episodes end sooner "
            "with the run's `limits.context`."
        )
    return [len(sample.token_ids) for sample in samples]


def _fit(sizes: Sequence[int], length: int) -> list[Place]:
    """Longest first, each into the emptiest row."""
    rows = [(0, 0)]  # a heap of the tokens that a row holds, and its number
    places = {}
    for index in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        fits = rows[0][0] + sizes[index] <= length
        start, row = heapq.heappop(rows) if fits else (0, len(rows))
        places[index] = Place(row, start, start + sizes[index])
        heapq.heappush(rows, (places[index].end, row))
    return [places[index] for index in range(len(sizes))]


def _lay_out(samples: Sequence[Sample], places: list[Place], length: int, pad_id: int) -> Arrays:
    import numpy as np

    shape = (max(place.row for place in places) + 1, length)

    def spread(values: Iterable[Any], padding: float, dtype: type) -> NDArray[Any]:
        array: NDArray[Any] = np.full(shape, padding, dtype)
        for place, value in zip(places, values, strict=True):
            array[place.row, place.start : place.end] = value
        return array

    placed = sorted(zip(places, samples, strict=True), key=lambda p: (p[0].row, p[0].start))
    has_content = all(len(s.is_content) for s in samples)
    return Arrays(
        token_ids=spread((s.token_ids for s in samples), pad_id, np.int64),
        mask=spread((s.mask for s in samples), False, np.bool_),
        logprobs=spread((s.logprobs for s in samples), 0, np.float32),
        advantages=spread((np.where(s.mask, s.advantage, 0) for s in samples), 0, np.float32),
        weights=spread((s.mask / s.trace_trainable_tokens for s in samples), 0, np.float32),
        temperatures=spread((s.temperatures for s in samples), 1, np.float32),
        policy_versions=spread((s.policy_versions for s in samples), -1, np.int64),
        is_content=spread((s.is_content for s in samples), 0, np.bool_) if has_content else None,
        kept=_kept([sample for _, sample in placed]),
        routed_experts=_routed_experts(samples, places, shape),
        images=[
            PlacedImage(Place(place.row, place.start + image.start, place.start + image.end), image)
            for place, sample in placed
            for image in sample.images
        ],
        places=places,
    )


def _kept(samples: Sequence[Sample]) -> list[NDArray[np.int64]]:
    import numpy as np

    if not any(sample.kept for sample in samples):
        return []
    unknown = np.empty(0, np.int64)
    return [ids for s in samples for ids in s.kept or [unknown] * int(s.mask.sum())]


def _routed_experts(
    samples: Sequence[Sample], places: Sequence[Place], shape: tuple[int, int]
) -> NDArray[Any] | None:
    import numpy as np

    routed = [sample.routed_experts for sample in samples if sample.routed_experts is not None]
    if not routed:
        return None
    if len(routed) < len(samples) or len({each.shape[1:] for each in routed}) > 1:
        raise InputError(
            "Some of these samples lack routed experts, or have other layers or choices than the "
            "rest. Lay out each run's samples apart."
        )
    layers, choices = routed[0].shape[1:]
    array = np.empty((*shape, layers, choices), np.result_type(*{each.dtype for each in routed}))
    array[:] = np.arange(choices)  # a router never picks one expert twice, and kernels rely on it
    for place, experts in zip(places, routed, strict=True):
        array[place.row, place.start : place.end - 1] = experts
    return array
