"""A sample's tokens, each with its text, exactly as a trainer gets them."""

import bisect
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rollmesh import v1 as pb
from rollmesh.coordinator.loading import load_renderer
from rollmesh.coordinator.rendering.base import Renderer
from rollmesh.core.samples import flatten

_LEVELS = (-4.6, -2.3, -1.2, -0.5, -0.1)  # probabilities of about 1, 10, 30, 60 and 90%
_BROKEN = "\N{REPLACEMENT CHARACTER}"
_MAX_TOKENS_IN_A_CHARACTER = 4


class Token(NamedTuple):
    position: int
    id: int
    text: str
    """Empty if it holds only the start of a character, which a later token's text shows."""
    mask: bool
    is_content: bool
    logprob: float

    @property
    def surprise(self) -> int:
        """From 0, for a token that was all but certain, to 5."""
        return len(_LEVELS) - bisect.bisect(_LEVELS, self.logprob)


def sample_ending_at(trace: pb.Trace, leaf: int) -> pb.Sample | None:
    return next((s for s in flatten(trace, pb.Sample()) if s.spans[-1].node == leaf), None)


def renderer_of(model: pb.Model) -> Renderer:
    return _load(model.SerializeToString(deterministic=True))


@functools.lru_cache(4)
def _load(model: bytes) -> Renderer:
    return load_renderer(pb.Model.FromString(model))


def tokens_by_message(
    sample: pb.Sample, positions: Sequence[int], renderer: Renderer | None
) -> Iterator[tuple[pb.MessageSpan, list[Token]]]:
    """Without a renderer, a token's text is its id."""
    for span in sample.spans:
        if shown := range(max(span.start, positions[0]), min(span.end, positions[-1] + 1)):
            ids = sample.token_ids[shown.start : shown.stop]
            texts = _texts(ids, renderer) if renderer else (f"{id} " for id in ids)
            yield span, [_token(sample, at, text) for at, text in zip(shown, texts, strict=True)]


def _token(sample: pb.Sample, at: int, text: str) -> Token:
    is_content = bool(sample.is_content) and sample.is_content[at]
    return Token(at, sample.token_ids[at], text, sample.mask[at], is_content, sample.logprobs[at])


def _texts(ids: Sequence[int], renderer: Renderer) -> Iterator[str]:
    start = 0
    for end in range(1, len(ids) + 1):
        text = renderer.decode(ids[start:end])
        if text.endswith(_BROKEN) and end < len(ids) and end - start < _MAX_TOKENS_IN_A_CHARACTER:
            yield ""
        else:
            yield text
            start = end
