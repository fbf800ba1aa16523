"""A trace's graph laid out in lanes: a first child stays in its parent's, and a fork opens one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rollmesh import v1 as pb


@dataclass(frozen=True)
class Lane:
    nodes: list[pb.Node]
    depth: int
    """That of its first node."""
    parent: int | None
    """The number of the lane that it forks from, unless it starts at a root."""


def lanes_of(nodes: Sequence[pb.Node]) -> list[Lane]:
    """A lane's later forks come before its earlier ones, so that no lines cross."""
    children = defaultdict(list)
    for node in nodes:
        children[node.parent].append(node)
    lanes: list[Lane] = []
    waiting = [Lane([root], 0, None) for root in reversed(children[0])]
    while waiting:
        lanes.append(lane := waiting.pop())
        while below := children[lane.nodes[-1].id]:
            depth = lane.depth + len(lane.nodes)
            waiting += [Lane([fork], depth, len(lanes) - 1) for fork in reversed(below[1:])]
            lane.nodes.append(below[0])
    return lanes


def leaf_below(lanes: Sequence[Lane], node_id: int) -> int | None:
    """The end of the lane that the node is in."""
    holding = (lane for lane in lanes if any(node.id == node_id for node in lane.nodes))
    return next((lane.nodes[-1].id for lane in holding), None)
