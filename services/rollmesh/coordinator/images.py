"""Images in a prompt's tokens.

A chat template writes a token or two for an image, which the model's processor expands into
hundreds. How many depends on the server's own settings, so it is the server that says, and the
nodes take the ids that it reports.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from rollmesh import v1 as pb
from rollmesh.coordinator.engines.base import BadReply, Expansion
from rollmesh.coordinator.graph import Prompt, Vertex

# An expansion may swallow a newline on either side of the template's own token.
_MAX_REPLACED = 4


@dataclass(frozen=True)
class _Swap:
    """The sent ids in `start:end` became `ids`."""

    start: int
    end: int
    ids: Sequence[int]


def expand(prompt: Prompt, tail_ids: Sequence[int], expansion: Expansion | None) -> None:
    """Gives new nodes their images' ids. Raises BadReply if anything else has changed."""
    if not expansion or len(expansion.placeholders) != len(prompt.images):
        raise BadReply(f"The server did not say where the {len(prompt.images)} images went.")
    sent = [id for vertex in prompt.path for id in vertex.sent_ids] + list(tail_ids)
    swaps, start, length = iter(_swaps(sent, expansion)), 0, 0
    for vertex in prompt.path:
        if count := len(vertex.node.message.images):
            _apply(vertex, start, list(itertools.islice(swaps, count)))
        start += len(vertex.sent_ids)
        vertex.length = length = length + len(vertex.node.token_ids)


def has_stray_image_token(prompt: Prompt, image_ids: Sequence[int]) -> bool:
    """A server would take one that the model sampled for the place of an image."""
    if not (marks := frozenset(image_ids)) or not prompt.images:
        return False
    return any(not marks.isdisjoint(vertex.reply.ids) for vertex in prompt.path if vertex.reply)


def _swaps(sent: list[int], expansion: Expansion) -> list[_Swap]:
    """The text between the images must be the text that was sent."""
    read, places = list(expansion.ids), expansion.placeholders
    edges = [0, *(edge for place in places for edge in (place.start, place.end)), len(read)]
    if any(a > b for a, b in itertools.pairwise(edges)) or any(p.start == p.end for p in places):
        raise BadReply("The server's image placeholders are empty, overlap or pass the prompt.")
    first, *texts = (read[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
    differs = BadReply("Apart from its images, the server read another prompt than it was sent.")
    swaps, position = [], len(first)
    for place, text in zip(places, texts, strict=True):
        ends = range(position + 1, position + 1 + _MAX_REPLACED)
        end = next((end for end in ends if sent[end : end + len(text)] == text), None)
        if end is None:
            raise differs
        swaps.append(_Swap(position, end, read[place.start : place.end]))
        position = end + len(text)
    if sent[: len(first)] != first or position != len(sent):
        raise differs
    return swaps


def _apply(vertex: Vertex, offset: int, swaps: list[_Swap]) -> None:
    node, sent = vertex.node, list(vertex.sent_ids)
    if swaps[0].start < offset or swaps[-1].end > offset + len(sent):
        raise BadReply("The server put an image in another message than the one that has it.")
    ids: list[int] = []
    is_content: list[bool] = []
    places, done = [], 0
    for swap in swaps:
        ids += sent[done : swap.start - offset]
        is_content += node.is_content[done : swap.start - offset] + [True] * len(swap.ids)
        places.append(pb.Placeholder(start=len(ids), end=len(ids) + len(swap.ids)))
        ids += swap.ids
        done = swap.end - offset
    ids += sent[done:]
    if vertex.unexpanded is None:
        vertex.unexpanded = sent
        node.is_content[:] = is_content + node.is_content[done:] if node.is_content else ()
        node.token_ids[:], node.mask[:] = ids, [False] * len(ids)
        node.placeholders.extend(places)
    elif node.token_ids[:] != ids:
        raise BadReply(
            "The server expanded an image in another way than before. "
            "Give every endpoint the same processor settings."
        )
