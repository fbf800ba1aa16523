"""A trace's graph as conversations, for formats that have messages and no graph."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rollmesh import v1 as pb
from rollmesh.core.trace import final_node, path_to


@dataclass(frozen=True)
class Conversation:
    nodes: list[pb.Node]
    """From the prompt to a reply."""
    tools: Sequence[pb.Tool]
    """Those on offer for that reply."""


def is_reply(node: pb.Node) -> bool:
    return node.sampled or node.replayed


def conversations(trace: pb.Trace) -> Iterator[Conversation]:
    """The final reply's, and then as many more as it takes to hold every reply.

    The graph also forks where only the tokens differ, as when a template drops old reasoning or
    the tools change. Here those are one conversation, with the nodes in which the model wrote it.
    """
    originals = _originals(trace.nodes)
    replies = [node.id for node in trace.nodes if is_reply(node)]
    held = {0}
    for end in (final_node(trace), *reversed(replies)):
        if end not in held:
            path = path_to(trace.nodes, end)
            nodes = [originals[node.id] for node in path]
            held.update(node.id for node in nodes)
            yield Conversation(nodes, path[0].tools)


def _originals(nodes: Sequence[pb.Node]) -> dict[int, pb.Node]:
    """For each node, the one that it copies, with the same messages before it; or else itself."""
    originals = {0: pb.Node()}
    said: dict[tuple[int, bytes], pb.Node] = {}
    for node in nodes:
        key = originals[node.parent].id, node.message.SerializeToString()
        if is_reply(node) or key not in said:
            said[key] = node
        originals[node.id] = said[key]
    return originals
