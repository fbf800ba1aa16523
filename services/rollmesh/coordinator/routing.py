"""Sharing out a call's routed experts among the nodes that it adds. See `pb.RoutedExperts`."""

from collections.abc import Iterator, Sequence

from rollmesh import v1 as pb
from rollmesh.coordinator.graph import Prompt, Vertex
from rollmesh.core import tensors


def first_missing_row(prompt: Prompt) -> int:
    """Asking only from here on is what keeps the bytes linear in the number of turns."""
    kept = prompt.rendering.kept
    return prompt.path[kept - 1].length - 1 if kept else 0


def share_out(
    experts: Sequence[pb.Tensor], first_row: int, vertex: Vertex
) -> Iterator[pb.RoutedExperts]:
    """The vertex's own rows, of blocks that begin at the position `first_row`."""
    start, end = vertex.length - len(vertex.node.token_ids) - 1, vertex.length - 1
    for block in experts:
        low, high = max(start - first_row, 0), min(end - first_row, block.shape[0])
        if low < high:
            width = tensors.row_bytes(block)
            rows = memoryview(block.data)[low * width : high * width]
            for piece in tensors.blocks(block.dtype, block.shape[1:], rows):
                yield pb.RoutedExperts(node=vertex.node.id, experts=piece)
        first_row += block.shape[0]
